"""Printing, and blocks on a terminal. Other people's text is never read as markup, nor broken across lines."""

import sys
from collections.abc import Iterable

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from skmeans_node.content.blocks import (
    AnyBlock,
    Chart,
    Facts,
    Headline,
    LineGroup,
    Note,
    Section,
    TableBlock,
    TableCell,
    TableLine,
)

_UNLIMITED_WIDTH, _WIDEST_TABLE = 1_000, 160
_WRAPPED_WIDTH = 24
_COLOURED = 0.5  # standard deviations from the overall mean
_STYLES = {"heading": "bold", "note": "yellow", "advice": "yellow", "doubt": "bold yellow"}


def console(*, stderr: bool = False) -> Console:
    """In a pipe there is no width to fit, and cutting a table would lose digits."""
    is_terminal = (sys.stderr if stderr else sys.stdout).isatty()
    width = None if is_terminal else _UNLIMITED_WIDTH
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False, soft_wrap=True, width=width)


def table(*titles: str, numbers_from: int | None = None) -> Table:
    made = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for at, title in enumerate(titles):
        is_number = numbers_from is not None and at >= numbers_from
        made.add_column(title, justify="right" if is_number else "left", overflow="fold", no_wrap=is_number)
    return made


def show(out: Console, made: Table) -> None:
    if out.is_terminal:
        out.print(made, soft_wrap=False)
    else:
        # One long remark would pad every line, and stretch the rule, to its own length.
        lines = ["".join(piece.text for piece in line).rstrip() for line in out.render_lines(made, pad=False)]
        if made.show_header and made.columns and not made.columns[-1].header:
            lines = [line[: len(lines[0])] if set(line) <= {"─", "-", "+"} else line for line in lines]
        out.print("\n".join(lines))
    out.print()


def print_sections(out: Console, sections: Iterable[Section]) -> None:
    """Titles, charts and details are left to the report."""
    placed = [(_place(block), at, block) for at, section in enumerate(sections) for block in section.blocks]
    open_section = None  # the one whose text was printed last, with no blank line after it
    for place, at, block in sorted(placed, key=lambda each: each[0]):
        if block is None or isinstance(block, Chart) or (isinstance(block, Note) and block.is_detail):
            continue
        is_text = isinstance(block, Note | Facts)
        if (
            place < 0
            or isinstance(block, Headline)
            or (open_section is not None and (open_section != at or not is_text))
        ):
            out.print()
        open_section = at if is_text else None
        match block:
            case Headline():
                out.print(
                    *filter(None, (block.title, f"{block.headline} ({block.setting})")), "", sep="\n", style="bold"
                )
            case Note():
                opening = "Note: " if block.tone == "note" else ""
                out.print(f"{opening}{block.text} {block.code}".rstrip(), style=_STYLES.get(block.tone))
            case Facts():
                out.print(*(f"{subject}: {text}" for subject, text in block.pairs), sep="\n")
            case TableBlock():
                _print_table(out, block)
    if open_section is not None:
        out.print()


def _place(block: AnyBlock | None) -> int:
    """Doubts come first, and notes and what to type come last, since that is where they are seen."""
    if not isinstance(block, Note):
        return 0
    return -1 if block.tone == "doubt" else int(block.tone == "note" or bool(block.code))


def _print_table(out: Console, block: TableBlock) -> None:
    has_marks = any(line.mark for group in block.groups for line in group.lines)
    are_titles_short = all(len(_title(group, line)) <= _WRAPPED_WIDTH for group in block.groups for line in group.lines)
    for part in block.cut_to(min(out.width, _WIDEST_TABLE), _width):
        made = table(*([""] if has_marks else []), part.corner, *part.titles, numbers_from=1)
        made.columns[0].no_wrap = has_marks or are_titles_short
        if part.ends_in_text:
            made.columns[-1].justify, made.columns[-1].no_wrap = "left", False
        for group in part.groups:
            for line in group.lines:
                titles = [line.mark, _title(group, line)] if has_marks else [_title(group, line)]
                made.add_row(*titles, *map(_coloured, line.each_cell()), style="yellow" if line.role == "doubt" else "")
        show(out, made)
    said = {group.title: "; ".join(filter(None, [group.finding, *group.remarks])) for group in block.groups}
    if findings := [f"{title} by cluster: {text}" for title, text in said.items() if text]:
        out.print(*findings, sep="\n", end="\n\n")


def _width(block: TableBlock) -> int:
    """Long titles of lines, and a text at their ends, are wrapped."""
    lines = [(_title(group, line), line) for group in block.groups for line in group.lines]
    texts = [
        [block.corner, *block.titles],
        *([title, *(cell.text for cell in line.each_cell())] for title, line in lines),
    ]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for at in (0, -1) if block.ends_in_text else (0,):
        widths[at] = min(widths[at], _WRAPPED_WIDTH)
    marks = max(len(line.mark) for _, line in lines)
    return sum(widths) + 3 * len(widths) + (marks and marks + 3)


def _title(group: LineGroup, line: TableLine) -> str:
    if line.role == "aside":
        return f"  {line.title}"
    return f"{group.title}: {line.title}" if group.title and not line.is_whole_title else line.title


def _coloured(cell: TableCell) -> Text:
    heat = cell.heat or 0.0
    return Text(cell.text, "" if abs(heat) < _COLOURED else "dark_orange" if heat > 0 else "dodger_blue1")
