"""The columns of `--profile`, which are summarised by cluster beside those that are clustered."""

from collections.abc import Callable, Sequence

from skmeans_node.features.columns import Offer, make_offer
from skmeans_node.spec.job import JobSpec
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key
from skmeans_node.tables.units import stem_of, unit_in_header


def only_profiled(spec: JobSpec) -> list[str]:
    """A column that --columns names too is clustered, and so gets no test."""
    clustered = set(map(column_key, spec.columns or ()))
    return [name for name in spec.further_columns if column_key(name) not in clustered]


def offer_beside(columns: Sequence[Column], names: Sequence[str], offer_of: Callable[[list[Column]], Offer]) -> Offer:
    """The offer of the other columns, with the named ones beside it."""
    beside = make_offer(columns, True, names).usable
    taken = {column.name for column in beside}
    return offer_of([column for column in columns if column.name not in taken]).model_copy(update={"beside": beside})


def key_of(name: str) -> str:
    """A column may be named with or without the unit in its header."""
    return column_key(stem_of(name) if unit_in_header(name) else name)
