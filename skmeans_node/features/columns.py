"""Which columns a job uses. Every site works it out from the same signed offers.

An offer holds names and declared levels, never a value, nor which columns are blank. Columns match by name, and are
computed on in an order of their own, so neither a file's column order nor its spelling changes a result.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Annotated, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from skmeans_node.arrays import Bools, Floats
from skmeans_node.features.feature import Feature
from skmeans_node.features.inputs import input_of, require_usable, with_agreed_unit
from skmeans_node.features.transforms import in_data_units, point_features
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, Refusal, SkmeansError
from skmeans_node.spec.fields import Centers
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Input
from skmeans_node.spec.transform import Transform
from skmeans_node.spec.where import parse_where
from skmeans_node.spec.wire import Message, Text
from skmeans_node.tables.column import Column, named_as, require_no_suspects
from skmeans_node.tables.names import column_key, level_key

Value = TypeVar("Value", bound=np.generic)

_LIKE_AN_ID = "it looks like an id; name it in --id to label the rows with it, or in --columns to cluster on it"

_LIKE_CODES = "it looks like a code, such as a postcode; name it in --columns to cluster on it"


class Offer(Message):
    usable: Annotated[list[Input], Field(max_length=limits.MAX_FEATURES)]
    text: list[Text] = Field(default_factory=list)
    row_numbers: list[Text] = Field(default_factory=list)
    identifiers: list[Text] = Field(default_factory=list)
    dates: list[Text] = Field(default_factory=list)
    codes: list[Text] = Field(default_factory=list)
    beside: Annotated[list[Input], Field(max_length=limits.MAX_FEATURES)] = Field(default_factory=list)
    min_sites: int = 1  # that must have values in a column before this site lets its totals be opened
    repeated_ids: bool = False  # the steward accepts several rows for one person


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
        """Of the features, in the order of computation, like every array in the protocol."""
        return [self._shown[at][1] for at in self._computed]

    @cached_property
    def keys(self) -> list[str]:
        return [column_key(name) for name in self.names]

    @cached_property
    def shown_order(self) -> list[int]:
        """Index a feature axis with this to get the order that people see."""
        return np.argsort(self._computed).tolist()  # type: ignore[no-any-return]

    def shown(self, values: NDArray[Value]) -> NDArray[Value]:
        """From the order of computation, along the last axis."""
        return values[..., self.shown_order]

    def computed(self, values: NDArray[Value]) -> NDArray[Value]:
        """From the order that people see, along the last axis."""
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
        """From means of the features (..., d)."""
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
        by_key = {column_key(c.name): c for c in named_as(columns, (wanted.name for wanted in self.inputs))}
        keys = [column_key(wanted.name) for wanted in self.inputs]
        require_no_suspects((by_key[key] for key in keys if key in by_key), for_labels=True)
        shown = []
        for wanted in self.inputs:
            column = by_key.get(column_key(wanted.name))
            if column is None or set(map(level_key, column.levels)) != set(map(level_key, wanted.levels)):
                raise SkmeansError(f"the table lacks the column '{wanted.name}', or has other categories for it")
            require_usable(column, wanted)
            levels = [level_key(level) for level in column.levels]
            marks = [Feature(column.index, levels.index(level_key(level))) for level in wanted.levels]
            parts = range(len(wanted.feature_names))
            shown += marks or [Feature(column.index, None, wanted.transform, part) for part in parts]
        return [shown[at] for at in self._computed]

    def align(self, centers: Centers) -> Floats:
        """As features. A cycle's centre may lack its concentration, and then lies on the circle."""
        given = [column_key(name) for name in centers.columns]
        values = np.frombuffer(centers.values, "<f8").reshape(-1, len(given))
        for key in (column_key(column.feature_names[1]) for column in self.inputs if column.period):
            if key not in given:
                given, values = [*given, key], np.column_stack([values, np.ones(len(values))])
        if sorted(given) != self.keys:
            lacking = [name for name in self.names if column_key(name) not in given]
            extra = [name for name in centers.columns if column_key(name) not in self.keys]
            cause = f"lacks {_listed(lacking)}" if lacking else f"also has {_listed(extra or centers.columns)}"
            raise JobError(f"--init must have the job's columns, once each, but {cause}; see --columns")
        position = {key: at for at, key in enumerate(given)}
        features = self.as_features(values[:, [position[key] for key in self.keys]])
        if undefined := [self.names[at] for at in np.flatnonzero(np.isnan(features).any(axis=0))]:
            raise JobError(f"--init is in the data's units, and its '{undefined[0]}' does not fit the transform")
        return np.ascontiguousarray(features)


