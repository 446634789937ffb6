"""Which values a model's columns may hold, and the round that finds out how they are coded and who fills them.

What decides an error or a coding is the whole table, less what --where rules out by a condition on that very column.
If the rows that a filter picks could decide it, the answer would show them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np

from skmeans_node.analyses.outcomes.cases import case_rows
from skmeans_node.arrays import Floats
from skmeans_node.features.where import condition_test, conditions_on, lowest_allowed
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, in_parts
from skmeans_node.rounds.terms import Shared, Term, Votes
from skmeans_node.spec.errors import TableError
from skmeans_node.spec.model import Input
from skmeans_node.spec.where import Condition
from skmeans_node.spec.wire import Text, digest
from skmeans_node.stats.row_sets import PooledNames, SetNames
from skmeans_node.stats.votes import site_counts
from skmeans_node.tables.cells.extremes import KEPT
from skmeans_node.tables.column import Column, by_key
from skmeans_node.tables.names import column_key

# The ways to write two values in numbers, with the usual one first.
PAIRS = list(dict.fromkeys([(0.0, 1.0), (1.0, 2.0), *combinations((-1.0, 0.0, 1.0, 2.0, 3.0, 4.0), 2)]))
HOW_TO_CODE = "write it as 0 and 1, or declare its two categories"
_CODES = np.unique(PAIRS)
_CODES_FOR_MISSING = {-999, -99, -9, 9, 77, 88, 97, 98, 99, 999}
_LARGE_SHARE = 0.25  # of a site's rows, for a level's counts to tell of the site itself
_LOST_SHARE = 0.9  # of its rows, for a site to count as lacking a model's further columns
_VETO_SPREAD = 1_000.0


def allowed_codes(column: Column | Input, codes: Sequence[float], conditions: Sequence[Condition]) -> list[float]:
    """Those of its values, or of its levels' numbers, that the conditions on it let pass."""
    passing = np.array(codes, np.float64)
    for condition in conditions:
        passing = passing[condition_test(condition, column).passed(passing)]
    return [float(code) for code in passing]


def fitting_pairs(column: Column, conditions: Sequence[Condition]) -> list[bool]:
    """For each of PAIRS, whether it has all of a numeric column's values."""
    values = column.extremes.values
    held = set(allowed_codes(column, values, conditions))
    return [len(values) < 2 * KEPT and held <= set(pair) for pair in PAIRS]


def require_two_values(column: Column, conditions: Sequence[Condition], option: str, role: str) -> None:
    if column.levels:
        if (count := len(allowed_codes(column, range(len(column.levels)), conditions))) == 2:
            return
        cause = f"has {count} {'category' if count == 1 else 'categories'}, and {role} needs two"
        cause += "; choose two with --where" if count > 2 else ""
    elif any(fitting_pairs(column, conditions)):
        return
    elif len(allowed_codes(column, column.extremes.values, conditions)) > 2:
        cause = f"holds more than two values, and {role} needs two; {HOW_TO_CODE}, or choose two with --where"
        cause += " (--survival takes the time first)" if option == "survival" else ""
    else:
        cause = f"holds an unusual code for {role}; {HOW_TO_CODE}"
    raise _column_error(column, cause, option)


def require_no_stray_code(column: Column, conditions: Sequence[Condition]) -> None:
    """Three values make an outcome a number, but not where the third is plainly no measurement."""
    values = set(allowed_codes(column, column.extremes.values, conditions))
    if len(values) == 3 and values - _CODES_FOR_MISSING in ({0, 1}, {1, 2}):
        cause = "holds two values and a third that looks like a code for a missing one; declare it with --missing"
        raise _column_error(column, f"{cause}, or under `missing` in site.toml", "outcome")


def require_times(column: Column, conditions: Sequence[Condition]) -> None:
    if column.levels or column.no_quantity == "dates":
        held = "categories" if column.levels else "dates"
        raise _column_error(column, f"holds {held}; --survival needs the length of follow-up first", "survival")
    if (values := column.extremes.values) and lowest_allowed(conditions, values[0])[0] < 0:
        cause = f'holds a negative time; correct it, or leave such rows out with --where "{column.name} >= 0"'
        raise _column_error(column, cause, "survival")


