"""A dataset's settings, and its table's columns where they may be told, as the offer that other sites see."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from skmeans_node.methods.offers import DatasetOffer, OfferedColumn
from skmeans_node.methods.registry import methods_allowed
from skmeans_node.node.settings.config import Dataset
from skmeans_node.spec.policy import EVERY_COLUMN
from skmeans_node.tables.names import key_of, looks_like_id, unit_in_header

if TYPE_CHECKING:
    from skmeans_node.tables.column import Column

_WITH_LABELS = (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt")  # their value labels can make categories


def tells_of_table(dataset: Dataset) -> bool:
    """Whether a job would learn its columns with no steward asked. Under dp, one row could tip which they are."""
    return (
        dataset.has_table
        and dataset.approval == "automatic"
        and any(not method.needs_bounds for method in methods_allowed(dataset))
    )


def offer_of(name: str, dataset: Dataset, asker: str, table: Sequence[Column] | None) -> DatasetOffer:
    bounds = {key_of(column): list(pair) for column, pair in dataset.bounds.items()}
    columns = _declared(dataset) if table is None else [_as_read(column, dataset) for column in table]
    return DatasetOffer(
        name=name,
        dealer=dataset.dealer,
        is_collection=dataset.is_collection,
        privacy=dataset.privacy,
        modes=dataset.modes,
        approval=dataset.approval,
        may_submit=dataset.submitters is None or asker in dataset.submitters,
        columns=[
            each
            if each.levels
            else each.model_copy(update={"bounds": bounds.get(key_of(each.name), bounds.get(EVERY_COLUMN))})
            for each in columns
        ],
        is_listed=dataset.columns is not None,
        may_have_labels=_may_have_labels(dataset),
        is_complete=dataset.dealer or dataset.columns is not None or table is not None,
        filters=dataset.filters,
        id_columns=dataset.id_columns,
        other_bounds=bounds.get(EVERY_COLUMN),
    )


def _may_have_labels(dataset: Dataset) -> bool:
    return (dataset.path or "").lower().endswith(_WITH_LABELS)


def _as_read(column: Column, dataset: Dataset) -> OfferedColumn:
    is_left_out = not column.is_measurement or (dataset.columns is None and (column.is_text or column.is_row_number))
    return OfferedColumn(name=column.name, levels=list(column.levels), unit=column.unit, is_default=not is_left_out)


def _declared(dataset: Dataset) -> list[OfferedColumn]:
    levels = {key_of(name): list(each) for name, each in dataset.categories.items()}
    units = {key_of(name): unit for name, unit in dataset.units.items()}
    multiplied = set(map(key_of, dataset.multiply))  # a header's unit no longer holds for those
    named = [*dataset.categories, *dataset.units, *(name for name in dataset.bounds if name != EVERY_COLUMN)]
    undeclared: list[str] | None = None if _may_have_labels(dataset) else []
    return [
        OfferedColumn(
            name=name,
            levels=levels.get(key, undeclared),
            unit=units.get(key, None if key in multiplied else unit_in_header(name)),
            is_default=not looks_like_id(name),
        )
        for key, name in {key_of(name): name for name in dataset.columns or named}.items()
    ]
