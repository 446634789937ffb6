"""A description, or a model's profile columns, on the terminal."""

from rich.console import Console

from skmeans_node.cli import terminal
from skmeans_node.report.comparison import TableLine, block_of, by_column
from skmeans_node.report.described import TITLES, described_headline, level_lines, number_lines, setting
from skmeans_node.report.profile import WITHHELD, Profile
from skmeans_node.spec.description import Description

_MOST_COLUMNS = 60
_MOST_LEVELS = 12
_MOST_CLUSTERS = 30
_WIDEST = 160


def print_description(console: Console, description: Description) -> None:
    heading = filter(None, (description.title, f"{described_headline(description)} ({setting(description)})"))
    console.print("", *heading, "", sep="\n", style="bold")
    numbers, levels = number_lines(description), level_lines(description, _MOST_LEVELS)
    tables = terminal.table("", *TITLES, numbers_from=1), terminal.table("", *TITLES[:2], "levels")
    for table, lines in zip(tables, (numbers, levels), strict=True):
        for name, cells in list(lines.items())[:_MOST_COLUMNS]:
            table.add_row(name, *cells)
        if lines:
            terminal.show(console, table)
    if max(len(numbers), len(levels)) > _MOST_COLUMNS:
        console.print("describe.json has the other columns.")
    if description.where:
        console.print(f"Rows: those with {description.where}")
    for name, reason in description.left_out.items():
        console.print(f"Left out: {name} ({reason})")
    for hint in description.hints[:_MOST_COLUMNS]:
        console.print(f"{hint.finding}: {hint.option}", style="yellow")
    for note in description.notes:
        console.print(f"Note: {note}", style="yellow")


def print_profiled(console: Console, profile: Profile) -> None:
    """Nothing, if the job has no --profile."""
    columns = [own for own in by_column(profile, _MOST_COLUMNS) if not own[0].is_clustered]
    if not (blocks := [block_of(own, profile.model.sizes) for own in columns]):
        return
    lines = [
        (_title(block.column, line), line.cells)
        for block in blocks
        for line in block.lines
        if line.is_needed or not line.is_aside
    ]
    width = max(9, *(len(cell) for _, cells in lines for cell in cells)) + 3
    across = max(1, (min(console.width, _WIDEST) - max(len(title) for title, _ in lines)) // width - 1)
    n_shown = min(len(profile.model.centers), _MOST_CLUSTERS)
    for first in range(0, n_shown, across):
        clusters = range(first, min(first + across, n_shown))
        table = terminal.table("not clustered on", "all", *(f"cluster {at}" for at in clusters), numbers_from=1)
        for title, cells in lines:
            table.add_row(title, *(cells[at] for at in (-1, *clusters)))
        terminal.show(console, table)
    for block in blocks:
        if said := "; ".join(filter(None, [block.test, *block.remarks])):
            console.print(f"{block.column} by cluster: {said}")
    if any(WITHHELD in cell for _, cells in lines for cell in cells):
        noise = ", or is lost in the noise" if profile.model.has_noise else ""
        console.print(f"A dash stands for a figure that rests on too few rows{noise}.")
    console.print()


def _title(column: str, line: TableLine) -> str:
    return f"  {line.title}" if line.is_aside else line.title if line.names_column else f"{column}: {line.title}"
