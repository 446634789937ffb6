"""The levels that text columns turn out to hold, for someone who may see the rows.

A node never learns levels from its rows, since levels go to other sites. `local` and `check --suggest` may.
"""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from skmeans_node.spec.errors import SkmeansError, TableError
from skmeans_node.tables.grid import CellGrid, text_of
from skmeans_node.tables.load import open_grid
from skmeans_node.tables.names import column_key, level_key, reading_option_text
from skmeans_node.tables.numeric import NumericReader
from skmeans_node.tables.selection import Offered, select
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.spelling import is_missing, trim

MAX_LEVELS = 50
FEW_LEVELS = 20
_ROWS_PER_LEVEL = 5  # with fewer on average, the values are more likely names or remarks


def with_found_levels(tables: Sequence[Mapping[str, Any]], names: Collection[str]) -> list[dict[str, Any]]:
    """Each table's settings, with `categories` for those of `names` that hold text and have none.

    A column that holds numbers in any table gets none: there the text is a fault. Nor does a table that cannot be
    read stop anything here, since its node says better what is wrong.
    """
    completed = [dict(settings) for settings in tables]
    keys = set(map(column_key, names))
    with suppress(TableError, ValueError):
        sources = [_source(settings) for settings in tables] if keys else []
        kinds = [_kinds(source, keys) for source in sources]
        seen = {key: {each[key] for each in kinds if key in each} for key in keys}
        texts = {key for key, kind in seen.items() if "text" in kind and not kind & {"numbers", "dates", "declared"}}
        found = [find_levels(source, texts) for source in sources] if texts else []
        for name in (name for name in names if column_key(name) in texts):
            key = column_key(name)
            levels = _distinct([level for each in found for level in each.get(key, [])])
            if len(levels) > MAX_LEVELS:
                raise SkmeansError(
                    f"the column '{name}' holds text with more than {MAX_LEVELS} different values, too many for a "
                    f"category; leave it out, or declare its levels ({reading_option_text('categories', name, 'A,B')})"
                )
            for settings in (settings for settings, own in zip(completed, kinds, strict=True) if key in own):
                settings["categories"] = {**(settings.get("categories") or {}), name: levels}
    return completed


def with_few_levels(tables: Sequence[Mapping[str, Any]]) -> list[dict[str, Any]]:
    """Each table's settings, with `categories` for the text columns that all of them have, and that have few levels."""
    with suppress(TableError, ValueError):
        sources = list(map(_source, tables))
        with open_grid(sources[0], Path()) as grid:
            names = {column_key(column.name): column.name for column in select(grid, sources[0]).offered}
        kinds = [_kinds(source, names) for source in sources]
        texts = [key for key in names if {each.get(key) for each in kinds} - {"empty"} == {"text"}]
        found = [_count_levels(source, texts) for source in sources] if texts else []
        few = {}
        for key in texts:
            counts = sum((each[key] for each in found), Counter[str]())
            if len(levels := _distinct(list(counts))) <= min(FEW_LEVELS, counts.total() / _ROWS_PER_LEVEL):
                few[names[key]] = levels
        return [{**settings, "categories": {**(settings.get("categories") or {}), **few}} for settings in tables]
    return list(map(dict, tables))


def find_levels(source: TableSource, keys: Collection[str]) -> dict[str, list[str]]:
    """By the column's key. Counting stops once there are more than MAX_LEVELS."""
    return {key: _distinct(list(counts)) for key, counts in _count_levels(source, keys).items()}


def _count_levels(source: TableSource, keys: Collection[str]) -> dict[str, Counter[str]]:
    with open_grid(source, Path()) as grid:
        columns = _columns(grid, source, keys)
        counts = {key: Counter[str]() for key in columns}
        for batch in grid.batches([column.position for column in columns.values()]):
            for key, column in list(columns.items()):
                codes = {level_key(str(code)) for code in column.missing}
                for each in text_of(batch.columns[column.position]).value_counts().to_pylist():
                    if not is_missing(cell := trim(each["values"])) and level_key(cell) not in codes:
                        counts[key][cell] += each["counts"]
                if len(_distinct(list(counts[key]))) > MAX_LEVELS:
                    del columns[key]
            if not columns:
                break
        return counts


def _source(settings: Mapping[str, Any]) -> TableSource:
    known = {name: value for name, value in settings.items() if name in TableSource.model_fields and value is not None}
    return TableSource.model_validate(known | ({"path": str(known["path"])} if "path" in known else {}))


def _columns(grid: CellGrid, source: TableSource, keys: Collection[str]) -> dict[str, Offered]:
    offered = select(grid, source).offered
    return {
        key: column for column in offered for key in map(column_key, (column.name, column.header or "")) if key in keys
    }


def _kinds(source: TableSource, keys: Collection[str]) -> dict[str, str]:
    """Judged by each column's first filled batch, so that a table of numbers is not read twice."""
    with open_grid(source, Path()) as grid:
        columns = _columns(grid, source, keys)
        kinds = {key: "declared" if column.levels.codes else "empty" for key, column in columns.items()}
        for batch in filter(len, grid.batches([column.position for column in columns.values()])):
            for key in [key for key, kind in kinds.items() if kind == "empty"]:
                reader = NumericReader(columns[key], source.decimal)
                reader.read(batch.columns[columns[key].position], batch.lines)
                kinds[key] = reader.kind
            if "empty" not in kinds.values():
                break
        return kinds


def _distinct(levels: Sequence[str]) -> list[str]:
    """In order, and each in the first of its spellings, so that the order of the rows does not matter."""
    return sorted({level_key(level): level for level in sorted(levels, reverse=True)}.values(), key=column_key)
