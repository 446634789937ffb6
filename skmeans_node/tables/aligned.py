"""Columns aligned by runs of spaces, as R and instruments print them. They are read as if separated by tabs."""

import io
import re
from collections.abc import Sequence
from statistics import mode

from skmeans_node.tables.layout import Record
from skmeans_node.tables.spelling import is_number

_RUN = re.compile(r"[ \t]+")
_QUOTED_OR_RUN = re.compile(r'("[^"\n]*")|[ \t]+')


def tabbed(lines: str) -> str:
    text = _QUOTED_OR_RUN.sub(lambda match: match[1] or "\t", lines) if '"' in lines else _RUN.sub("\t", lines)
    return text.replace("\n\t", "\n").replace("\t\n", "\n").strip("\t")


class AlignedText(io.TextIOWrapper):
    """Every read ends with a whole line."""

    def read(self, size: int | None = -1, /) -> str:
        return tabbed(super().read(size) + super().readline())

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return tabbed(super().readline())


def from_header_on(sample: list[Record], lines: Sequence[str], *, skips_titles: bool) -> list[Record]:
    """A title can have more words than the table has columns, and R's header has one fewer."""
    filled = [line for line in lines if line.strip()]
    if filled and has_row_names(filled[0], filled[1:]):
        return [Record(sample[0].line, ["", *sample[0].cells]), *sample[1:]]
    widths = [len(record.cells) for record in sample]
    first = widths.index(mode(widths))
    return sample[first:] if skips_titles and not any(map(is_number, sample[first].cells)) else sample


def has_row_names(header: str, rows: Sequence[str]) -> bool:
    """R starts each row with a name that has no heading: `print` leaves room above it, and `write.table` quotes it."""
    indent, n_names = len(header) - len(header.lstrip()), tabbed(header).count("\t")
    if not rows or any(tabbed(row).count("\t") != n_names + 1 for row in rows):
        return False
    if header.startswith('"'):
        return all(row.startswith('"') for row in rows)
    return all(row.split()[0] in row[:indent].split(" ")[:-1] for row in rows)
