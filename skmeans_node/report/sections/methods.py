"""A paragraph for the methods section of a paper."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

import numpy as np

from skmeans_node.report.choice import choice_rule, has_elbows, stands_out
from skmeans_node.report.figures import counted, in_words, listed
from skmeans_node.report.intervals import N_SIMULATED, FigureTable
from skmeans_node.report.page import Context, Page
from skmeans_node.report.preparing import categories, transforms, weights
from skmeans_node.report.profile import ending, gap_treatment, whence
from skmeans_node.spec.model import Model
from skmeans_node.spec.profile import Comparison, Figures

_MOST_NAMES = 40
_SCALINGS = {
    "balanced": "scaled by their pooled standard deviation",
    "standard": "scaled by their pooled standard deviation",
    "robust": "scaled by their pooled interquartile range",
    "none": "used in their own units",
}


def context(page: Page) -> Context:
    model, validity = page.model, page.model.validity
    names, figures = [column.name for column in model.inputs], model.profile.figures if model.profile else []
    tests = {each.column: each.comparison for each in figures if each.comparison}
    partly_tested = dict.fromkeys(each.column for each in figures if each.comparison and each.remark)
    checks = {
        "the silhouette with squared Euclidean distances": validity and validity.silhouette,
        "Cramér's V between clusters and sites": validity and validity.site_association,
    }
    return {
        "rows": ("" if page.account.counts_rows_exactly else "about ") + counted(model.n_rows, "record"),
        "whence": "held " * (not page.account.n_contributors) + whence(page.profile),
        "version": model.release,
        "columns": f"{counted(len(names), 'variable')} ({listed(names, _MOST_NAMES)})",
        "scaling": "" if all(column.levels for column in model.inputs) else _SCALINGS[model.scaled_as],
        "categories": _categories(model),
        "where": model.where,
        "transforms": transforms(model),
        "weights": weights(model),
        "gap_treatment": gap_treatment(model) if any(model.imputed) else "",
        "procedure": page.account.procedure,
        "k": model.k,
        "ks": [each.k for each in model.scores],
        "recommended": model.recommended_k,
        "rule": choice_rule(model),
        "no_k_stands_out": has_elbows(model) and not stands_out(model),
        "ending": ending(page.profile),
        "validity": validity,
        "checks": in_words([name for name, found in checks.items() if found is not None]),
        "summaries": in_words(_summaries(figures)),
        "intervals": in_words(_intervals(figures)),
        "has_noise": model.has_noise,
        "tests": {test: in_words(columns) for test, columns in _by_test(tests).items()},
        "partly_tested": in_words(list(partly_tested)),
    }


def _categories(model: Model) -> str:
    has_levels, balanced = any(column.levels for column in model.inputs), model.scaled_as == "balanced"
    coding = "Each categorical variable was coded as indicators"
    if balanced and 0 < len(categories(model)) < len(model.inputs):
        weighted = "two-valued or categorical variable had a third of the weight of a continuous one."
        return f"{coding}, and each {weighted}" if has_levels else f"Each {weighted}"
    return f"{coding}, which together had the variance of an average variable." if has_levels else ""


def _summaries(figures: Sequence[Figures]) -> list[str]:
    """Those that the profile has at least one of."""
    numbers = [each for each in figures if not each.is_share]
    lists: dict[str, list[list[float | None] | None]] = {
        "means": [each.mean for each in numbers],
        "standard deviations": [each.sd for each in numbers],
        "quartiles": [each.median for each in numbers],
        "shares": [each.mean for each in figures if each.is_share],
    }
    return [name for name, own in lists.items() if any(x is not None for each in own for x in (each or ())[:-1])]


def _intervals(figures: Sequence[Figures]) -> list[str]:
    if not figures:
        return []
    has_one = [not np.isnan(lows).all() for lows in FigureTable(figures).intervals[0]]
    kinds = {each.is_share for each, has in zip(figures, has_one, strict=True) if has}
    return ["Wilson's for shares" if is_share else "Student's t for means" for is_share in sorted(kinds)]


def _by_test(tests: Mapping[str, Comparison]) -> dict[str, list[str]]:
    columns = defaultdict(list)
    for column, comparison in tests.items():
        if len(comparison.degrees) == 2:
            test, effect = "one-way analysis of variance", "η²"
            test += ", taking the larger of Fisher's and Welch's p-values" if comparison.welch else ""
        else:
            test, effect = "Pearson's χ² test", "Cramér's V"
            test += (
                f", with a p-value from {N_SIMULATED:,} random tables of the same margins" if comparison.margins else ""
            )
        columns[test if comparison.effect is None else f"{test}, and give {effect} as the effect size"].append(column)
    return columns
