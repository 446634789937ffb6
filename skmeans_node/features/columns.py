"""The columns of a job, and where a table holds their features.

Columns match by name, and are computed on in an order of their own, so neither a file's column order nor its spelling
changes a result.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.features.feature import Feature, in_data_units, point_features
from skmeans_node.spec.errors import JobError, SkmeansError
from skmeans_node.spec.fields import Centers
from skmeans_node.spec.model import Input
from skmeans_node.spec.transform import Transform
from skmeans_node.tables.column import Column, by_key, require_no_suspects
from skmeans_node.tables.names import column_key, first_few, level_key, reading_option_text, unit_key

Value = TypeVar("Value", bound=np.generic)


@dataclass(frozen=True)
class Layout:
    inputs: list[Input]  # in the order that people see
    left_out: dict[str, str] = field(default_factory=dict)  # name: reason
    min_sites: int = 1
    text_elsewhere: list[str] = field(default_factory=list)  # text at some sites, and blank or numbers at others
    repeated_ids: bool = False  # at any site
    beside: list[Input] = field(default_factory=list)  # they are summarised by cluster, and not clustered
    n_sites_with_rows: int | None = None  # where a filter may have left some with none

    @cached_property
    def _shown(self) -> list[tuple[int, str]]:
        return [(at, name) for at, column in enumerate(self.inputs) for name in column.feature_names]

    @cached_property
    def _computed(self) -> list[int]:
        keys = [column_key(name) for _, name in self._shown]
        return sorted(range(len(keys)), key=keys.__getitem__)

    @cached_property
    def names(self) -> list[str]:
        """The features' names, in the order of computation, like every array in the protocol."""
        return [self._shown[at][1] for at in self._computed]

    @cached_property
    def keys(self) -> list[str]:
        return [column_key(name) for name in self.names]

    @cached_property
    def shown_order(self) -> list[int]:
        """Index a feature axis with this to get the order that people see."""
        return np.argsort(self._computed).tolist()  # type: ignore[no-any-return]

    def shown(self, values: NDArray[Value]) -> NDArray[Value]:
        """Reorder the last axis from the order of computation to the one that people see."""
        return values[..., self.shown_order]

    def computed(self, values: NDArray[Value]) -> NDArray[Value]:
        """The way back from `shown`."""
        return np.ascontiguousarray(values[..., self._computed])

    @cached_property
    def is_one_hot(self) -> Bools:
        return np.array([bool(self.inputs[self._shown[at][0]].levels) for at in self._computed], bool)

    @cached_property
    def blocks(self) -> list[list[int]]:
        """The features of each input."""
        blocks: list[list[int]] = [[] for _ in self.inputs]
        for feature, at in enumerate(self._computed):
            blocks[self._shown[at][0]].append(feature)
        return blocks

    @cached_property
    def column_numbers(self) -> Ints:
        """(d,): the input that each feature comes from."""
        return np.array([self._shown[at][0] for at in self._computed], np.int64)

    @cached_property
    def cell_numbers(self) -> Ints:
        """(d,): the marks of a categorical column share one, as they count once among a row's present cells."""
        return np.where(self.is_one_hot, self.column_numbers, len(self.names) + np.arange(len(self.names)))

    @cached_property
    def two_level_blocks(self) -> list[list[int]]:
        return [block for column, block in zip(self.inputs, self.blocks, strict=True) if len(column.levels) == 2]

    def n_cells(self, features: Bools) -> int:
        """How many of these features a row can fill: the marks of a categorical column count once."""
        marks = (block[0] for column, block in zip(self.inputs, self.blocks, strict=True) if column.levels)
        return int((features & ~self.is_one_hot).sum() + features[list(marks)].sum())

    @cached_property
    def plain(self) -> "Layout":
        """The same columns as the table holds them, with no transform or weight."""
        return replace(
            self, inputs=[each.model_copy(update={"transform": None, "weight": 1.0}) for each in self.inputs]
        )

    @cached_property
    def summarised(self) -> "Layout":
        """Every column that a profile covers."""
        return replace(self, inputs=self.plain.inputs + self.beside, beside=[])

    @property
    def has_transforms(self) -> bool:
        return any(column.transform for column in self.inputs)

    def in_data_units(self, points: Floats) -> Floats:
        """Means of the features (..., d), with their transforms undone."""
        return self._converted(in_data_units, points)

    def as_features(self, points: Floats) -> Floats:
        """The way back from `in_data_units`, with NaN for a value that its transform does not take."""
        return self._converted(point_features, points)

    def _converted(self, convert: Callable[[Transform, Floats], Floats], points: Floats) -> Floats:
        converted = points.copy()
        for column, block in zip(self.inputs, self.blocks, strict=True):
            if column.transform is not None:
                converted[..., block] = convert(column.transform, points[..., block])
        return converted

    def without(self, names: Collection[str], reason: str) -> "Layout":
        kept = [column for column in self.inputs if column.name not in names]
        return replace(self, inputs=kept, left_out=self.left_out | dict.fromkeys(names, reason))

    def features_in(self, columns: Sequence[Column]) -> list[Feature]:
        """Where a site's table holds each feature. Raises the table's own problem with a column."""
        own = by_key(columns, (wanted.name for wanted in self.inputs))
        keys = [column_key(wanted.name) for wanted in self.inputs]
        require_no_suspects((own[key] for key in keys if key in own), for_labels=True)
        shown = []
        for wanted in self.inputs:
            column = own.get(column_key(wanted.name))
            if column is None:
                raise SkmeansError(f"the table lacks the column '{wanted.name}'")
            if problem := column.problem:
                raise problem
            require_as_modelled(wanted, column.levels, column.unit)
            # No row has a level that its table does not declare.
            levels = {level_key(level): at for at, level in enumerate(column.levels)}
            marks = [Feature(column.index, levels.get(level_key(level), len(levels))) for level in wanted.levels]
            parts = range(len(wanted.feature_names))
            shown += marks or [Feature(column.index, None, wanted.transform, part) for part in parts]
        return [shown[at] for at in self._computed]

    def align(self, centers: Centers) -> Floats:
        """The centres as features. A cycle's centre may lack its concentration, and then lies on the circle."""
        given = [column_key(name) for name in centers.columns]
        values = np.frombuffer(centers.values, "<f8").reshape(-1, len(given))
        for key in (column_key(column.feature_names[1]) for column in self.inputs if column.period):
            if key not in given:
                given, values = [*given, key], np.column_stack([values, np.ones(len(values))])
        if sorted(given) != self.keys:
            lacking = [name for name in self.names if column_key(name) not in given]
            extra = [name for name in centers.columns if column_key(name) not in self.keys]
            cause = (
                f"lacks {listed_columns(lacking)}"
                if lacking
                else f"also has {listed_columns(extra or centers.columns)}"
            )
            raise JobError(f"--init must have the job's columns, once each, but {cause}; see --columns", option="init")
        position = {key: at for at, key in enumerate(given)}
        features = self.as_features(values[:, [position[key] for key in self.keys]])
        if undefined := [self.names[at] for at in np.flatnonzero(np.isnan(features).any(axis=0))]:
            raise JobError(
                f"--init is in the data's units, and its '{undefined[0]}' does not fit the transform", option="init"
            )
        return np.ascontiguousarray(features)


