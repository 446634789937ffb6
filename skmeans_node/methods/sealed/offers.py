"""The columns of a sealed job, and which site has which. Every site works it out from the same signed statements."""

from collections.abc import Sequence

from skmeans_node.contributions.terms import FrozenSet
from skmeans_node.features.agreement import Offer, agree, make_offer, offer_beside, only_profiled
from skmeans_node.features.columns import Layout
from skmeans_node.rounds.host import Host
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Input
from skmeans_node.spec.wire import Digest, Message
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key


class Statement(Message):
    offer: Offer | None  # None from a node with no data
    version: Digest  # keyed by the site's secret: it says only whether this request met these data before
    allows_labels: bool
    collection: FrozenSet | None = None  # from each of its two holders


def agreed_collection(statements: Sequence[Statement], names: Sequence[str]) -> FrozenSet | None:
    stated = {name: each.collection for name, each in zip(names, statements, strict=True) if each.collection}
    if (frozen := next(iter(stated.values()), None)) is None:
        return None
    if sorted(stated) != frozen.terms.holders:
        raise JobError(
            f"a job on this collection needs both of its holders, {' and '.join(frozen.terms.holders)}, and no other "
            "site may hold a collection of that name; choose a cohort that has both"
        )
    if any(each != frozen for each in stated.values()):
        raise JobError("the two holders have closed the collection on different contributions, so it cannot be used")
    return frozen


def collection_offer(spec: JobSpec, frozen: FrozenSet) -> Offer:
    columns = [
        Column(each.name, at, levels=tuple(each.levels), unit=each.unit) for at, each in enumerate(frozen.terms.inputs)
    ]
    return make_offer(columns, True, spec.columns)


def own_offer(spec: JobSpec, host: Host) -> Offer:
    """Where ids are matched, a column that one site alone fills is the point of the job."""
    is_matched, held = spec.split != "rows", {column_key(column.name) for column in host.columns}

    def own(names: Sequence[str]) -> list[str]:
        return [name for name in names if column_key(name) in held or not is_matched]

    choice = host.columns_are_declared, spec.columns and own(spec.columns), 1 if is_matched else host.min_sites
    return offer_beside(
        host.columns, own(only_profiled(spec)), lambda rest: make_offer(rest, *choice, repeated_ids=host.repeated_ids)
    )


def joint_layout(spec: JobSpec, offers: Sequence[Offer], sites: Sequence[str]) -> Layout:
    """Split by rows, all sites must offer the same columns. Otherwise the job takes every site's."""
    if spec.split != "rows":
        usable = _completed([offer.usable for offer in offers], spec.columns, "--columns")
        beside = _completed([offer.beside for offer in offers], only_profiled(spec), "--profile")
        offers = [
            offer.model_copy(update={"usable": usable[at], "beside": beside[at]}) for at, offer in enumerate(offers)
        ]
    return agree(offers, sites)


def _completed(by_site: Sequence[list[Input]], asked: Sequence[str] | None, option: str) -> list[list[Input]]:
    """Each site's columns, with those that it lacks as the first site to hold them has them."""
    offered = [{column_key(column.name): column for column in columns} for columns in by_site]
    keys = [key for columns in offered for key in columns]
    if asked is not None:
        if lacking := [name for name in asked if column_key(name) not in keys]:
            raise JobError(f"no site offers the column '{lacking[0]}'; see {option}")
        keys = list(map(column_key, asked))
    union = {key: next(columns[key] for columns in offered if key in columns) for key in keys}
    return [list((union | columns).values()) for columns in offered]


def part_of(layout: Layout, offer: Offer) -> Layout:
    held = {column_key(column.name) for column in (*offer.usable, *offer.beside)}
    return Layout([column for column in layout.inputs if column_key(column.name) in held])


def places_in(layout: Layout, part: Layout) -> list[int]:
    place = {key: at for at, key in enumerate(layout.keys)}
    return [place[key] for key in part.keys]
