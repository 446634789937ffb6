"""How to read a file, for the commands that take files: what a steward would put in site.toml.

With several files, a value that starts with a site's name and a colon, such as `p2:`, is for that file alone.
"""

import re
from collections.abc import Sequence
from typing import Any

import click

from skmeans_node.cli.options import comma_list, together

_VALUES = {
    "id": ("A,B", "The column of ids, or several that name a row together. Never clustered on."),
    "keep": ("A,B", "Columns to copy into the site's own labels."),
    "separator": ("CHAR", "The character between cells, `tab`, or `spaces` for aligned columns."),
    "decimal": (".|,", "The decimal mark."),
    "encoding": ("NAME", "The text encoding, such as cp1252."),
    "sheet": ("NAME", "The sheet of a workbook."),
    "skip_rows": ("N", "Lines above the header."),
    "skip_under_header": ("N", "Rows between the header and the data, such as a survey's questions."),
    "skip_last_rows": ("N", "Rows below the data, such as totals."),
}
_PAIRS = {
    "categories": ("COLUMN=A,B", "A categorical column and all of its levels."),
    "missing": ("COLUMN=CODE", "Codes or ranges that mean missing: 999, '>120'. `*` is every column, `[]` no code."),
    "real": ("COLUMN=VALUE", "Values or ranges that look like such codes, but are real."),
    "level": ("COLUMN:LEVEL=CODE", "A level, and the codes that stand for it in the file: sex:female=F,0."),
    "units": ("COLUMN=UNIT", "A column's unit, which must be the same at all sites."),
    "multiply": ("COLUMN=FACTOR", "Convert a column to the agreed unit."),
    "rename": ("OLD=NEW", "Give a file's column its agreed name."),
}
_FLAGS = {
    "no_header": "The files have no header. The columns are then c1, c2, ...",
    "units_row": "The row under the header holds units.",
    "numeric_names": "The header holds numbers, such as years.",
    "keep_all_rows": "Rows that look like totals or remarks are data.",
    "repeated_ids": "Accept several rows with one id. Privacy then holds for each row, not each person.",
}
_QUOTED = r'"(?:[^"]|"")*"'
_PAIR = re.compile(rf"((?:{_QUOTED})?(?:\([^()]*\)|[^=])*+)=(.*)", re.DOTALL)  # a name may be "a=b", or sex (1=male)
_BOUND = re.compile(r"\s*([^=]+?)\s*=\s*([^:,=]+):([^:,=]+)(?:,|$)")


def _flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def reading_options(*, without: tuple[str, ...] = ()) -> Any:
    valued = {name: text for name, text in (_VALUES | _PAIRS).items() if name not in without}
    return together(
        *(click.option(_flag(name), multiple=True, metavar=form, help=text) for name, (form, text) in valued.items()),
        *(click.option(_flag(name), is_flag=True, help=text) for name, text in _FLAGS.items()),
    )


def take_settings(arguments: dict[str, Any], names: Sequence[str] = ("p1",)) -> list[dict[str, Any]]:
    """Remove the reading options from `arguments`, and return each named site's settings."""
    places = {f"p{at + 1}": at for at in range(len(names))} | {name: at for at, name in enumerate(names)}
    for_one_file = re.compile(rf"(p\d+|{'|'.join(map(re.escape, names))}):(.*)", re.DOTALL)
    shared = {name: True for name in _FLAGS if arguments.pop(name)}
    if shared.pop("no_header", False):
        shared["header"] = False
    settings: list[dict[str, Any]] = [dict(shared) for _ in names]
    for name in _VALUES | _PAIRS:
        # Those for all files go first, so that one for a single file overrides them.
        for text in sorted(arguments.pop(name, ()), key=lambda text: bool(for_one_file.fullmatch(text))):
            targets = settings
            if match := for_one_file.fullmatch(text):
                if match[1] not in places:
                    raise click.BadParameter(f"there is no site {match[1]}", param_hint=_flag(name))
                targets, text = [settings[places[match[1]]]], match[2]
            for target in targets:
                _set(target, name, text)
    return settings


def _set(settings: dict[str, Any], name: str, text: str) -> None:
    if name in _VALUES:
        settings[name] = comma_list(text) if name in ("id", "keep") else text
        return
    parts = _PAIR.fullmatch(text)
    column, value = (part.strip() for part in (parts.groups() if parts else ("", "")))
    if not (column and value) or (name == "level" and ":" not in column):
        raise click.BadParameter(f"write it as {_PAIRS[name][0]}", param_hint=_flag(name))
    listed = [] if value == "[]" else comma_list(value)
    pairs = settings.setdefault("categories" if name == "level" else name, {})
    if name == "level":
        column, _, level = (part.strip() for part in column.rpartition(":"))
        column = _unquoted(column)
        known = pairs.get(column, {})
        pairs[column] = (known if isinstance(known, dict) else {each: [] for each in known}) | {level: listed}
    elif name in ("missing", "real"):
        pairs.setdefault(_unquoted(column), []).extend(listed)
    else:
        pairs[_unquoted(column)] = listed if name == "categories" else value


def _unquoted(column: str) -> str:
    return column[1:-1].replace('""', '"') if re.fullmatch(_QUOTED, column) else column


def _parse_bounds(_context: click.Context, _option: click.Parameter, texts: tuple[str, ...]) -> dict[str, list[float]]:
    bounds: dict[str, list[float]] = {}
    for text in texts:
        try:
            if not text or _BOUND.sub("", text):
                raise ValueError
            bounds |= {name: [float(low), float(high)] for name, low, high in _BOUND.findall(text)}
        except ValueError:
            raise click.BadParameter("write it as COLUMN=LOW:HIGH, such as age=0:110") from None
    return bounds


bounds_option = click.option(
    "--bounds",
    multiple=True,
    metavar="COLUMN=LOW:HIGH",
    callback=_parse_bounds,
    help="A column's public range, for --privacy dp. `*` stands for every other column.",
)
