"""Each column's distribution by cluster."""

from collections.abc import Sequence
from itertools import accumulate

from skmeans_node.report.comparison import as_levels, by_column
from skmeans_node.report.histograms import strips_of
from skmeans_node.report.page import Context, Page
from skmeans_node.spec.profile import Figures

_MOST_COLUMNS = 24
_MOST_STRIPS = 300
_MOST_CLUSTERS = 30
_MOST_LEVELS = 8


def context(page: Page) -> Context | None:
    n_clusters = len(page.model.centers)
    clusters = [at for at in range(n_clusters) if at not in page.profile.blank][:_MOST_CLUSTERS]
    columns = by_column(page.profile, min(_MOST_COLUMNS, _MOST_STRIPS // max(1, len(clusters))))
    charts = [(_shares if own[0].is_share else _numbers)(own, clusters) for own in columns]
    if not any(charts) or page.model.profile is None:
        return None
    n_columns = len({each.column for each in page.model.profile.figures})
    return {
        "clusters": clusters,
        "charts": [chart | {"column": own[0].column} for own, chart in zip(columns, charts, strict=True) if chart],
        "is_cut": len(columns) < n_columns or len(clusters) < n_clusters - len(page.profile.blank),
    }


def _numbers(figures: Sequence[Figures], clusters: list[int]) -> Context | None:
    own, unknown = figures[0], [None] * len(figures[0].n)
    histograms, q1, median, q3 = own.histograms or unknown, own.q1 or unknown, own.median or unknown, own.q3 or unknown
    groups = [(histograms[at], (q1[at], median[at], q3[at])) for at in clusters]
    strips = strips_of(groups, 16 if own.histograms is None else 38 if len(clusters) <= 8 else 26)
    return {"strips": strips} if strips else None


def _shares(figures: Sequence[Figures], clusters: list[int]) -> Context | None:
    """Of the most common levels. What is withheld, or left out, stays blank."""
    figures = as_levels(figures)
    ranked = sorted(range(len(figures)), key=lambda at: -sum(filter(None, figures[at].mean[:-1])))
    levels = [figures[at] for at in sorted(ranked[:_MOST_LEVELS])]
    shares = [[level.mean[at] or 0.0 for level in levels] for at in clusters]
    if not any(map(any, shares)):
        return None
    bars = [list(zip(accumulate(own, initial=0.0), own, strict=False)) for own in shares]
    return {"levels": [level.level for level in levels], "bars": bars}
