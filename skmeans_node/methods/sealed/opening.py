"""The opening of a sealed job: roles, columns, consent, the shapes and the traffic. Nothing here comes from a cell.

A site checks the roles and charges its allowance before it says how many rows it has. No site goes on until
all have done so. Every site works out the columns, and which site has which, from the same signed statements.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Annotated, Protocol

import numpy as np
import pyarrow as pa
from pydantic import Field

from skmeans_node.arrays import Floats, Ints
from skmeans_node.contributions.invitation import HeldShares
from skmeans_node.contributions.terms import FrozenSet
from skmeans_node.features.agreement import Offer, agree, columns_beside, make_offer, offer_beside, prepared
from skmeans_node.features.columns import Layout
from skmeans_node.methods.driver import check_size
from skmeans_node.methods.sealed.joint import Block, Joint
from skmeans_node.methods.sealed.matching import UNMATCHED, checked_ids, match
from skmeans_node.methods.sealed.traffic import Shapes, forecast_text
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import KeyStream
from skmeans_node.mpc.streams import Streams
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Input
from skmeans_node.spec.wire import Digest, Message, digest, encode
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key
from skmeans_node.tables.table import Table

_BEFORE_THE_ROUNDS = -1


class SealedHost(Host, Protocol):
    """What sealed mode needs from a site, beyond what the ring does."""

    table: Table | None  # None at a node with no data
    collection: FrozenSet | None  # if the dataset is one that this site holds

    def read_contributions(self) -> HeldShares:
        """It blocks."""

    def accept_roles(self, holders: Sequence[str], dealer: str | None, data_sites: Sequence[str]) -> None:
        """Raises unless the steward accepts them."""

    def accept_traffic(self, n_bytes: float, forecast: str) -> None:
        """Raises unless the steward accepts that much."""


class Statement(Message):
    offer: Offer | None  # None from a node with no data
    version: Digest  # keyed by the site's secret: it says only whether this request met these data before
    allows_labels: bool
    collection: FrozenSet | None = None  # from each of its two holders


class RowCounts(Message):
    counts: list[Annotated[int, Field(ge=0)]]


@dataclass(frozen=True)
class Terms:
    roles: Roles
    layout: Layout
    init: Floats | None
    offers: dict[int, Offer]  # by data site
    counts: dict[int, int]
    question: bytes  # equal for jobs that ask the same of the same data at all sites
    labels_refused_by: list[str]
    ids: pa.Array | None  # this site's, if rows are matched
    collection: FrozenSet | None


async def agree_terms(party: Party, host: SealedHost) -> Terms:
    spec, names, table = party.spec, party.cohort.names, host.table
    offer = ids = None
    if table is not None:
        offer = _own_offer(spec, host)
        if spec.split != "rows":
            ids = await host.compute(lambda: checked_ids(table))
    data_digest = b"" if table is None else table.digest
    version = digest("version", host.noise_secret, spec.request_digest, data_digest, host.policy.fence_extremes)
    own = Statement(
        offer=offer, version=version, allows_labels=host.policy.allow_joint_labels, collection=host.collection
    )
    statements = await party.meet(own)

    offers = {site: statement.offer for site, statement in enumerate(statements) if statement.offer is not None}
    collection, data_sites = _agreed_collection(statements, names), [names[site] for site in offers]
    roles = Roles.of(party.position, names, list(offers), spec.roles, collection.terms.holders if collection else ())
    host.accept_roles(
        [names[site] for site in roles.holders], None if roles.dealer is None else names[roles.dealer], data_sites
    )
    contributed = {"the collection": _collection_offer(spec, collection)} if collection else {}
    layout = prepared(_joint_layout(spec, [*contributed.values(), *offers.values()], [*contributed, *data_sites]), spec)
    _check_width(spec, len(layout.keys))
    init = None if spec.init is None else layout.align(spec.init)
    question = digest("sealed", spec.request_digest, *names, *map(encode, statements))
    host.journal.admit(_BEFORE_THE_ROUNDS, question)

    of_all = await _row_counts(party, host.n_rows)
    counts = {site: of_all[site] for site in offers}
    n_contributed = collection.n_rows if collection else 0
    n_rows = sum(counts.values()) + n_contributed if spec.split == "rows" else max(counts.values())
    _check_size(n_rows, len(layout.keys))
    refusing = [names[site] for site in offers if spec.split != "rows" and not statements[site].allows_labels]
    return Terms(roles, layout, init, offers, counts, question, refusing, ids, collection)


def _agreed_collection(statements: Sequence[Statement], names: Sequence[str]) -> FrozenSet | None:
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


def _collection_offer(spec: JobSpec, frozen: FrozenSet) -> Offer:
    columns = [
        Column(each.name, at, levels=tuple(each.levels), unit=each.unit) for at, each in enumerate(frozen.terms.inputs)
    ]
    return make_offer(columns, True, spec.columns)


def _own_offer(spec: JobSpec, host: Host) -> Offer:
    """Where ids are matched, a column that one site alone fills is the point of the job."""
    is_matched, held = spec.split != "rows", {column_key(column.name) for column in host.columns}

    def own(names: Sequence[str]) -> list[str]:
        return [name for name in names if column_key(name) in held or not is_matched]

    choice = host.columns_are_declared, spec.columns and own(spec.columns), 1 if is_matched else host.policy.min_sites
    return offer_beside(
        host.columns, own(columns_beside(spec)), lambda rest: make_offer(rest, *choice, repeated_ids=host.repeated_ids)
    )


def _joint_layout(spec: JobSpec, offers: Sequence[Offer], sites: Sequence[str]) -> Layout:
    """Split by rows, all sites must offer the same columns. Otherwise the job takes every site's."""
    if spec.split != "rows":
        usable = _completed([offer.usable for offer in offers], spec.columns, "--columns")
        beside = _completed([offer.beside for offer in offers], columns_beside(spec), "--profile")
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
            raise JobError(f"no site offers the column '{lacking[0]}'; see {option}", option=option.removeprefix("--"))
        keys = list(map(column_key, asked))
    union = {key: next(columns[key] for columns in offered if key in columns) for key in keys}
    return [list((union | columns).values()) for columns in offered]


