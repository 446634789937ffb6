"""The one question about all of a table's undeclared codes for missing values, with the settings that answer it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.meanings import OLDEST
from skmeans_node.tables.names import reading_option_text, toml_key

TOO_OLD, NOT_BORN = f">{OLDEST}", "<0"
_MOST_NAMED = 20  # to other sites


class SuspectedCodes(TableError):
    """A table may hold undeclared codes for missing values."""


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
        if values:
            verbs = "is repeated and lies" if len(values) == 1 else "are repeated and lie"
            findings.append(
                f"{', '.join(values[:-1])}{' and ' * (len(values) > 1)}{values[-1]} {verbs} apart from the other values"
            )
        if TOO_OLD in self.codes:
            findings.append(f"it has ages over {OLDEST}")
        if NOT_BORN in self.codes:
            findings.append("it has ages below 0")
        return f"column {self.column!r}{f' at {self.site}' if self.site else ''}: {'; '.join(findings)}"

    def option(self, setting: str, codes: Iterable[str]) -> str:
        quoted = (f'"{code}"' if "," in code else code for code in codes)
        return reading_option_text(setting, self.column, ",".join(quoted) or "[]", self.site)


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
    names = ", ".join(map(repr, list(every)[:_MOST_NAMED])) + (", ..." if len(every) > _MOST_NAMED else "")
    held = f"column {names} may hold a code" if len(every) == 1 else f"columns {names} may each hold a code"
    return SuspectedCodes("\n".join(lines), public=f"its {held} for missing values that is not declared")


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
