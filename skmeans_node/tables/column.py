"""What a site knows about one column of its table. Only the name, the levels, the unit and the label leave it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

from skmeans_node.spec.errors import TableError
from skmeans_node.spec.limits import MAX_MAGNITUDE, MIN_SPREAD
from skmeans_node.tables.codes import spell_code, suspected_codes
from skmeans_node.tables.extremes import KEPT, Extremes
from skmeans_node.tables.names import column_key, toml_key

# Whether `missing` does not name the column, lists its codes, or says that it has none.
CodesState = Literal["open", "listed", "settled"]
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
    problem: TableError | None = None  # a cell or a setting that makes the column unusable
    reading: str = "numbers"
    header: str | None = None  # `chol (mg/dL)`, where the name is `chol`
    label: str | None = None  # a statistical package's description of it
    unit: str | None = None
    is_unit_from_cells: bool = False
    factor: float = 1.0  # what its cells were multiplied by
    n_limits: int = 0  # cells such as <0.5
    codes: CodesState = "settled"
    is_row_number: bool = False  # counts the rows: usable, but only worth using when a job names it
    is_identifier: bool = False  # named like an id, and filled like one: the same, even if the steward lists it
    may_identify: bool = False  # named like an id, with whole numbers only
    extremes: Extremes = field(default_factory=Extremes)

    @property
    def reading_problem(self) -> TableError | None:
        """Why its numbers cannot be trusted, even to label rows."""
        if self.problem is None and self.codes == "open" and (codes := self._suspected_codes()):
            key = toml_key(self.name)
            return TableError(
                f"column {self.name!r}: {_set_apart(codes)}. If so, set missing = {{ {key} = [{', '.join(codes)}] }} "
                f"(--missing {self.name}={','.join(codes)}); if it is real, set missing = {{ {key} = [] }} "
                f"(--missing '{self.name}=[]')",
                public=f"its column {self.name!r} may hold a code for missing values that is not declared",
            )
        return self.problem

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
        return self.reading_problem

    def cautions(self) -> Iterator[str]:
        """For the site's own eyes, when a job uses the column."""
        if self.n_limits:
            cells = "1 cell is" if self.n_limits == 1 else f"{self.n_limits:,} cells are"
            yield f"in '{self.name}', {cells} a detection limit, {AS_LIMIT}"
        if self.codes == "listed" and (codes := self._suspected_codes()):
            yield f"in '{self.name}', {_set_apart(codes)}; it is not listed under missing, so it counts as real"
        if self.may_identify and not self.is_identifier and len(self.extremes.counts) > KEPT:
            yield f"'{self.name}' is named like an id but repeats, so it is clustered on; if it is one, set id (--id)"

    def _suspected_codes(self) -> list[str]:
        return [spell_code(code) for code in suspected_codes(self.extremes, self.factor)]

    def with_repeats(self, n_repeats: int, n_rows: int) -> "Column":
        """A few people who appear twice do not turn their ids into a measurement."""
        n_filled = n_rows - self.n_missing
        return replace(self, is_identifier=self.may_identify and n_filled > 1 and 2 * n_repeats <= n_filled)


def _set_apart(codes: Sequence[str]) -> str:
    verbs = "is repeated and lies" if len(codes) == 1 else "are repeated and lie"
    return f"{' and '.join(codes)} {verbs} far from the other values, which may mean missing"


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
