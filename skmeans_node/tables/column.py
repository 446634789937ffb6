"""What a site knows about one column of its table. Only the name, the levels, the unit and the label leave it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from skmeans_node.spec.errors import TableError
from skmeans_node.spec.limits import MAX_MAGNITUDE, MIN_SPREAD
from skmeans_node.tables.codes import spell_code, suspected_codes
from skmeans_node.tables.extremes import Extremes
from skmeans_node.tables.meanings import OLDEST, NoQuantity, are_years, has_real_zeros
from skmeans_node.tables.names import column_key, level_key
from skmeans_node.tables.ranges import ranges_among, within
from skmeans_node.tables.suspects import NOT_BORN, TOO_OLD, Suspect, suspects_error

_FEW_VALUES = 12
AS_LIMIT = "written with < or >, and counted as that limit"
OUT_OF_RANGE = (
    f"the number is infinite or beyond ±{MAX_MAGNITUDE:g}; correct it, or leave the cell empty",
    "holds a number that is infinite or too large",
)


@dataclass(frozen=True)
class Column:
    name: str
    index: int  # into `Table.values`; -1 for a text column
    levels: tuple[str, ...] = ()
    is_text: bool = False  # words or dates, not declared categorical
    n_missing: int = 0
    n_values: int = 0  # of the whole table, in a column of numbers
    problem: TableError | None = None  # a cell or a setting that makes the column unusable
    reading: str = "numbers"
    header: str | None = None  # `chol (mg/dL)`, where the name is `chol`
    label: str | None = None  # a statistical package's description of it
    unit: str | None = None
    is_unit_from_cells: bool = False
    factor: float = 1.0  # what its cells were multiplied by
    n_limits: int = 0  # cells such as <0.5
    seeks_codes: bool = False  # for missing values; not where the settings say that it has none
    declared_codes: tuple[str, ...] = ()  # under `missing`, for this column
    has_other_entries: bool = False  # under `missing`, for other columns
    real_values: tuple[str, ...] = ()  # that are no codes, whatever they look like
    ages: tuple[int, ...] = ()  # of a column that is named like ages, as `count_ages` counts them
    no_quantity: NoQuantity | None = None  # like an id, it is clustered on only if a job names it
    is_row_number: bool = False  # counts the rows: usable, but only worth using when a job names it
    is_identifier: bool = False  # named like an id, and filled like one: the same, even if the steward lists it
    may_identify: bool = False  # named like an id, with whole numbers only
    extremes: Extremes = field(default_factory=Extremes)

    @property
    def job_problem(self) -> TableError | None:
        """Clustering asks more of a column than labelling does: it must measure the column's spread."""
        values = self.extremes.values
        if self.problem is None and values and 0 < (values[-1] - values[0] or abs(values[0])) < MIN_SPREAD:
            return TableError(
                f"column {self.name!r}: its numbers, or all their differences, are below {MIN_SPREAD:g}, which is too "
                "small to measure; write them in a smaller unit or as logarithms, or leave the column out (--columns)",
                public=f"its column {self.name!r} holds numbers that are too small",
            )
        return self.problem or _question([self.suspect(for_labels=False)])

    def cautions(self) -> Iterator[str]:
        """For the site's own eyes, when a job uses the column."""
        if self.n_limits:
            cells = "1 cell is" if self.n_limits == 1 else f"{self.n_limits:,} cells are"
            yield f"in '{self.name}', {cells} a detection limit, {AS_LIMIT}"
        if self.may_identify and not self.is_identifier and len(self.extremes.counts) > _FEW_VALUES:
            yield f"'{self.name}' is named like an id but repeats, so it is clustered on; if it is one, set id (--id)"

    @property
    def is_measurement(self) -> bool:
        return not (self.is_identifier or self.no_quantity)

    def suspect(self, *, for_labels: bool) -> Suspect | None:
        """One impossible age does not keep rows from being labelled, since its label marks it as an outlier."""
        if self.problem is not None or not self.seeks_codes:
            return None
        has_codes = bool({7, 8, 9} & set(map(level_key, self.declared_codes)))
        codes = suspected_codes(self.name, self.extremes, self.n_values, self.factor, has_codes=has_codes)
        codes, impossible = [code for code in codes if not self._is_real(code)], []
        if self.ages and are_years(*self.ages):
            others = [(value, n) for value, n in self.extremes.counts if not (value in codes or self._is_real(value))]
            if self.ages[1] and sum(n for value, n in others if value < 0) > for_labels:
                codes, impossible = [code for code in codes if code >= 0], [NOT_BORN]
            if sum(n for value, n in others if value > OLDEST) > for_labels:
                codes, impossible = [code for code in codes if code <= OLDEST], [*impossible, TOO_OLD]
        return self._suspecting([*map(spell_code, codes), *impossible])

    def require_more_than_zeros(self) -> None:
        """For a column in which the other sites' values keep well away from zero."""
        if self.seeks_codes and self.extremes.values == [0] and not (self._is_real(0) or has_real_zeros(self.name)):
            raise suspects_error([Suspect(self.name, ["0"], self.declared_codes, self.has_other_entries)])

    def _is_real(self, value: float) -> bool:
        is_in_range = within(np.array([value]), ranges_among(self.real_values))[0]
        return bool(is_in_range) or value in map(level_key, self.real_values)

    def _suspecting(self, codes: list[str]) -> Suspect | None:
        return Suspect(self.name, codes, self.declared_codes, self.has_other_entries) if codes else None

    def with_repeats(self, n_repeats: int, n_rows: int) -> "Column":
        """A few people who appear twice do not turn their ids into a measurement."""
        n_filled = n_rows - self.n_missing
        return replace(self, is_identifier=self.may_identify and n_filled > 1 and 2 * n_repeats <= n_filled)


def _question(suspects: Iterable[Suspect | None]) -> TableError | None:
    found = list(filter(None, suspects))
    return suspects_error(found) if found else None


def require_no_suspects(columns: Iterable[Column], *, for_labels: bool = False) -> None:
    """It asks about all of them at once."""
    if question := _question(column.suspect(for_labels=for_labels) for column in columns):
        raise question


def named_as(columns: Sequence[Column], names: Iterable[str]) -> tuple[Column, ...]:
    """A job or a model may call a column by its whole header, with the unit."""
    keys = set(map(column_key, names))
    return tuple(
        replace(column, name=column.header) if column.header and column_key(column.header) in keys else column
        for column in columns
    )


def cell_error(place: str, name: str, message: str, kind: str) -> TableError:
    """Only the column's name and the kind of fault leave the site."""
    return TableError(f"{place}, column {name!r}: {message}", public=f"its column {name!r} {kind}")
