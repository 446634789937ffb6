"""A paragraph for the methods section of a paper."""

from importlib.metadata import version

from skmeans_node.report.figures import counted, listed
from skmeans_node.report.page import Context, Page
from skmeans_node.report.preparing import transforms, weights
from skmeans_node.report.profile import gap_treatment, whence
from skmeans_node.spec.model import Model

_MOST_NAMES = 40


def context(page: Page) -> Context:
    model, profile = page.model, page.profile
    names = [column.name for column in model.inputs]
    return {
        "rows": ("" if page.account.counts_rows_exactly else "about ") + counted(profile.n_rows, "record"),
        "has_blank": bool(profile.blank),
        "whence": "held " * (not page.account.n_contributors) + whence(profile),
        "version": version("skmeans-node"),
        "columns": f"{counted(len(names), 'variable')} ({listed(names, _MOST_NAMES)})",
        "has_numbers": not all(column.levels for column in model.inputs),
        "has_levels": any(column.levels for column in model.inputs),
        "scaling": model.scaled_as,
        "where": model.where,
        "transforms": transforms(model),
        "weights": weights(model),
        "gap_treatment": gap_treatment(model) if any(model.imputed) else "",
        "procedure": page.account.procedure,
        "has_profile": model.profile is not None,
        "has_noise": page.account.has_noise,
        "numbers_tested": _tested(model, are_levels=False),
        "levels_tested": _tested(model, are_levels=True),
        "k": model.k,
        "ks": [each.k for each in model.scores],
        "recommended": model.recommended_k,
        "rule": page.account.choice_rule,
        "validity": model.validity,
        "converged": model.converged,
        "iterations": counted(model.n_iter, "iteration"),
    }


def _tested(model: Model, *, are_levels: bool) -> str:
    figures = model.profile.figures if model.profile else []
    names = [each.column for each in figures if each.comparison and (each.level is not None) == are_levels]
    return listed(list(dict.fromkeys(names)), _MOST_NAMES)
