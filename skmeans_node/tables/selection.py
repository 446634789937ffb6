"""Which of a source's columns are offered, and under which names.

A setting that names a column the source lacks is an error: ignoring a mistyped `missing` would let its
code through as a number. A column with no name, such as an exported index, is offered only if renamed.
"""

import re
from collections import defaultdict
from dataclasses import dataclass

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.grid import CellGrid
from skmeans_node.tables.names import column_key
from skmeans_node.tables.source import TableSource

# What pandas, readr and PostgreSQL call a column that has no name.
_NO_NAME = re.compile(r"|Unnamed: \d+(\.\d+)?|__index_level_\d+__|__null_dask_index__|\.\.\.\d+|\?column\?")


@dataclass(frozen=True)
class Offered:
    name: str
    position: int
    codes: list[str | int | float]
    levels: list[str]
    problem: TableError | None


@dataclass(frozen=True)
class Selection:
    offered: list[Offered]
    id_position: int | None
    others: list[int]  # named, but not offered
    notes: list[str]


def select(grid: CellGrid, source: TableSource) -> Selection:
    names = _agreed_names(grid, source)
    positions: dict[str, list[int]] = defaultdict(list)
    for position, name in enumerate(names):
        if name:
            positions[column_key(name)].append(position)

    declared = {
        "id": [] if source.id is None else [source.id],
        "columns": source.columns or [],
        "categories": list(source.categories),
        "missing": [name for name in source.missing if name != "*"],
    }
    for setting, wanted in declared.items():
        for name in wanted:
            if column_key(name) not in positions:
                raise _lacks(grid, name, setting)

    id_position = None
    if source.id is not None:
        id_position, *repeats = positions.pop(column_key(source.id))
        if repeats:
            raise _repeated(grid, source.id, [id_position, *repeats])

    listed = {column_key(name): name.strip() for name in source.columns or []}
    codes = {column_key(name): value for name, value in source.missing.items()}
    levels = {column_key(name): value for name, value in source.categories.items()}
    offered, others = [], []
    for key, found in positions.items():
        if listed and key not in listed:
            others += found
            continue
        name = listed.get(key, names[found[0]])
        problem = _repeated(grid, name, found) if len(found) > 1 else None
        all_codes = [*codes.get("*", []), *codes.get(key, [])]
        offered.append(Offered(name, found[0], all_codes, levels.get(key, []), problem))

    unnamed = [str(position + 1) for position, name in enumerate(names) if not name]
    notes = [f"left out for having no name: column {', '.join(unnamed)}"] if unnamed else []
    return Selection(offered, id_position, others, notes)


def _agreed_names(grid: CellGrid, source: TableSource) -> list[str]:
    renames = {column_key(old): new.strip() for old, new in source.rename.items()}
    names = []
    for position, name in enumerate(grid.names):
        key = column_key(name)
        if not key or _NO_NAME.fullmatch(name):
            names.append(renames.get(key) or renames.get(f"c{position + 1}", ""))
        else:
            names.append(renames.get(key, " ".join(name.split())))
    present = {column_key(name) for name in names}
    for old, new in source.rename.items():
        # A file that has the agreed name already needs no renaming.
        if column_key(new) not in present:
            raise TableError(
                f"{grid.label} has no column {old!r} to rename to {new!r}; correct rename (--rename)",
                public=f"its table has no column {new!r}",
            )
    return names


def _lacks(grid: CellGrid, name: str, setting: str) -> TableError:
    shown = ", ".join(repr(found) for found in grid.names[:30] if found) + ", ..." * (len(grid.names) > 30)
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
