"""A profile in the words that the terminal and the report share: the "Table 1" of a paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from skmeans_node.report.figures import figure
from skmeans_node.report.intervals import FigureTable, p_value
from skmeans_node.report.profile import WITHHELD, Profile
from skmeans_node.spec.profile import Comparison, Figures


@dataclass(frozen=True)
class TableLine:
    title: str
    cells: list[str]  # for each cluster, and last for all rows
    is_aside: bool = False  # it qualifies the line above


@dataclass(frozen=True)
class ColumnLines:
    """The lines of one column."""

    column: str
    lines: list[TableLine]
    test: str


def by_column(profile: Profile, most: int) -> list[list[Figures]]:
    """The profile columns, and then those of the clustered ones that set the clusters apart most."""
    if profile.model.profile is None:
        return []
    columns = [list(own) for _, own in groupby(profile.model.profile.figures, key=lambda each: each.column)]
    weights: dict[str, float] = {}
    for trait in profile.traits:
        weights[trait.column] = max(trait.weight, weights.get(trait.column, 0.0))
    ranked = sorted(range(len(columns)), key=lambda at: -weights.get(columns[at][0].column, np.inf))
    return [columns[at] for at in sorted(ranked[:most], key=lambda at: (columns[at][0].is_clustered, at))]


def block_of(figures: Sequence[Figures], sizes: Sequence[int] | None) -> ColumnLines:
    first, (lows, highs) = figures[0], FigureTable(figures).intervals
    lines = []
    for each, low, high in zip(figures, lows.tolist(), highs.tolist(), strict=True):
        lines += (_share_lines if each.is_share else _number_lines)(each, low, high)
    if sizes is None or any(n not in (size, None) for n, size in zip(first.n, sizes, strict=False)):
        lines.append(
            TableLine("rows with a value", [WITHHELD if n is None else f"{n:,}" for n in first.n], is_aside=True)
        )
    return ColumnLines(first.column, lines, _test(first.comparison) if first.comparison else "")


def _share_lines(figures: Figures, low: list[float], high: list[float]) -> list[TableLine]:
    counts, intervals = [], []
    for at, (n, share) in enumerate(zip(figures.n, figures.mean, strict=True)):
        form = ".1%" if (share and 0 < min(share, 1 - share) < 0.05) or (n or 0) > 10_000 else ".0%"
        counts.append(WITHHELD if n is None or share is None else f"{round(n * share):,} ({share:{form}})")
        intervals.append("" if np.isnan(low[at]) else f"{low[at]:{form}}"[:-1] + f" to {high[at]:{form}}")
    return [TableLine(figures.level or "1", counts), TableLine("95% interval", intervals, is_aside=True)]


def _number_lines(figures: Figures, low: list[float], high: list[float]) -> list[TableLine]:
    spread = float(np.median([sd for sd in figures.sd or () if sd] or [abs(figures.mean[-1] or 0.0) / 10]))

    def cells(pattern: str, *lists: Sequence[float | None] | None) -> list[str]:
        by_cluster = zip(*(each or [None] * len(low) for each in lists), strict=True)
        texts = ([WITHHELD if x is None or x != x else figure(x, spread) for x in own] for own in by_cluster)
        return [WITHHELD if own[0] == WITHHELD else pattern.format(*own) for own in texts]

    return [
        TableLine("mean (SD)", cells("{} ({})", figures.mean, figures.sd)),
        TableLine("95% interval", cells("{} to {}", low, high), is_aside=True),
        TableLine("median [quartiles]", cells("{} [{}, {}]", figures.median, figures.q1, figures.q3)),
    ]


def _test(comparison: Comparison) -> str:
    p, effect = p_value(comparison), "η²" if len(comparison.degrees) == 2 else "Cramér's V"
    return f"{effect} = {comparison.effect:.2f}, p {'< 0.001' if p < 0.001 else f'= {p:.2g}'}"