def _column_error(column: Column, cause: str, option: str) -> TableError:
    message = f"its column {column.name!r} {cause}"
    return TableError(message, public=message, option=option)


@dataclass(frozen=True)
class SurveyReading:
    names: PooledNames
    n_with_rows: list[int]  # sites, for each set of rows
    n_lacking: list[int]  # sites that have its outcome, but next to none of its rows
    pairs: list[tuple[float, float] | None]  # for each column that holds just two numbers at all sites
    n_sharing: dict[int, int]  # by column, the fewest sites that have a level which is large at some site


class OutcomeSurvey(Query[SurveyReading]):
    name: Literal["outcome survey"] = "outcome survey"
    stage = "outcomes"
    names: SetNames  # with a set for each model
    earlier: list[int]  # for each set, the one to which it adds columns, or else itself
    where: Text | None
    split: list[int]  # the columns by whose levels rows are counted
    n_levels: list[int]  # of each of those; 0 for a number, which may hold two codes

    @property
    def _codes(self) -> list[Floats]:
        return [np.arange(float(count)) if count else _CODES for count in self.n_levels]

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        counts = np.array([np.count_nonzero(case_rows(rows).complete(places)) for places in self.names.sets])
        columns = by_key(rows.columns, self.names.columns)
        vetoes = ~np.array(
            [
                fitting_pairs(columns[column_key(name)], conditions_on(name, self.where, rows.columns))
                for name in self.names.columns
            ]
        )
        label = digest("vetoes", vetoes.tobytes(), *self.names.columns)
        votes = [counts > 0, counts < (1 - _LOST_SHARE) * counts[self.earlier]]
        for place, n_levels, codes in zip(self.split, self.n_levels, self._codes, strict=True):
            has_levels = n_levels or not vetoes[place].all()
            of_levels = case_rows(rows).count_values(place, codes) if has_levels else np.zeros(len(codes))
            is_held = of_levels >= case_rows(rows).fewest_cases
            votes += [is_held, is_held & (of_levels >= _LARGE_SHARE * of_levels.sum())]
        return [
            *self.names.measure(rows),
            Votes(np.concatenate(votes)),
            # A count of the vetoes would tell how many sites have no events, so each has a random size.
            Shared(lambda draw: vetoes.ravel() * (1 + _VETO_SPREAD * np.abs(draw(label, vetoes.size)))),
        ]

    def _parts(self, opened: Floats) -> list[Floats]:
        n_sets, n_codes = len(self.earlier), sum(map(len, self._codes))
        return in_parts(opened, self.names.n_names, n_sets, n_sets, 2 * n_codes, len(self.names.columns) * len(PAIRS))

    def read(self, opened: Floats, known: PublicState) -> SurveyReading:
        names, with_rows, lacking, of_levels, vetoes = self._parts(opened)
        pairs = [None if own.all() else PAIRS[int(np.argmax(own == 0))] for own in vetoes.reshape(-1, len(PAIRS))]
        counts = (site_counts(votes, len(votes), known) for votes in (with_rows, lacking))
        votes, n_sharing = iter(site_counts(of_levels, len(of_levels), known)), {}
        for place, codes in zip(self.split, self._codes, strict=True):
            n_holding, n_large = (np.fromiter(votes, np.int64, len(codes)) for _ in range(2))
            n_sharing[place] = int(n_holding[n_large > 0].min(initial=known.n_sites))
        return SurveyReading(self.names.read(names, known), next(counts), next(counts), pairs, n_sharing)

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        names, *parts = self._parts(opened)
        told = zip(("sites_with_rows", "sites_lacking", "sites_by_level", "vetoes"), parts, strict=True)
        return self.names.line(names, known) | {"sets": self.names.sets} | dict(told)
