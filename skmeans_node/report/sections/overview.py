"""The whole report of `skmeans describe`."""

from skmeans_node.report.described import TITLES, described_headline, level_lines, number_lines, setting
from skmeans_node.report.figures import listed
from skmeans_node.report.histograms import strips_of
from skmeans_node.report.page import Context
from skmeans_node.spec.description import Description, NumberSummary
from skmeans_node.spec.model import SMALLEST_SHOWN

_MOST_CHARTS = 120
_MOST_CORRELATED = 24
_MOST_LEVELS = 40
_MOST_SITES = 40


def context(description: Description, sites: list[str]) -> Context:
    numeric = [(name, each) for name, each in description.columns.items() if isinstance(each, NumberSummary)]
    charts = {
        name: strips_of([(each.histogram, (each.q1, each.median, each.q3))], 110)
        for name, each in numeric[:_MOST_CHARTS]
        if each.histogram
    }
    names, matrix = description.correlations.columns, description.correlations.matrix
    strongest = [max(abs(r or 0) * (at != other) for other, r in enumerate(row)) for at, row in enumerate(matrix)]
    shown = sorted(sorted(range(len(names)), key=lambda at: -strongest[at])[:_MOST_CORRELATED])
    return {
        "description": description,
        "headline": described_headline(description),
        "facts": [f"Dataset {description.dataset}", listed(sites, _MOST_SITES), setting(description)],
        "titles": TITLES,
        "numbers": number_lines(description),
        "levels": level_lines(description, _MOST_LEVELS),
        "charts": {name: chart for name, chart in charts.items() if chart},
        "correlations": {names[at]: [matrix[at][other] for other in shown] for at in shown},
        "smallest_shown": SMALLEST_SHOWN,
    }
