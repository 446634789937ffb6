"""A description of the pooled columns, as sections."""

from collections.abc import Iterator

from skmeans_node.content.blocks import (
    Chart,
    Facts,
    Note,
    Section,
    TableBlock,
    TableCell,
    TableLine,
    explanation,
    footnote,
)
from skmeans_node.content.charts import strips_of
from skmeans_node.content.numbers import WITHHELD, faint_share, figure
from skmeans_node.content.view import at_sites
from skmeans_node.spec.model import SMALLEST_SHOWN
from skmeans_node.spec.profile import Description, LevelSummary, NumberSummary
from skmeans_node.tables.names import with_noun

_LOUD, _LOUD_SHARE = 0.1, 0.02  # so much noise is shown beside a mean, in standard deviations, and a share
_MOST_IN_BRIEF = 60  # columns, and hints
_MOST_LEVELS, _MOST_LEVELS_IN_BRIEF = 40, 12
_MOST_CHARTS = 120
_MOST_CORRELATED = 24
_TITLES = ("values", "missing", "mean", "SD", "lower quartile", "median", "upper quartile")


def described_headline(description: Description) -> str:
    about = "About " if description.has_noise else ""
    columns = with_noun(len(description.columns), "column")
    sites = at_sites(len(description.sites), description.where, description.n_sites_with_rows)
    return f"{about}{with_noun(description.n_rows, 'row')} {sites}, with {columns}"


def described_setting(description: Description) -> str:
    budget = f", epsilon {description.epsilon:g} and delta {description.delta:g}" if description.epsilon else ""
    return f"privacy {description.privacy}{budget}"


def description_sections(description: Description, *, is_brief: bool) -> Iterator[Section]:
    most = _MOST_IN_BRIEF if is_brief else None
    hints = [Note(f"{hint.finding}:", "advice", code=hint.option) for hint in description.hints[:most]]
    none = explanation("The figures below show no column that is clearly skewed, and none that nearly repeats another.")
    yield Section("hints", "Before you cluster", hints or [none])

    numbers = [TableLine(*each) for each in number_lines(description).items()]
    levels = [
        TableLine(*each)
        for each in _level_lines(description, _MOST_LEVELS_IN_BRIEF if is_brief else _MOST_LEVELS).items()
    ]
    left_out = [("Left out", f"{name} ({reason})") for name, reason in description.left_out.items()]
    blocks = [
        TableBlock(_TITLES, numbers[:most], look="heat") if numbers else None,
        TableBlock([*_TITLES[:2], "levels"], levels[:most], ends_in_text=True) if levels else None,
        Note("describe.json has the other columns.") if most and max(len(numbers), len(levels)) > most else None,
        footnote(*_legend(description)),
        Facts([*([("Rows", f"those with {description.where}")] if description.where else []), *left_out]),
    ]
    yield Section("overview", "The columns", blocks)
    if not is_brief:
        yield _distributions(description)
        yield _correlations(description)


def _legend(description: Description) -> Iterator[str]:
    has_noise = description.has_noise
    yield f"All figures are of the pooled rows{', and include the noise that the sites added' if has_noise else ''}."
    if description.epsilon:
        yield "Values are cut to their declared bounds."
    elif has_noise:
        yield "An isolated extreme value counts as its column's fence."
    yield "No minimum or maximum was opened."
    noise = " or is lost in the noise, and a ± for one standard deviation of that noise" if has_noise else ""
    yield f"A dash stands for a figure that rests on fewer than {SMALLEST_SHOWN} rows{noise}."


def _distributions(description: Description) -> Section:
    numeric = [(name, each) for name, each in description.columns.items() if isinstance(each, NumberSummary)]
    charts = [
        Chart("strips", strips, name)
        for name, each in numeric[:_MOST_CHARTS]
        if each.histogram and (strips := strips_of([(each.histogram, (each.q1, each.median, each.q3))], 110))
    ]
    legend = footnote(
        "The bar under a histogram spans the quartiles and marks the median. Bins with few rows are merged, and the "
        "outermost ones have no end: they are the dashed bars beside the axis."
    )
    return Section("distributions", "Distributions", [*charts, legend] if charts else [])


def _correlations(description: Description) -> Section:
    names, matrix = description.correlations.columns, description.correlations.matrix
    strongest = [max(abs(r or 0) * (at != other) for other, r in enumerate(row)) for at, row in enumerate(matrix)]
    shown = sorted(sorted(range(len(names)), key=lambda at: -strongest[at])[:_MOST_CORRELATED])

    def cell(r: float | None) -> TableCell:
        return TableCell(WITHHELD if r is None else f"{r:z.2f}", heat=2 * (r or 0))

    lines = [TableLine(names[at], [cell(matrix[at][other]) for other in shown]) for at in shown]
    is_cut = len(shown) < len(names)
    legend = footnote(
        "Pearson's r, over the rows that have both values.",
        "Far values count as nearer than they are, so that no row shows." if description.has_noise else "",
        "These are the columns with the strongest correlations; describe.json has more." if is_cut else "",
    )
    table = TableBlock([line.title for line in lines], lines, look="matrix")
    return Section("correlations", "Correlations", [table, legend] if len(shown) > 1 else [])


def number_lines(description: Description) -> dict[str, list[str]]:
    """For each numeric column, the cells under _TITLES."""
    return {
        name: _presence(description, column) + _figures(column)
        for name, column in description.columns.items()
        if isinstance(column, NumberSummary)
    }


def _level_lines(description: Description, most: int) -> dict[str, list[str]]:
    """For each categorical column: its values, its missing share, and the shares of its most common levels."""
    lines = {}
    for name, column in description.columns.items():
        if isinstance(column, LevelSummary):
            common = set(sorted(column.levels, key=lambda level: -(column.levels[level] or 0))[:most])
            shares = [
                f"{level}: {percent(share, column.noise)}" for level, share in column.levels.items() if level in common
            ]
            noise = f" (each ± {column.noise:.1%})" if column.noise and column.noise > _LOUD_SHARE else ""
            more = ", ..." if len(column.levels) > most else ""
            lines[name] = [*_presence(description, column), ", ".join(shares) + more + noise]
    return lines


def percent(share: float | None, noise: float | None = None) -> str:
    if share is not None and (faint := faint_share(share, noise)):
        return faint
    return WITHHELD if share is None else "under 0.1%" if 0 < share < 0.001 else f"{share:.1%}" if share else "0%"


def _presence(description: Description, column: NumberSummary | LevelSummary) -> list[str]:
    noise, missing = description.missing_noise, percent(column.missing_share, description.missing_noise)
    if noise and noise >= 0.001 and missing[0].isdigit():
        missing += f" ± {noise:.1%}"
    return [WITHHELD if column.n is None else f"{column.n:,}", missing]


def _figures(column: NumberSummary) -> list[str]:
    spread, figures = column.sd or column.noise or 0.0, (column.mean, column.sd, column.q1, column.median, column.q3)
    cells = [WITHHELD if x is None else figure(x, spread) for x in figures]
    if column.noise and column.noise > _LOUD * (column.sd or 0.0):
        cells[0] += f" ± {figure(column.noise, min(spread, 10 * column.noise))}"
    return cells