async def _row_counts(party: Party, own: int) -> list[int]:
    if party.is_p1:
        counts = [own] + [count for site in party.others for count in (await party.receive(site, RowCounts)).counts]
        party.broadcast(RowCounts(counts=counts))
    else:
        party.send(party.cohort.coordinator, RowCounts(counts=[own]))
        counts = (await party.receive(party.cohort.coordinator, RowCounts)).counts
    if len(counts) != party.n_sites or counts[party.position] != own:
        raise ProtocolError("the sites' numbers of rows were changed on their way")
    return counts


async def place_rows(
    party: Party, host: SealedHost, terms: Terms, streams: Streams, shuffle_key: bytes
) -> tuple[int, dict[int, Block], Ints]:
    """The joint table's number of rows, each data site's block, and where in its block each of this site's rows is."""
    spec, roles, counts, layout = party.spec, terms.roles, terms.counts, terms.layout
    if spec.split == "rows":
        ends = list(accumulate(counts.values()))
        n_rows, places = sum(counts.values()), np.arange(host.n_rows)
        spans = [slice(end - count, end) for end, count in zip(ends, counts.values(), strict=True)]
    else:
        host.report("matching", 0)
        secrets = party.random_bytes(64), KeyStream(shuffle_key)
        n_rows, places = await streams.run(lambda: match(roles, streams, spec.split, counts, terms.ids, *secrets))
        host.audit("matched", rows=n_rows, own_rows=int((places != UNMATCHED).sum()))
        spans = [slice(0, n_rows)] * len(counts)
    _check_size(n_rows, len(layout.keys))
    if n_unmatched := int((places == UNMATCHED).sum()):
        host.warn(f"{n_unmatched:,} of its {len(places):,} rows took no part: some other site lacks their ids")
    blocks = {site: Block(span, offer) for span, (site, offer) in zip(spans, terms.offers.items(), strict=True)}
    return n_rows, blocks, places


def accept_traffic(spec: JobSpec, host: SealedHost, joint: Joint, layout: Layout, n_gapped: int) -> None:
    """It is called once all shapes are known, and before the costly part."""
    if joint.roles.dealer is None and joint.roles.holds:
        holdings, d = joint.holdings(layout), len(layout.keys)
        n_held = float(holdings.lines.sum(axis=1) @ holdings.items.sum(axis=1))
        n_contributed = joint.contributors.rows if joint.contributors else 0
        n_bytes = Shapes(joint.n_rows, d, n_gapped, n_held / (joint.n_rows * d), n_contributed).expected_bytes(spec)
        host.accept_traffic(n_bytes, forecast_text(n_bytes))


def _check_size(n_rows: int, n_features: int) -> None:
    if n_rows > limits.MAX_SEALED_ROWS or n_rows * n_features > limits.MAX_SEALED_CELLS:
        raise JobError(
            f"sealed mode takes up to {limits.MAX_SEALED_ROWS:,} rows and {limits.MAX_SEALED_CELLS:,} cells, and "
            f"this job has {n_rows:,} rows of {n_features:,} columns; use fewer rows or columns"
        )


def _check_width(spec: JobSpec, n_features: int) -> None:
    if n_features > limits.MAX_SEALED_FEATURES:
        raise JobError(
            f"sealed mode takes up to {limits.MAX_SEALED_FEATURES:,} columns and levels, and this job has "
            f"{n_features:,}; choose some with --columns",
            option="columns",
        )
    check_size(spec, n_features)