def listed_columns(names: Sequence[str]) -> str:
    quoted = first_few([f"'{name}'" for name in names], 10)
    return f"the column {quoted}" if len(names) == 1 else f"the columns {quoted}"


def require_as_modelled(wanted: Input, levels: Sequence[str] | None, unit: str | None, site: str = "") -> None:
    """A table may lack some of a model's levels. `levels` is None where only an unread table can tell."""
    column, known = f"the column '{wanted.name}'{f' of {site}' if site else ''}", set(map(level_key, wanted.levels))
    modelled = first_few(list(map(repr, wanted.levels)), 10)
    if levels and not known:
        cause = f"{column} holds categories, but the model's holds numbers"
    elif known and levels is not None and not levels:
        cause = f"{column} has no declared categories, and the model's has {modelled}; declare those under categories"
    elif unknown := [repr(level) for level in levels or () if level_key(level) not in known]:
        cause = (
            f"{column} has the level {first_few(unknown, 10)}, which the model does not know. Its levels are "
            f"{modelled}; under categories, make it a code of one of those, or else list it under missing"
        )
    elif unit and wanted.unit and unit_key(unit) != unit_key(wanted.unit):
        cause = (
            f"{column} is in {unit}, but the model's is in {wanted.unit}; convert it under multiply "
            f"({reading_option_text('multiply', wanted.name, 'FACTOR')})"
        )
    else:
        return
    raise SkmeansError(cause)
