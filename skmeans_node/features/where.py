"""Which of a table's rows meet a job's `--where`. A row that lacks the cell meets no condition on it."""

import copy
import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.features.feature import Feature
from skmeans_node.spec.errors import JobError, Refusal, TableError
from skmeans_node.spec.model import Input
from skmeans_node.spec.where import Condition, parse_where
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key, first_few, key_of, level_key

_COMPARE: dict[str, Callable[[Any, Any], Any]] = {
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_MOST_LEVELS_NAMED = 12


@dataclass(frozen=True)
class _Test:
    operator: str
    number: float = math.nan
    levels: tuple[int, ...] | None = None  # those that pass, if the column holds categories

    def passed(self, cells: Floats) -> Bools:
        if self.levels is not None:
            return np.isin(cells, self.levels)
        passed: Bools = _COMPARE[self.operator](cells, self.number) & ~np.isnan(cells)
        return passed


class RowFilter:
    def __init__(self, where: str, columns: Sequence[Column]) -> None:
        self.features: list[Feature] = []
        self._tests: list[_Test] = []
        for condition in parse_where(where):
            column = _usable(column_of(condition.column, columns), condition.column)
            self.features.append(Feature(column.index))
            self._tests.append(condition_test(condition, column))

    def closed(self) -> "RowFilter":
        """The same filter, but passed by no row."""
        closed = copy.copy(self)
        closed._tests = [_Test("==", levels=())] * len(self._tests)
        return closed

    def keeps(self, rows: Floats, features: Sequence[Feature]) -> Bools:
        """`features` says where these stored rows hold `self.features`."""
        kept = np.ones(len(rows), bool)
        for test, feature in zip(self._tests, features, strict=True):
            kept &= test.passed(rows[:, feature.index])
        return kept


def column_of(name: str, columns: Sequence[Column]) -> Column | None:
    """Units do not count in the name, unless two columns differ only in those. The sites' offers settle the unit."""
    found = [each for each in columns if key_of(each.name) == key_of(name)]
    return next((each for each in found if len(found) == 1 or column_key(each.name) == column_key(name)), None)


def conditions_on(name: str, where: str | None, columns: Sequence[Column]) -> list[Condition]:
    if not where or (column := column_of(name, columns)) is None:
        return []
    return [each for each in parse_where(where) if column_of(each.column, columns) is column]


def _usable(column: Column | None, name: str) -> Column:
    if column is None:
        raise Refusal(f"--where names '{name}', and it does not offer that column", rule="columns", option="where")
    if column.is_text:
        raise TableError(f"--where names {name!r}, which holds text; declare its categories")
    if column.job_problem is not None:
        raise TableError(str(column.job_problem))  # under dp, peers must not hear what is wrong with a cell
    return column


def condition_test(condition: Condition, column: Column | Input) -> _Test:
    return (_on_levels if column.levels else _on_numbers)(condition, column)


def _on_numbers(condition: Condition, column: Column | Input) -> _Test:
    if (number := _number(condition.value)) is None:
        raise JobError(
            f"--where compares '{column.name}' with '{condition.value}', but that column holds numbers; "
            "write just a number, with no unit",
            option="where",
        )
    return _Test(condition.operator, number)


def _on_levels(condition: Condition, column: Column | Input) -> _Test:
    keys, wanted = [level_key(level) for level in column.levels], level_key(condition.value)
    if condition.operator in ("==", "!="):
        if wanted not in keys:
            levels = first_few(column.levels, _MOST_LEVELS_NAMED)
            raise JobError(
                f"--where: '{column.name}' has no level '{condition.value}'; it has {levels}", option="where"
            )
    elif any(isinstance(key, str) for key in (wanted, *keys)):
        raise JobError(
            f"--where: the levels of '{column.name}' are not numbers, so compare them with == or !=", option="where"
        )
    compare = _COMPARE[condition.operator]
    return _Test(condition.operator, levels=tuple(at for at, key in enumerate(keys) if compare(key, wanted)))


def _number(text: str) -> float | None:
    key = {"true": "1", "false": "0"}.get(text.lower(), text)
    try:
        return number if math.isfinite(number := float(key)) else None
    except ValueError:
        return None


def lowest_allowed(conditions: Sequence[Condition], lowest: float) -> tuple[float, bool]:
    """How low a column's values can be under the conditions on it, and whether that value itself is excluded."""
    own = [(each.operator, _number(each.value)) for each in conditions]
    ends = [(number, sign == ">") for sign, number in own if number is not None and sign in (">", ">=", "==")]
    end, is_excluded = max([(lowest, False), *ends])
    return end, is_excluded or ("!=", end) in own
