"""The columns of a sealed job, and which site has which. Every site works it out from the same signed statements."""

from collections.abc import Sequence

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


def own_offer(spec: JobSpec, columns: Sequence[Column], declared: bool, min_sites: int) -> Offer:
    """Where ids are matched, a column that one site alone fills is the point of the job."""
    asked = spec.columns
    if asked is not None and spec.split != "rows":
        held = {column_key(column.name) for column in columns}
        asked = [name for name in asked if column_key(name) in held]
    return make_offer(columns, declared, asked, min_sites if spec.split == "rows" else 1)


def joint_layout(spec: JobSpec, offers: Sequence[Offer], sites: Sequence[str]) -> Layout:
    """Split by rows, all sites must offer the same columns. Otherwise the job takes every site's."""
    if spec.split == "rows":
        return agree(offers, sites)
    offered = [{column_key(column.name): column for column in offer.usable} for offer in offers]
    keys = [key for columns in offered for key in columns]
    if spec.columns is not None:
        if lacking := [name for name in spec.columns if column_key(name) not in keys]:
            raise JobError(f"no site offers the column '{lacking[0]}'; see --columns")
        keys = [column_key(name) for name in spec.columns]
    union = {key: next(columns[key] for columns in offered if key in columns) for key in keys}
    completed = [
        offer.model_copy(update={"usable": list((union | columns).values())})
        for offer, columns in zip(offers, offered, strict=True)
    ]
    return agree(completed, sites)


def part_of(layout: Layout, offer: Offer) -> Layout:
    held = {column_key(column.name) for column in offer.usable}
    return Layout([column for column in layout.inputs if column_key(column.name) in held])


def places_in(layout: Layout, part: Layout) -> list[int]:
    place = {key: at for at, key in enumerate(layout.keys)}
    return [place[key] for key in part.keys]
