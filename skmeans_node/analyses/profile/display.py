"""A profile as the "Table 1" of a paper, and as a chart of each column."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby

import numpy as np

from skmeans_node.analyses.profile.comparison import FigureTable, p_value
from skmeans_node.content.blocks import Chart, LineGroup, Section, TableBlock, TableLine, explanation, footnote
from skmeans_node.content.charts import strips_of
from skmeans_node.content.numbers import MOSTLY_NOISE, WITHHELD, faint_share, figure, in_words
from skmeans_node.content.view import ModelView, value_name
from skmeans_node.spec.profile import Comparison, Figures

_LOUD, _LOUD_SHARE = 0.1, 0.02  # noise in a mean, in standard deviations, and in a share
_MEAN, _INTERVAL = "mean (SD)", "95% interval"
_MOST_CLUSTERS = 30
_MOST_COMPARED, _MOST_CELLS, _MOST_LEVELS = 40, 600, 30  # columns; clusters × columns; levels of one
_MOST_CHARTS, _MOST_STRIPS, _MOST_CHARTED_LEVELS = 24, 300, 8


def comparison(view: ModelView) -> Section:
    """In brief, it has only the columns that were not clustered on."""
    model, sizes = view.model, view.model.sizes
    assert model.profile
    clusters = view.shown_clusters[: _MOST_CLUSTERS if view.is_brief else None]
    columns = _by_column(view, min(_MOST_COMPARED, max(1, _MOST_CELLS // max(1, len(clusters)))))
    if view.is_brief:
        columns = [own for own in columns if not own[0].is_clustered]
    if not columns:
        return Section("comparison", "", [])
    shown = [[each.reordered(clusters) for each in own[:_MOST_LEVELS]] for own in columns]
    transformed = {column.name for column in model.inputs if column.transform}
    groups = [
        _lines_of(own, sizes and [sizes[at] for at in clusters], view.is_brief, own[0].column in transformed)
        for own in shown
    ]
    if sizes and not view.is_brief:
        groups.insert(
            0, LineGroup([TableLine("Rows", [f"{size:,}" for size in (sum(sizes), *(sizes[at] for at in clusters))])])
        )
    titles = ["all" if view.is_brief else "all rows", *map(model.cluster_title, clusters)]
    table = TableBlock(titles, groups, "not clustered on" if view.is_brief else "", "compared", n_leading=1)
    is_cut = sum(map(len, shown)) < len(model.profile.figures)
    about = explanation(
        "Each column by cluster, in the data's own units and before any transform.",
        ""
        if model.applied
        else "The figures are those of the rows as they were labelled, so they can differ from the centres above.",
        "profile.csv holds them too, and table1.html has this table for a manuscript.",
    )
    left_out = footnote(
        "Some columns or levels do not fit here; profile.csv has them all." if is_cut else "",
        f"Left out for too few rows: {in_words([model.cluster_title(at) for at in sorted(view.blank)])}."
        if view.blank
        else "",
    )
    has_dash = any(WITHHELD in str(cell) for group in groups for line in group.lines for cell in line.cells)
    noise = ", or is lost in the noise" if model.has_noise else ""
    dashes = footnote(f"A dash stands for a figure that rests on too few rows{noise}.", is_detail=False)
    legend = footnote(*_legend([own[0] for own in columns], model.has_noise, bool(model.applied)))
    return Section(
        "comparison", "The clusters compared", [about, table, left_out, legend, dashes if has_dash else None]
    )


def _legend(columns: Sequence[Figures], has_noise: bool, is_frozen: bool) -> Iterator[str]:
    moving = "" if is_frozen else ", and their boundaries move with the sample"
    yield f"A column that made the clusters gets no interval and no p-value: they were built to differ in it{moving}."
    if has_noise:
        yield "A ± is one standard deviation of the noise that the sites added."
        if not is_frozen:
            yield "It is about the rows as they were labelled. Without the noise, some might be in other clusters."
    if not all(each.is_clustered for each in columns):
        noise = ", and the noise" if has_noise else ""
        yield f"Any other column's interval covers the sampling error of a mean or share{noise}."
        if has_noise:
            yield f"“{MOSTLY_NOISE.capitalize()}” marks one that the noise decides more than the sample does."
    if any(each.comparison for each in columns):
        yield "η² and Cramér's V go from 0, where the clusters do not differ, to 1."
        yield (
            "The p-values are unadjusted: they allow for neither the site nor any other column, and are not "
            "corrected for multiple tests."
        )


def distributions(view: ModelView) -> Section:
    assert view.model.profile
    clusters = view.shown_clusters[:_MOST_CLUSTERS]
    columns = _by_column(view, min(_MOST_CHARTS, _MOST_STRIPS // max(1, len(clusters))))
    charts = [(_share_chart if own[0].is_share else _number_chart)(own, clusters) for own in columns]
    n_columns = len({each.column for each in view.model.profile.figures})
    is_cut = len(columns) < n_columns or len(clusters) < len(view.shown_clusters)
    about = explanation(
        "A numeric column has a histogram for each cluster, over a bar that spans its quartiles and marks its median. "
        "A category has each level's share.",
        "These are the columns and clusters that fit on the page." if is_cut else "",
    )
    legend = footnote(
        "Bins with few rows are merged, so that no single value shows. The outermost ones have no end, and are the "
        "dashed bars beside the axis. A bar is blank for a withheld share, and for all but the eight most common "
        "levels."
    )
    return Section("distributions", "Distributions by cluster", [about, *charts, legend] if any(charts) else [])


def _number_chart(figures: Sequence[Figures], clusters: list[int]) -> Chart | None:
    own, unknown = figures[0], [None] * len(figures[0].n)
    histograms, q1, median, q3 = own.histograms or unknown, own.q1 or unknown, own.median or unknown, own.q3 or unknown
    groups = [(histograms[at], (q1[at], median[at], q3[at])) for at in clusters]
    strips = strips_of(groups, 16 if own.histograms is None else 38 if len(clusters) <= 8 else 26, clusters)
    return Chart("strips", strips, own.column) if strips else None


def _share_chart(figures: Sequence[Figures], clusters: list[int]) -> Chart | None:
    """Of the most common levels. What is withheld, or left out, stays blank."""
    figures = _as_levels(figures)
    ranked = sorted(range(len(figures)), key=lambda at: -sum(filter(None, figures[at].mean[:-1])))
    levels = [figures[at] for at in sorted(ranked[:_MOST_CHARTED_LEVELS])]
    shares = {at: [level.mean[at] or 0.0 for level in levels] for at in clusters}
    if not any(map(any, shares.values())):
        return None
    bars = {at: list(zip(accumulate(own, initial=0.0), own, strict=False)) for at, own in shares.items()}
    return Chart("shares", bars, figures[0].column, keys=[level.level or "" for level in levels])


def _by_column(view: ModelView, most: int) -> list[list[Figures]]:
    """The profile columns, and then those of the clustered ones that set the clusters apart most."""
    assert view.model.profile
    columns = [list(own) for _, own in groupby(view.model.profile.figures, key=lambda each: each.column)]
    weights: dict[str, float] = {}
    for trait in view.traits:
        weights[trait.column] = max(trait.weight, weights.get(trait.column, 0.0))
    ranked = sorted(range(len(columns)), key=lambda at: -weights.get(columns[at][0].column, np.inf))
    return [columns[at] for at in sorted(ranked[:most], key=lambda at: (columns[at][0].is_clustered, at))]


def _lines_of(
    figures: Sequence[Figures], sizes: Sequence[int] | None, is_brief: bool, is_transformed: bool
) -> LineGroup:
    """In brief, an interval is shown only where the figure would mislead without it, for its noise."""
    figures = _as_levels(figures)
    first, table, lines = figures[0], FigureTable(figures), []
    for each, low, high, is_noisy in zip(figures, *table.intervals, table.is_mostly_noise, strict=True):
        for line in (_share_lines if each.is_share else _number_lines)(each, low.tolist(), high.tolist()):
            if line.title == _MEAN and is_transformed:  # its centres are another kind of average
                line = replace(line, title=f"arithmetic {_MEAN}")
            if line.title == _INTERVAL:
                marked = zip(line.cells, is_noisy, strict=True)
                line = replace(line, cells=[f"{cell}, {MOSTLY_NOISE}" if mark else cell for cell, mark in marked])
            if not (is_brief and line.role == "aside") or _is_loud(each) or is_noisy.any():
                lines.append(line)
    if not is_brief and (sizes is None or any(n not in (size, None) for n, size in zip(first.n, sizes, strict=False))):
        lines.append(TableLine("rows with a value", [WITHHELD if n is None else f"{n:,}" for n in first.n], "aside"))
    lines = [replace(line, cells=[line.cells[-1], *line.cells[:-1]]) for line in lines]  # all rows come first
    return LineGroup(lines, first.column, _test(first.comparison) if first.comparison else "", column_remarks(first))


def _is_loud(figures: Figures) -> bool:
    spreads = figures.sd or [None] * len(figures.noise)
    quiet = [_LOUD_SHARE if figures.is_share else _LOUD * (sd or 0.0) for sd in spreads]
    return any((noise or 0.0) > most for noise, most in zip(figures.noise, quiet, strict=True))


def column_remarks(figures: Figures) -> list[str]:
    """Why a column lacks its figures, its test or its effect size."""
    remarks = [figures.remark] if figures.remark else []
    if figures.comparison and figures.comparison.effect is None:
        remarks.append("its effect size is lost in the noise")
    return remarks


def _as_levels(figures: Sequence[Figures]) -> list[Figures]:
    """A two-valued column as two levels, which are named after its values."""
    if not (own := figures[0]).is_flag:
        return list(figures)
    low, high = own.ends
    noise = [None if each is None else each / (high - low) for each in own.noise]
    common = {"noise": noise, "values": None, "sd": None}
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
    counts, intervals = [], []
    for at, (n, share, noise) in enumerate(zip(figures.n, figures.mean, figures.noise, strict=True)):
        form = ".1%" if (share and 0 < min(share, 1 - share) < 0.05) or (n or 0) > 10_000 else ".0%"
        if n is None or share is None:
            counts.append(WITHHELD)
        else:
            in_rows = f" ± {max(1, round(n * noise)):,}" if noise else ""
            counts.append(faint_share(share, noise) or f"{round(n * share):,}{in_rows} ({share:{form}})")
        intervals.append("" if np.isnan(low[at]) else f"{low[at]:{form}}"[:-1] + f" to {high[at]:{form}}")
    asides = [TableLine(_INTERVAL, intervals, "aside")] if any(intervals) else []
    return [TableLine(figures.level or "", counts, is_whole_title=figures.is_flag), *asides]


def _number_lines(figures: Figures, low: list[float], high: list[float]) -> list[TableLine]:
    otherwise = max(abs(figures.mean[-1] or 0.0) / 10, figures.noise[-1] or 0.0)
    spread = float(np.median([sd for sd in figures.sd or () if sd] or [otherwise]))

    def cells(pattern: str, *lists: Sequence[float | None] | None, spread: float = spread) -> list[str]:
        by_cluster = zip(*(each or [None] * len(low) for each in lists), strict=True)
        texts = ([WITHHELD if x is None or x != x else figure(x, spread) for x in own] for own in by_cluster)
        return [WITHHELD if own[0] == WITHHELD else pattern.format(*own) for own in texts]

    noises = [f"± {figure(noise, min(spread, 10 * noise))}" if noise else "" for noise in figures.noise]
    asides = [TableLine("noise", noises, "aside")] if any(noises) else []
    if not figures.is_clustered:
        widths = [10 * width for width in np.subtract(high, low).tolist() if width > 0]  # so that the ends differ
        asides.append(TableLine(_INTERVAL, cells("{} to {}", low, high, spread=min([spread, *widths])), "aside"))
    means, (floor, ceiling) = cells("{} ({})", figures.mean, figures.sd), figures.limits or (None, None)
    for at, mean in enumerate(figures.mean):
        if figures.noise[at] and mean in {floor, ceiling} - {None} and not np.isnan(low[at]):  # noise carried it there
            means[at] = f"under {figure(high[at], spread)}" if mean == floor else f"over {figure(low[at], spread)}"
    return [
        TableLine(_MEAN, means),
        *asides,
        TableLine("median [quartiles]", cells("{} [{}, {}]", figures.median, figures.q1, figures.q3)),
    ]


def _test(comparison: Comparison) -> str:
    p, effect = p_value(comparison), "η²" if len(comparison.degrees) == 2 else "Cramér's V"
    p_text = "unadjusted p < 0.001" if p < 0.001 else f"unadjusted p = {p:.2g}"
    if comparison.effect is None:
        return p_text
    return f"{effect} {'< 0.01' if comparison.effect < 0.005 else f'= {comparison.effect:.2f}'}, {p_text}"
