"""Who does what in a sealed job, and on which columns. Every site works it out from the same signed statements."""

from collections.abc import Sequence
from dataclasses import dataclass

from skmeans_node.features.columns import Layout, Offer, agree, make_offer
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.wire import Digest, Message
from skmeans_node.tables.names import column_key
from skmeans_node.tables.table import Column


class Statement(Message):
    offer: Offer | None  # None from a node with no data
    version: Digest  # keyed by the site's secret: it says only whether this request met these data before
    allows_labels: bool


@dataclass(frozen=True)
class Cast:
    """Sites are positions in the roster."""

    position: int
    n_sites: int
    data_sites: list[int]
    holders: list[int]
    dealer: int

    @classmethod
    def of(cls, position: int, names: Sequence[str], data_sites: list[int], asked: Sequence[str] | None) -> "Cast":
        """Unless the job names them: the first two data sites hold, and a node with no data or the third deals."""
        if len(data_sites) < 2:
            raise JobError("a sealed job needs two sites with data")
        if len(names) < 3:
            raise JobError("a sealed job needs a third site to deal; add a node with `dealer = true` and no data")
        if asked is None:
            without_data = [site for site in range(len(names)) if site not in data_sites]
            return cls(position, len(names), data_sites, data_sites[:2], (without_data or data_sites[2:])[0])
        if unknown := [name for name in asked if name not in names]:
            raise JobError(f"--roles names {unknown[0]}, which is not in the roster")
        *holders, dealer = map(names.index, asked)
        if idle := [site for site in holders if site not in data_sites]:
            raise JobError(f"{names[idle[0]]} has no data and only deals; name it last in --roles")
        return cls(position, len(names), data_sites, holders, dealer)

    @property
    def is_first(self) -> bool:
        return self.position == self.holders[0]

    @property
    def holds(self) -> bool:
        return self.position in self.holders

    @property
    def deals(self) -> bool:
        return self.position == self.dealer

    @property
    def has_role(self) -> bool:
        return self.holds or self.deals


def own_offer(spec: JobSpec, columns: Sequence[Column], declared: bool, n_rows: int) -> Offer:
    asked = spec.columns
    if asked is not None and spec.split != "rows":
        held = {column_key(column.name) for column in columns}
        asked = [name for name in asked if column_key(name) in held]
    return make_offer(columns, declared, asked, n_rows)


def joint_layout(spec: JobSpec, offers: Sequence[Offer], sites: Sequence[str], own: Sequence[Column]) -> Layout:
    """Split by rows, all sites must offer the same columns. Otherwise the job takes every site's."""
    if spec.split == "rows":
        return agree(offers, sites, own)
    offered = [{column_key(column.name): column for column in offer.usable} for offer in offers]
    keys = [key for columns in offered for key in columns]
    if spec.columns is not None:
        if lacking := [name for name in spec.columns if column_key(name) not in keys]:
            raise JobError(f"no site offers the column '{lacking[0]}'; see --columns")
        keys = [column_key(name) for name in spec.columns]
    union = {key: next(columns[key] for columns in offered if key in columns) for key in keys}
    completed = [
        offer.model_copy(
            update={
                "usable": list((union | columns).values()),
                "blank": offer.blank + [column.name for key, column in union.items() if key not in columns],
            }
        )
        for offer, columns in zip(offers, offered, strict=True)
    ]
    return agree(completed, sites, own)


def part_of(layout: Layout, offer: Offer) -> Layout:
    held = {column_key(column.name) for column in offer.usable}
    return Layout([column for column in layout.inputs if column_key(column.name) in held])


def places_in(layout: Layout, part: Layout) -> list[int]:
    place = {key: at for at, key in enumerate(layout.keys)}
    return [place[key] for key in part.keys]
