"""Settings drafted from a table's own rows, for someone who may see them: levels, and a block for site.toml.

A node never learns levels from its rows, since levels go to other sites. `local` and `check --suggest` may.
"""

import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from skmeans_node.spec.errors import SkmeansError, TableError
from skmeans_node.tables.cells.numeric import NumericReader
from skmeans_node.tables.cells.spelling import is_missing, trim
from skmeans_node.tables.column import Column, as_setting
from skmeans_node.tables.load import load_table, open_grid
from skmeans_node.tables.names import column_key, level_key, looks_like_id, reading_option_text, toml_key
from skmeans_node.tables.readers.grid import CellGrid, text_of
from skmeans_node.tables.selection import Offered, select
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.store.repeats import first_repeat
from skmeans_node.tables.table import Table

MAX_LEVELS = 50
FEW_LEVELS = 20
_ROWS_PER_LEVEL = 5  # with fewer on average, the values are more likely names or remarks
_ROWS_PER_SUGGESTED_LEVEL = 3  # with fewer, the values are more likely names or dates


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
        found = [_count_levels(source, texts) for source in sources] if texts else []
        for name in (name for name in names if column_key(name) in texts):
            key = column_key(name)
            levels = _distinct([level for each in found for level in each.get(key, ())])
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
            if len(levels := _distinct(counts)) <= min(FEW_LEVELS, counts.total() / _ROWS_PER_LEVEL):
                few[names[key]] = levels
        return [{**settings, "categories": {**(settings.get("categories") or {}), **few}} for settings in tables]
    return list(map(dict, tables))


def _count_levels(source: TableSource, keys: Collection[str]) -> dict[str, Counter[str]]:
    """The counts go by the column's key. Counting stops once there are more than MAX_LEVELS."""
    with open_grid(source, Path()) as grid:
        columns = _columns(grid, source, keys)
        counts = {key: Counter[str]() for key in columns}
        for batch in grid.batches([column.position for column in columns.values()]):
            for key, column in list(columns.items()):
                codes = {level_key(str(code)) for code in column.missing}
                for each in text_of(batch.columns[column.position]).value_counts().to_pylist():
                    if not is_missing(cell := trim(each["values"])) and level_key(cell) not in codes:
                        counts[key][cell] += each["counts"]
                if len(_distinct(counts[key])) > MAX_LEVELS:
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


def _distinct(levels: Iterable[str]) -> list[str]:
    """The levels sorted, each in the first of its spellings, so that the order of the rows does not matter."""
    return sorted({level_key(level): level for level in sorted(levels, reverse=True)}.values(), key=column_key)


def suggest(source: TableSource) -> str:
    """A dataset's block for site.toml. `source` has the file's path, and whatever it takes to read it at all."""
    table = load_table(source, Path())
    texts = {column_key(column.name) for column in table.columns if column.is_text and not column.no_quantity}
    found = {key: _distinct(counts) for key, counts in _count_levels(source, texts).items()}
    most = min(FEW_LEVELS, table.n_rows // _ROWS_PER_SUGGESTED_LEVEL)
    levels = {
        column.name: own for column in table.columns if 1 < len(own := found.get(column_key(column.name), [])) <= most
    }
    settings = source.model_dump(exclude_defaults=True)
    if source.id is None and (name := _likely_id(source, table, [c for c in table.columns if c.name not in levels])):
        settings["id"] = name
    candidates = [column for column in table.columns if column.name != settings.get("id")]
    reasons = {column.name: None if column.name in levels else _why_left_out(column) for column in candidates}
    used = [column for column in candidates if reasons[column.name] is None]
    codes = {
        column.name: list(map(as_setting, [*suspect.declared, *suspect.codes]))
        for column in used
        if (suspect := column.suspect(for_labels=False))
    }
    settings["columns"] = [column.name for column in used]
    declared = set(map(column_key, source.categories))
    levels |= {c.name: list(c.levels) for c in used if c.levels and column_key(c.name) not in declared}
    settings["categories"] = source.categories | levels
    settings["missing"] = source.missing | codes
    settings["units"] = {column.name: column.unit for column in used if column.unit}
    remarks = {
        "id": "names each row in this site's labels" if source.id is None else "",
        "categories": "other sites see these levels, and must declare the same",
        "missing": f"check {', '.join(codes)}: move a value that is real to `real`" if codes else "",
    }
    name = re.sub(r"[^a-z0-9]+", "-", Path(source.path or "").name.partition(".")[0].lower()).strip("-")[:32]
    lines = [f"[datasets.{name or 'table'}]"]
    for setting, value in settings.items():
        if value not in ({}, []):
            lines.append(f"{setting} = {_toml(value)}" + (f"  # {remarks[setting]}" if remarks.get(setting) else ""))
    comments = [f"Left out {name!r}: {reason}" for name, reason in reasons.items() if reason] + list(table.cautions)
    return "".join(f"{line}\n" for line in [*lines, *(f"# {' '.join(text.split())}" for text in comments)])


def _likely_id(source: TableSource, table: Table, columns: list[Column]) -> str | None:
    """One that is named like an id, even if it repeats, or else a first column of text that never does."""
    named = [column for column in columns if column.is_identifier or (column.is_text and looks_like_id(column.name))]
    if named or not (columns and columns[0].is_text and columns[0] is table.columns[0]):
        return named[0].name if named else None
    ids = load_table(source.model_copy(update={"id": columns[0].name, "repeated_ids": True}), Path()).ids()
    return columns[0].name if ids is not None and first_repeat(lambda: ids.chunks) is None else None


def _why_left_out(column: Column) -> str | None:
    if column.no_quantity:
        return f"it holds {column.no_quantity}"
    if column.is_text:
        return "it holds text, with one value or too many for a category"
    if column.is_row_number or column.is_identifier or column.may_identify:
        return "it numbers or names the rows"
    return None if column.problem is None else str(column.problem)


def _toml(value: object) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{toml_key(key)} = {_toml(each)}" for key, each in value.items()) + " }"
    return json.dumps(value, ensure_ascii=False)
