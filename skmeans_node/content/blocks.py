"""The blocks that a result is made of. `report/html.py` and `report/terminal.py` render the same ones."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal


@dataclass(frozen=True)
class Headline:
    title: str | None  # the analyst's own
    headline: str
    setting: str


@dataclass(frozen=True)
class Note:
    text: str
    tone: Literal["plain", "heading", "quiet", "note", "advice", "doubt", "private", "paper"] = "plain"
    is_detail: bool = False  # the terminal leaves it out
    code: str = ""  # what to type


@dataclass(frozen=True)
class Facts:
    pairs: Sequence[tuple[str, str]]


@dataclass(frozen=True)
class TableCell:
    """A plain text serves as a cell too."""

    text: str
    heat: float | None = None  # its distance from the overall mean, in standard deviations
    bar: float | None = None  # the length of a bar beside it, from 0 to 1
    cluster: int | None = None  # whose colour the bar has


@dataclass(frozen=True)
class TableLine:
    title: str
    cells: Sequence[str | TableCell] = ()
    role: Literal["", "chosen", "aside", "doubt"] = ""  # an aside qualifies the line above
    mark: str = ""  # a word that singles it out
    is_whole_title: bool = False  # it names its group too

    def each_cell(self) -> list[TableCell]:
        return [TableCell(cell) if isinstance(cell, str) else cell for cell in self.cells]


@dataclass(frozen=True)
class LineGroup:
    """Lines about one subject, or with no title simply some lines."""

    lines: Sequence[TableLine]
    title: str = ""
    finding: str = ""
    remarks: Sequence[str] = ()


@dataclass(frozen=True)
class TableBlock:
    titles: Sequence[str]  # of the cells
    rows: Sequence[TableLine | LineGroup]
    corner: str = ""  # the title of the lines' own titles
    look: Literal["", "heat", "compared", "matrix"] = ""
    ends_in_text: bool = False  # the last cell of a line is no number
    n_leading: int | None = None  # if it runs across the clusters: the cells that each of its parts repeats

    @property
    def groups(self) -> list[LineGroup]:
        return [LineGroup([row]) if isinstance(row, TableLine) else row for row in self.rows]

    @property
    def barred_places(self) -> set[int]:
        cells = (line.each_cell() for group in self.groups for line in group.lines)
        return {at for own in cells for at, cell in enumerate(own) if cell.bar is not None}

    def cut_to(self, room: float, width_of: Callable[["TableBlock"], float]) -> list["TableBlock"]:
        """The fewest parts, of about equal length, that each fit. So no figure is broken, or lost beyond an edge."""
        n_cells = max(1, len(self.titles) - (self.n_leading or 0))
        for across in sorted({math.ceil(n_cells / n_parts) for n_parts in range(1, n_cells + 1)}, reverse=True):
            if all(width_of(part) <= room for part in self._parts(across)):
                break
        return list(self._parts(across))

    def _parts(self, across: int) -> Iterator["TableBlock"]:
        """With at most so many cells each, beside the leading ones."""
        n_leading = self.n_leading or 0
        others = range(n_leading, len(self.titles))
        starts = range(0, len(others) or 1, across)
        return (self._only([*range(n_leading), *others[start : start + across]]) for start in starts)

    def _only(self, places: list[int]) -> "TableBlock":
        groups = [
            replace(group, lines=[replace(line, cells=[line.cells[at] for at in places]) for line in group.lines])
            for group in self.groups
        ]
        ends_in_text = self.ends_in_text and len(self.titles) - 1 in places
        return replace(self, titles=[self.titles[at] for at in places], rows=groups, ends_in_text=ends_in_text)


@dataclass(frozen=True)
class Chart:
    """The terminal leaves it out. `kind` names the macro of `report/templates/charts.html` that draws `shape`."""

    kind: Literal["line", "strips", "shares", "map", "scatter", "drawing"]
    shape: object
    label: str  # for a reader who cannot see it
    caption: str = ""
    keys: Sequence[str] = ()  # the levels that its colours stand for

    @property
    def is_wide(self) -> bool:
        return self.kind in ("map", "scatter", "drawing")


AnyBlock = Headline | Note | Facts | TableBlock | Chart


@dataclass(frozen=True)
class Section:
    id: str
    title: str
    blocks: Sequence[AnyBlock | None]  # None, and a note with no text, stand for nothing


def explanation(*sentences: str) -> Note:
    return Note(" ".join(filter(None, sentences)), is_detail=True)


def footnote(*sentences: str, is_detail: bool = True) -> Note:
    return Note(" ".join(filter(None, sentences)), "quiet", is_detail)
