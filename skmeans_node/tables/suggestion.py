"""A dataset's block for site.toml, drafted from its file for the steward to check."""

import json
import re
from pathlib import Path

from skmeans_node.tables.column import Column
from skmeans_node.tables.distinct import first_repeat
from skmeans_node.tables.found_levels import FEW_LEVELS, find_levels
from skmeans_node.tables.load import load_table
from skmeans_node.tables.names import column_key, looks_like_id, toml_key
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.suspects import as_setting
from skmeans_node.tables.table import Table

_ROWS_PER_LEVEL = 3  # with fewer, the values are more likely names or dates


def suggest(source: TableSource) -> str:
    """`source` has the file's path, and whatever settings it takes to read it at all."""
    table = load_table(source, Path())
    found = find_levels(source, {column_key(column.name) for column in table.columns if column.reading == "text"})
    most = min(FEW_LEVELS, table.n_rows // _ROWS_PER_LEVEL)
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
