"""From a collection's table in site.toml to its terms. The errors are for the steward."""

from collections.abc import Sequence

from skmeans_node.contributions.terms import CollectionTerms
from skmeans_node.spec import limits
from skmeans_node.spec.model import Input
from skmeans_node.spec.policy import EVERY_COLUMN, Bounds
from skmeans_node.tables.names import column_key, toml_key
from skmeans_node.tables.source import TableSource


def declared_terms(
    name: str, source: TableSource, bounds: Bounds, holders: Sequence[str], min_contributors: int, max_rows: int
) -> CollectionTerms:
    if source.columns is None:
        raise ValueError("a collection needs `columns`, since they are fixed before anyone contributes")
    keys = set(map(column_key, source.columns))
    for setting, named in (("bounds", bounds), ("categories", source.categories), ("units", source.units)):
        if unknown := [each for each in named if column_key(each) not in keys and each != EVERY_COLUMN]:
            raise ValueError(f"{setting} names '{unknown[0]}', which is not among the columns")
    ranges = {column_key(each): list(pair) for each, pair in bounds.items()}
    levels = {column_key(each): list(own) for each, own in source.categories.items()}
    units = {column_key(each): unit for each, unit in source.units.items()}
    inputs = [
        Input(name=each, levels=levels.get(column_key(each), []), unit=units.get(column_key(each)))
        for each in source.columns
    ]
    pairs = [None if each.levels else ranges.get(column_key(each.name), ranges.get(EVERY_COLUMN)) for each in inputs]
    for column, pair in zip(inputs, pairs, strict=True):
        if pair is None and not column.levels:
            raise ValueError(
                f"'{column.name}' needs categories or bounds: bounds = {{ {toml_key(column.name)} = [0, 100] }}"
            )
    terms = CollectionTerms(
        name=name,
        holders=sorted(holders),
        inputs=inputs,
        bounds=pairs,
        min_contributors=min_contributors,
        max_rows=max_rows,
    )
    if terms.n_features > limits.MAX_SEALED_FEATURES:
        raise ValueError(f"a collection takes up to {limits.MAX_SEALED_FEATURES:,} columns and levels")
    if max_rows > (most := limits.MAX_UPLOAD_BYTES // terms.row_bytes):
        raise ValueError(f"an upload may take {limits.MAX_UPLOAD_BYTES:,} bytes, so set max_rows to {most:,} or less")
    if min_contributors > terms.capacity:
        raise ValueError(f"a collection of these columns holds {terms.capacity:,} rows, so lower min_contributors")
    return terms
