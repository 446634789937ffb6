"""Printing. Other people's text is never read as markup, and sentences are never broken across lines."""

import sys

from rich import box
from rich.console import Console
from rich.table import Table

_UNLIMITED_WIDTH = 1_000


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
