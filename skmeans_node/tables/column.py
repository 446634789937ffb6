"""What a site knows about one column of its table. Only the name, the levels, the unit and the label leave it.

All of a table's undeclared codes for missing values are asked about at once, with the settings that would answer.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from skmeans_node.spec.errors import SiteWarning, TableError
from skmeans_node.spec.limits import MAX_MAGNITUDE, MIN_SPREAD
from skmeans_node.tables.cells.codes import ranges_among, spell_code, suspected_codes, within
from skmeans_node.tables.cells.extremes import Extremes
from skmeans_node.tables.cells.meanings import OLDEST, NoQuantity, are_years, has_real_zeros
from skmeans_node.tables.names import column_key, first_few, level_key, reading_option_text, toml_key

TOO_OLD, NOT_BORN = f">{OLDEST}", "<0"
_MOST_NAMED = 20  # to other sites

_FEW_VALUES = 12
OUT_OF_RANGE = (
    f"the number is infinite or beyond ±{MAX_MAGNITUDE:g}; correct it, or leave the cell empty",
    "holds a number that is infinite or too large",
)


@dataclass(frozen=True)
class Suspect:
    column: str
    codes: Sequence[str]  # as `missing` takes them
    declared: Sequence[str] = ()  # under `missing` already
    has_other_entries: bool = False  # under `missing`, which a whole new line would drop
    site: str | None = None  # under `local`, if another file lacks the column or has other codes in it

    @property
    def finding(self) -> str:
        values, findings = [code for code in self.codes if code not in (TOO_OLD, NOT_BORN)], []
        if len(values) == 1:
            findings.append(f"{values[0]} is repeated and lies apart from the other values")
        elif values:
            *others, last = values
            findings.append(f"{', '.join(others)} and {last} are repeated and lie apart from the other values")
        if TOO_OLD in self.codes:
            findings.append(f"it has ages over {OLDEST}")
        if NOT_BORN in self.codes:
            findings.append("it has ages below 0")
        return f"column {self.column!r}{f' at {self.site}' if self.site else ''}: {'; '.join(findings)}"

    def option(self, setting: str, codes: Iterable[str]) -> str:
        quoted = (f'"{code}"' if "," in code else code for code in codes)
        return reading_option_text(setting, self.column, ",".join(quoted) or "[]", self.site)


@dataclass(frozen=True)
class Column:
    name: str
    index: int  # into `Table.values`; -1 for a text column
    levels: tuple[str, ...] = ()
    is_text: bool = False  # words or dates, not declared categorical
    n_missing: int = 0
    n_values: int = 0  # of the whole table, in a column of numbers
    problem: TableError | None = None  # a cell or a setting that makes the column unusable
    first_bad_cell: str | None = None  # the place of one that is no number, or none of the levels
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
        suspect = self.suspect(for_labels=False)
        return suspects_error([suspect]) if suspect else self.problem

    def cautions(self) -> Iterator[SiteWarning]:
        """Only the site itself sees these, when a job uses the column."""
        if self.n_limits:
            cells = "1 cell is" if self.n_limits == 1 else f"{self.n_limits:,} cells are"
            text = f"in '{self.name}', {cells} a detection limit, written with < or >, and counted as that limit"
            yield SiteWarning(text, "limits")
        if self.may_identify and not self.is_identifier and len(self.extremes.counts) > _FEW_VALUES:
            text = f"'{self.name}' is named like an id but repeats, so it is clustered on; if it is one, set id (--id)"
            yield SiteWarning(text)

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
        found = [*map(spell_code, codes), *impossible]
        return Suspect(self.name, found, self.declared_codes, self.has_other_entries) if found else None

    def require_more_than_zeros(self) -> None:
        """Call it where the other sites' values in this column keep well away from zero."""
        if self.seeks_codes and self.extremes.values == [0] and not (self._is_real(0) or has_real_zeros(self.name)):
            raise suspects_error([Suspect(self.name, ["0"], self.declared_codes, self.has_other_entries)])

    def _is_real(self, value: float) -> bool:
        is_in_range = within(np.array([value]), ranges_among(self.real_values))[0]
        return bool(is_in_range) or value in map(level_key, self.real_values)

    def with_repeats(self, n_repeats: int, n_rows: int) -> "Column":
        """A few people who appear twice do not turn their ids into a measurement."""
        n_filled = n_rows - self.n_missing
        return replace(self, is_identifier=self.may_identify and n_filled > 1 and 2 * n_repeats <= n_filled)


def require_no_suspects(columns: Iterable[Column], *, for_labels: bool = False) -> None:
    if suspects := [suspect for column in columns if (suspect := column.suspect(for_labels=for_labels))]:
        raise suspects_error(suspects)


def named_as(columns: Sequence[Column], names: Iterable[str]) -> tuple[Column, ...]:
    """A job or a model may call a column by its whole header, with the unit."""
    keys = set(map(column_key, names))
    return tuple(
        replace(column, name=column.header) if column.header and column_key(column.header) in keys else column
        for column in columns
    )


def by_key(columns: Sequence[Column], names: Iterable[str]) -> dict[str, Column]:
    """By the keys of their names, as `named_as` gives those."""
    return {column_key(column.name): column for column in named_as(columns, names)}


def cell_error(place: str, name: str, message: str, kind: str) -> TableError:
    """Only the column's name and the kind of fault leave the site."""
    return TableError(f"{place}, column {name!r}: {message}", public=f"its column {name!r} {kind}", option="columns")


def suspects_error(suspects: Sequence[Suspect]) -> TableError:
    """Other sites hear only the columns' names."""
    every = {each.column: [*each.declared, *each.codes] for each in suspects}
    if any(each.has_other_entries for each in suspects):
        in_toml = (
            "At a site, put this inside the braces of the dataset's missing in site.toml, beside its other columns:"
        )
        entries = _entries(every)
    else:
        in_toml, entries = "At a site, give the dataset this line in site.toml:", f"missing = {{ {_entries(every)} }}"
    lines = [
        "some values may be codes for missing ones.",
        *(f"  {each.finding}" for each in suspects),
        "If they are, add this to a command that takes files, such as local or predict:",
        "  " + " ".join(each.option("missing", [*each.declared, *each.codes]) for each in suspects),
        in_toml,
        f"  {entries}",
        "In Python, the same goes under reading. Values that are real go under real instead, in the same form:",
        "  " + " ".join(each.option("real", each.codes) for each in suspects),
    ]
    names = first_few(list(map(repr, every)), _MOST_NAMED)
    held = f"column {names} may hold a code" if len(every) == 1 else f"columns {names} may each hold a code"
    return TableError(
        "\n".join(lines), public=f"its {held} for missing values that is not declared", kind="codes", option="columns"
    )


def as_setting(code: str) -> str | float:
    """A number, or else the text of a range or a word."""
    try:
        value = json.loads(code)
    except ValueError:
        return code
    return value if type(value) in (int, float) and code.lstrip("-")[:1].isdigit() else code


def _entries(codes: Mapping[str, Sequence[str]]) -> str:
    lists = (json.dumps(list(map(as_setting, own)), ensure_ascii=False) for own in codes.values())
    return ", ".join(f"{toml_key(name)} = {own}" for name, own in zip(codes, lists, strict=True))
