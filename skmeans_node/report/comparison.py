"""A profile in the words that the terminal and the report share: the "Table 1" of a paper."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby

import numpy as np

from skmeans_node.report.figures import faint_share, figure
from skmeans_node.report.intervals import FigureTable, p_value
from skmeans_node.report.profile import WITHHELD, Profile, value_name
from skmeans_node.spec.profile import Comparison, Figures

_LOUD, _LOUD_SHARE = 0.1, 0.02  # noise in a mean, in standard deviations, and in a share


@dataclass(frozen=True)
class TableLine:
    title: str
    cells: list[str]  # for each cluster, and last for all rows
    is_aside: bool = False  # it qualifies the line above
    names_column: bool = False  # its title does
    is_needed: bool = False  # an aside without which the line above would mislead, for its noise


@dataclass(frozen=True)
class ColumnLines:
    """The lines of one column."""

    column: str
    lines: list[TableLine]
    test: str
    remarks: list[str]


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
    figures = as_levels(figures)
    first, (lows, highs) = figures[0], FigureTable(figures).intervals
    lines = []
    for each, low, high in zip(figures, lows.tolist(), highs.tolist(), strict=True):
        lines += (_share_lines if each.is_share else _number_lines)(each, low, high)
    if sizes is None or any(n not in (size, None) for n, size in zip(first.n, sizes, strict=False)):
        lines.append(
            TableLine("rows with a value", [WITHHELD if n is None else f"{n:,}" for n in first.n], is_aside=True)
        )
    return ColumnLines(first.column, lines, _test(first.comparison) if first.comparison else "", column_remarks(first))


def column_remarks(figures: Figures) -> list[str]:
    """Why a column lacks its figures, its test or its effect size."""
    remarks = [figures.remark] if figures.remark else []
    if figures.comparison and figures.comparison.effect is None:
        remarks.append("its effect size is lost in the noise")
    return remarks


def as_levels(figures: Sequence[Figures]) -> list[Figures]:
    """A two-valued column as two levels, which are named after its values."""
    if not (own := figures[0]).is_flag:
        return list(figures)
    low, high = own.ends
    noise = [None if each is None else each / (high - low) for each in own.noise]
    common = {"noise": noise, "is_flag": False, "values": None, "sd": None}
    return [
        own.model_copy(
            update=common
            | {
                "level": f"{own.column} = {value_name(value)}",
                "mean": [None if mean is None else abs(mean - other) / (high - low) for mean in own.mean],
            }
        )
        for value, other in ((low, high), (high, low))
    ]


def _share_lines(figures: Figures, low: list[float], high: list[float]) -> list[TableLine]:
    counts, asides = [], []
    for at, (n, share, noise) in enumerate(zip(figures.n, figures.mean, figures.noise, strict=True)):
        form = ".1%" if (share and 0 < min(share, 1 - share) < 0.05) or (n or 0) > 10_000 else ".0%"
        if n is None or share is None:
            counts.append(WITHHELD)
        else:
            counts.append(faint_share(share, noise) or f"{round(n * share):,} ({share:{form}})")
        if figures.is_clustered:
            asides.append(f"± {figure(100 * noise, min(1.0, 1_000 * noise))}%" if noise else "")
        else:
            asides.append("" if np.isnan(low[at]) else f"{low[at]:{form}}"[:-1] + f" to {high[at]:{form}}")
    level = figures.level or ""
    lines = [TableLine(level, counts, names_column=level.startswith(f"{figures.column} = "))]
    if any(asides):
        is_loud = any((noise or 0.0) > _LOUD_SHARE for noise in figures.noise)
        title = "noise" if figures.is_clustered else "95% interval"
        lines.append(TableLine(title, asides, is_aside=True, is_needed=is_loud))
    return lines


def _number_lines(figures: Figures, low: list[float], high: list[float]) -> list[TableLine]:
    otherwise = max(abs(figures.mean[-1] or 0.0) / 10, figures.noise[-1] or 0.0)
    spread = float(np.median([sd for sd in figures.sd or () if sd] or [otherwise]))

    def cells(pattern: str, *lists: Sequence[float | None] | None) -> list[str]:
        by_cluster = zip(*(each or [None] * len(low) for each in lists), strict=True)
        texts = ([WITHHELD if x is None or x != x else figure(x, spread) for x in own] for own in by_cluster)
        return [WITHHELD if own[0] == WITHHELD else pattern.format(*own) for own in texts]

    pairs = zip(figures.noise, figures.sd or [None] * len(low), strict=True)
    is_loud = any((noise or 0.0) > _LOUD * (sd or 0.0) for noise, sd in pairs)
    asides = [TableLine("95% interval", cells("{} to {}", low, high), is_aside=True, is_needed=is_loud)]
    if figures.is_clustered:
        noises = ["" if noise is None else f"± {figure(noise, min(spread, 10 * noise))}" for noise in figures.noise]
        asides = [TableLine("noise", noises, is_aside=True)] if any(figures.noise) else []
    means, (floor, ceiling) = cells("{} ({})", figures.mean, figures.sd), figures.limits or (None, None)
    for at, mean in enumerate(figures.mean):
        if figures.noise[at] and mean in {floor, ceiling} - {None} and not np.isnan(low[at]):  # noise carried it there
            means[at] = f"under {figure(high[at], spread)}" if mean == floor else f"over {figure(low[at], spread)}"
    return [
        TableLine("mean (SD)", means),
        *asides,
        TableLine("median [quartiles]", cells("{} [{}, {}]", figures.median, figures.q1, figures.q3)),
    ]


def _test(comparison: Comparison) -> str:
    p, effect = p_value(comparison), "η²" if len(comparison.degrees) == 2 else "Cramér's V"
    p_text = "p < 0.001" if p < 0.001 else f"p = {p:.2g}"
    if comparison.effect is None:
        return p_text
    return f"{effect} {'< 0.01' if comparison.effect < 0.005 else f'= {comparison.effect:.2f}'}, {p_text}"
