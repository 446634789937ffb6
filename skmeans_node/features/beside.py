"""The columns of `--profile`, which are summarised by cluster beside those that are clustered."""

from collections.abc import Callable, Sequence

from skmeans_node.features.columns import Offer, make_offer
from skmeans_node.spec.job import JobSpec
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key


def only_profiled(spec: JobSpec) -> list[str]:
    """A column that --columns names too is clustered, and so gets no test."""
    clustered = set(map(column_key, spec.columns or ()))
    return [name for name in spec.profile or () if column_key(name) not in clustered]


def offer_beside(columns: Sequence[Column], names: Sequence[str], offer_of: Callable[[list[Column]], Offer]) -> Offer:
    """The offer of the other columns, with the named ones beside it."""
    beside = make_offer(columns, True, names).usable
    taken = {column.name for column in beside}
    return offer_of([column for column in columns if column.name not in taken]).model_copy(update={"beside": beside})
