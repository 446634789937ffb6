"""Which of a source's columns are offered, under which names, and with which settings.

A setting that names a column the source lacks is an error: ignoring a mistyped `missing` would let its
code through as a number. A column with no name, such as an exported index, is offered only if renamed.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TypeVar

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.cells.spelling import ANSWERS, TRUTH, is_missing
from skmeans_node.tables.names import column_key, level_key, reading_option_text, stem_of, unit_in_header, unit_key
from skmeans_node.tables.readers.grid import CellGrid, Variable
from skmeans_node.tables.source import Code, DeclaredLevels, TableSource, codes_by_level

_MEANINGS = TRUTH | ANSWERS

Setting = TypeVar("Setting")

# What pandas, readr and PostgreSQL call a column that has no name.
_NO_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__|\.\.\.\d+|\?column\?")


@dataclass(frozen=True)
class Levels:
    """A column's levels and the codes that stand for each, from the settings or from a file's value labels."""

    codes: dict[str, list[str]] = field(default_factory=dict)  # by level; empty for a column of numbers
    are_labels: bool = False
    are_answers: bool = False  # the levels are 0 and 1, and the column is one of numbers


@dataclass(frozen=True)
class Offered:
    name: str
    position: int
    header: str | None = None  # its agreed name in full, with any unit
    label: str | None = None
    missing: list[Code] = field(default_factory=list)
    seeks_codes: bool = False  # these four are as in `Column`
    declared_codes: tuple[str, ...] = ()
    has_other_entries: bool = False
    real_values: tuple[str, ...] = ()
    levels: Levels = field(default_factory=Levels)
    written_unit: str | None = None  # in the header or the row of units
    declared_unit: str | None = None
    factor: float | None = None
    problem: TableError | None = None

    @property
    def unit(self) -> str | None:
        return self.declared_unit or (self.written_unit if self.factor is None else None)

    def unit_conflict(self, found: str) -> str | None:
        """What is wrong with a unit that the source writes, above the column or in its cells."""
        if self.written_unit and unit_key(found) != unit_key(self.written_unit):
            return f"the unit is not {self.written_unit!r}, which stands above the column; correct one of the two"
        if self.declared_unit is None:
            return None
        wanted = f"{self.declared_unit!r}, which units (--units) or the model asks for"
        if unit_key(found) != unit_key(self.declared_unit) and self.factor is None:
            return (
                f"the unit is not {wanted}; convert the column under multiply "
                f"({reading_option_text('multiply', self.name, 'FACTOR')}), with a factor of 1 if the two are the same"
            )
        if unit_key(found) == unit_key(self.declared_unit) and self.factor not in (None, 1):
            option = reading_option_text("multiply", self.name, "1")
            return f"the unit is already {wanted}, so multiply would spoil it; remove that ({option})"
        return None


@dataclass(frozen=True)
class Selection:
    offered: list[Offered]
    carried: dict[str, int]  # the positions of the id's columns, then of those kept for the labels
    others: list[int]  # named, but not offered
    notes: list[str]


def select(grid: CellGrid, source: TableSource) -> Selection:
    whole = _agreed_names(grid, source)
    names = _shortened(whole)
    short_keys = dict(zip(map(column_key, whole), map(column_key, names), strict=True))

    def key_of(name: str) -> str:
        """A setting may call a column by either name."""
        return short_keys.get(column_key(name), column_key(name))

    positions: dict[str, list[int]] = defaultdict(list)
    for position, name in enumerate(names):
        if name:
            positions[column_key(name)].append(position)
    for setting, wanted in source.named_columns.items():
        for name in wanted:
            if key_of(name) not in positions:
                raise _lacks(grid, name, setting)

    carried = {}
    for name in source.carried_columns:
        carried[name], *repeats = found = positions[key_of(name)]
        if repeats:
            raise _repeated(grid, name, found)
    for name in source.id_columns:
        positions.pop(key_of(name), None)

    listed = {key_of(name): name.strip() for name in source.columns or []}
    settings = _ColumnSettings(source, key_of)
    offered, others = [], []
    for key, found in positions.items():
        if listed and key not in listed:
            others += found
            continue
        column = settings.applied(grid, key, Offered(listed.get(key, names[found[0]]), found[0], whole[found[0]]))
        offered.append(replace(column, problem=_repeated(grid, column.name, found)) if found[1:] else column)

    unnamed = [str(position + 1) for position, name in enumerate(names) if not name]
    notes = [f"left out for having no name: column {', '.join(unnamed)}"] if unnamed else []
    return Selection(offered, carried, others, notes)


class _ColumnSettings:
    def __init__(self, source: TableSource, key_of: Callable[[str], str]) -> None:
        def by_key(setting: Mapping[str, Setting]) -> dict[str, Setting]:
            return {key_of(name): value for name, value in setting.items()}

        self._missing, self._categories = by_key(source.missing), by_key(source.categories)
        self._units, self._factors = by_key(source.units), by_key(source.multiply)
        self._real = by_key(source.real)

    def applied(self, grid: CellGrid, key: str, column: Offered) -> Offered:
        name, header = column.name, grid.names[column.position]
        variable = grid.variables.get(column.position, Variable())
        missing = _missing_codes([*self._missing.get("*", []), *self._missing.get(key, [])], variable.value_labels)
        is_measured = key in self._units or key in self._factors
        column = replace(
            column,
            label=variable.label,
            missing=missing,
            seeks_codes=[] not in (self._missing.get(key), self._missing.get("*")),
            declared_codes=tuple(map(str, self._missing.get(key, []))),
            has_other_entries=len(self._missing) > (key in self._missing),
            real_values=tuple(map(str, [*self._real.get("*", []), *self._real.get(key, [])])),
            levels=_levels_of(self._categories.get(key, [] if is_measured else None), variable.value_labels, missing),
            written_unit=variable.unit or unit_in_header(header),
            declared_unit=self._units.get(key),
            factor=self._factors.get(key),
        )
        written = unit_in_header(header) or variable.unit
        if not (cause := written and column.unit_conflict(written)):
            return column
        problem = TableError(f"{grid.label}, column {name!r}: {cause}", public=f"its column {name!r} mixes units")
        return replace(column, problem=problem)


def _agreed_names(grid: CellGrid, source: TableSource) -> list[str]:
    """`rename` may leave the unit off a header, unless two columns would then have one name."""
    renames = {column_key(old): new.strip() for old, new in source.rename.items()}
    names = []
    for position, (name, short) in enumerate(zip(grid.names, _shortened(grid.names), strict=True)):
        key = column_key(name)
        if not key or _NO_NAME.fullmatch(name):
            names.append(renames.get(key) or renames.get(f"c{position + 1}", ""))
        else:
            names.append(renames.get(key) or renames.get(column_key(short), " ".join(name.split())))
    present = set(map(column_key, [*names, *_shortened(names)]))
    for old, new in source.rename.items():
        # A file that has the agreed name already needs no renaming.
        if column_key(new) not in present:
            raise TableError(
                f"{grid.label} has no column {old!r} to rename to {new!r}; correct rename (--rename)",
                public=f"its table has no column {new!r}",
            )
    return names


def _shortened(names: list[str]) -> list[str]:
    """`chol (mg/dL)` is called `chol`, unless another column is a `chol` too."""
    stems = Counter(column_key(stem_of(name)) for name in names)
    return [stem_of(name) if unit_in_header(name) and stems[column_key(stem_of(name))] == 1 else name for name in names]


def _lacks(grid: CellGrid, name: str, setting: str) -> TableError:
    shown = ", ".join(repr(found) for found in grid.names[:30] if found)
    if len(grid.names) > 30:
        shown += ", ..."
    return TableError(
        f"{grid.label} has no column {name!r}, which {setting} (--{setting}) names; correct that, or map the "
        f"file's name to it under rename (--rename OLD=NEW). Its columns are {shown}. "
        "With `local`, a site's name before the value, such as p2:, sets an option for that file alone",
        public=f"its table has no column {name!r}",
    )


def _repeated(grid: CellGrid, name: str, positions: list[int]) -> TableError:
    which = " and ".join(str(position + 1) for position in positions)
    return TableError(
        f"{grid.label}: columns {which} are all called {name!r}; give each a name of its own",
        public=f"its table has more than one column {name!r}",
    )


def _missing_codes(declared: Sequence[Code], labels: Mapping[str, str]) -> list[Code]:
    """A code may be declared missing by its label. Beside yes and no, `unknown` is missing as it is in a text file."""
    keys = {level_key(str(code)) for code in declared}
    are_answers = _are_answers([label for label in labels.values() if level_key(label) not in keys])
    by_label = [
        code for code, label in labels.items() if level_key(label) in keys or (are_answers and is_missing(label))
    ]
    return [*declared, *by_label]


def _levels_of(declared: DeclaredLevels | None, labels: Mapping[str, str], missing: Sequence[Code]) -> Levels:
    """`labels` maps codes to value labels. No row is looked at, so the rows cannot tip the choice."""
    left_out = {level_key(str(code)) for code in missing}
    labels = {code: label for code, label in labels.items() if level_key(code) not in left_out}
    if declared is not None:
        return Levels(_with_labelled_codes(codes_by_level(declared), labels))
    if _are_answers(list(labels.values())):
        codes = {str(n): [code for code, label in labels.items() if _MEANINGS[column_key(label)] == n] for n in (0, 1)}
        return Levels(codes, are_labels=True, are_answers=True)
    # Labels on the two ends of a scale, or on 998 and 999 in a column of ages, do not make a category.
    keys = set(map(level_key, labels))
    if {0, 1} <= keys or {1, 2} <= keys or (len(keys) > 1 and all(isinstance(key, str) for key in keys)):
        names = {level_key(label): label for label in labels.values()}
        codes = {name: [code for code in labels if level_key(labels[code]) == key] for key, name in names.items()}
        return Levels(codes, are_labels=True)
    return Levels()


def _are_answers(labels: Sequence[str]) -> bool:
    return {_MEANINGS.get(column_key(label)) for label in labels if not is_missing(label)} == {0, 1}


def _with_labelled_codes(levels: dict[str, list[str]], labels: Mapping[str, str]) -> dict[str, list[str]]:
    """A code that is not declared itself belongs to the level that its label names."""
    level_for = {level_key(name): level for level, codes in levels.items() for name in (level, *codes)}
    unclaimed = {code: level_key(label) for code, label in labels.items() if level_key(code) not in level_for}
    return {
        level: [*codes, *(code for code, key in unclaimed.items() if level_for.get(key) == level)]
        for level, codes in levels.items()
    }