def make_offer(
    columns: Sequence[Column],
    declared: bool,
    asked: Sequence[str] | None,
    min_sites: int = 1,
    *,
    repeated_ids: bool = False,
) -> Offer:
    if asked is not None:
        by_key = {column_key(column.name): column for column in columns}
        if lacking := [name for name in asked if column_key(name) not in by_key]:
            raise Refusal(f"it does not offer {_listed(lacking)} (rule: columns)")
        columns = [by_key[key] for key in dict.fromkeys(map(column_key, asked))]
    chosen = declared or asked is not None
    usable = [column for column in columns if chosen or not (column.is_text or column.is_row_number)]
    usable = [column for column in usable if asked is not None or column.is_measurement]
    if sum(len(column.levels) or 1 for column in usable) > limits.MAX_FEATURES:
        raise Refusal(f"it has more than {limits.MAX_FEATURES:,} columns and levels; choose some with --columns")
    require_no_suspects(usable)
    for column in usable:
        if problem := column.job_problem:
            raise problem
    return Offer(
        usable=list(map(input_of, usable)),
        text=[column.name for column in columns if column.is_text and not chosen],
        row_numbers=[column.name for column in columns if column.is_row_number and not chosen],
        identifiers=[column.name for column in columns if column.is_identifier and asked is None],
        dates=[column.name for column in columns if column.no_quantity == "dates" and asked is None],
        codes=[column.name for column in columns if column.no_quantity == "codes" and asked is None],
        min_sites=min_sites,
        repeated_ids=repeated_ids,
    )


def columns_read(spec: JobSpec, columns: Sequence[Column]) -> list[Column]:
    """Those of a table whose values a job would use: to cluster, to profile or to filter."""
    names = [*(spec.columns or ()), *(spec.profile or ()), *(each.column for each in parse_where(spec.where))]
    keys = set(map(column_key, names))
    return [
        column
        for column in named_as(columns, names)
        if column_key(column.name) in keys or (spec.columns is None and column.is_measurement)
    ]


def agree(offers: Sequence[Offer], sites: Sequence[str]) -> Layout:
    """The columns that all sites offer. A difference ends the job rather than quietly changing it."""
    text = {column_key(name): name for offer in reversed(offers) for name in offer.text}
    left_out = dict.fromkeys(text.values(), "it holds text, and no categories are declared for it")
    numbering = {column_key(name): name for offer in reversed(offers) for name in offer.row_numbers}
    left_out |= dict.fromkeys(numbering.values(), "it numbers the rows; name it in --columns to use it")
    ids = {column_key(name): name for offer in reversed(offers) for name in offer.identifiers}
    left_out |= dict.fromkeys((numbering.get(key, name) for key, name in ids.items()), _LIKE_AN_ID)

    for offer in offers:
        left_out |= dict.fromkeys(offer.codes, _LIKE_CODES) | dict.fromkeys(offer.dates, "it holds dates")
    left_out = dict({column_key(name): (name, reason) for name, reason in left_out.items()}.values())
    unused = set(map(column_key, left_out))
    offered = [{column_key(column.name): column for column in offer.usable} for offer in offers]
    inputs = []
    for key in dict.fromkeys(key for columns in offered for key in columns):
        if key in unused:
            continue
        first = next(columns[key] for columns in offered if key in columns)
        if lacking := [site for site, columns in zip(sites, offered, strict=True) if key not in columns]:
            raise JobError(
                f"the column '{first.name}' is missing at {', '.join(lacking)}; "
                "rename it there, or name the columns to use with --columns"
            )
        levels = set(map(level_key, first.levels))
        for site, columns in zip(sites, offered, strict=True):
            if set(map(level_key, columns[key].levels)) != levels:
                raise JobError(f"{site} and {sites[0]} declare different categories for '{first.name}'")
        inputs.append(with_agreed_unit([columns[key] for columns in offered], sites))
    if not inputs:
        raise JobError("there is no numeric column to cluster; declare the categories of the text columns")
    text_elsewhere = [name for key, name in text.items() if any(key in columns for columns in offered)]
    min_sites, repeated_ids = max(offer.min_sites for offer in offers), any(offer.repeated_ids for offer in offers)
    beside = agree([Offer(usable=offer.beside) for offer in offers], sites).inputs if offers[0].beside else []
    return Layout(inputs, left_out, min_sites, text_elsewhere, repeated_ids, beside)


def _listed(names: Sequence[str]) -> str:
    quoted = ", ".join(f"'{name}'" for name in names[:10]) + (", ..." if len(names) > 10 else "")
    return f"the column {quoted}" if len(names) == 1 else f"the columns {quoted}"
