"""A job's `--transform` and `--weight`, put on the columns that the sites agreed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from skmeans_node.features.columns import Layout
from skmeans_node.features.transforms import takes, why_not
from skmeans_node.features.where import lowest_allowed
from skmeans_node.spec.errors import JobError, TableError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.transform import Transform, parse_transform, parse_weight
from skmeans_node.spec.where import parse_where
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key


def prepared(layout: Layout, spec: JobSpec) -> Layout:
    changes: dict[str, dict[str, Any]] = {column_key(column.name): {} for column in layout.inputs}
    categorical = {column_key(column.name) for column in layout.inputs if column.levels}
    asked: list[tuple[str, str, Any]] = [("transform", *parse_transform(text)) for text in spec.transform]
    asked += [("weight", *parse_weight(text)) for text in spec.weight]
    for option, name, value in asked:
        if (own := changes.get(column_key(name))) is None:
            reasons = [reason for left, reason in layout.left_out.items() if column_key(left) == column_key(name)]
            cause = f"is left out: {reasons[0]}" if reasons else "is not among the columns that are clustered"
            raise JobError(f"--{option} names '{name}', which {cause}")
        if option == "transform" and column_key(name) in categorical:
            raise JobError(f"--transform takes numbers, and '{name}' holds categories")
        own[option] = _combined(name, own[option], value) if option in own else value
    plain = layout.plain.inputs
    return replace(layout, inputs=[column.model_copy(update=changes[column_key(column.name)]) for column in plain])


def _combined(name: str, first: Any, second: Any) -> Transform:
    """Percentiles are the same before and after a rising function, so the order of the two does not matter."""
    if isinstance(first, Transform) and first.period is None and second.period is None:
        for clip, other in ((first, second), (second, first)):
            if clip.function is None and other.percentiles is None:
                return Transform(function=other.function, percentiles=clip.percentiles)
    raise JobError(f"'{name}' takes one weight, and one transform or else clip with one of log, log1p and sqrt")


def require_defined(transforms: Iterable[tuple[str, Transform]], columns: Sequence[Column], where: str | None) -> None:
    """`columns` are the whole table's. If the rows that a filter picks could decide it, an error would show them.

    So a filter excuses a value only by a condition on that column itself, such as `crp > 0`.
    """
    lowest = {column_key(column.name): column.extremes.values[0] for column in columns if column.extremes.values}
    for name, transform in transforms:
        if (own := lowest.get(column_key(name))) is None or takes(transform, own):
            continue
        allowed, is_excluded = lowest_allowed(parse_where(where), name, own)
        if not takes(transform, allowed, or_only_above=is_excluded):
            cause = why_not(transform, name, own)
            raise TableError(
                f"column {name!r} holds a value that its transform does not take: {cause}",
                public=f"its column {name!r} holds a value that its transform does not take: {cause}",
            )
