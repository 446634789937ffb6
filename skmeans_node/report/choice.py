"""Why a job recommends its k, in words for the terminal and the report."""

import math

from skmeans_node.report.figures import listed
from skmeans_node.report.validity import finds_no_clusters
from skmeans_node.spec.model import Model, Score

_STANDS_OUT = 2.0  # times the elbow that rows with no groups have at that k
_CHANCE_ROWS = 15  # in clusters of so few, chance alone doubles an elbow
_MOST_OTHERS = 5


def has_elbows(model: Model) -> bool:
    """A job with one k has none, and neither has one from before 0.3.0."""
    return any(each.elbow is not None for each in model.scores)


def stands_out(model: Model) -> list[int]:
    """The values of k at which one more cluster clearly stops paying."""
    if finds_no_clusters(model):
        return []
    return [each.k for each in model.scores if each.n_clusters == each.k and _is_sharp(each, model.n_rows)]


def _is_sharp(score: Score, n_rows: int) -> bool:
    if (elbow := score.elbow) is None:
        return False
    with_no_groups = math.log(score.k / (score.k - 1)) / math.log((score.k + 1) / score.k)
    return elbow >= _STANDS_OUT * with_no_groups * (1 + _CHANCE_ROWS * score.k / n_rows)


def choice_rule(model: Model) -> str:
    """What is true of the recommended k, to follow "which"."""
    if any(each.k == model.recommended_k and each.elbow is not None for each in model.scores):
        return "has the sharpest elbow, where one more cluster stops paying"
    return "has the best Calinski-Harabasz score" + (", as far as the noise lets one tell" if model.has_noise else "")


def choice_remarks(model: Model) -> list[str]:
    """How far to trust the recommendation."""
    if not has_elbows(model):
        return []
    remarks, sharp = [], stands_out(model)
    others = listed([str(k) for k in sharp if k != model.recommended_k], _MOST_OTHERS)
    if not sharp:
        remarks.append(
            f"No k stands out, so k = {model.recommended_k} is only a suggestion; choose one that suits you."
        )
    elif others:
        remarks.append(f"There is {'also ' if model.recommended_k in sharp else ''}a clear elbow at k = {others}.")
    if unknown := [str(each.k) for each in model.scores if each.elbow is None and each.k > 1]:
        remarks.append(f"The elbow at k = {' and '.join(unknown)} is not known; a wider range would show it.")
    return remarks
