"""How many clusters: the scores of each k, and why a job recommends one."""

import math

from skmeans_node.content.blocks import Note, Section, TableBlock, TableLine, explanation, footnote
from skmeans_node.content.charts import line_chart
from skmeans_node.content.numbers import in_words, listed, score, within_noise
from skmeans_node.spec.model import Model, Score

_STANDS_OUT = 2.0  # times the elbow that rows with no groups have at that k
_CHANCE_ROWS = 15  # in clusters of so few, chance alone doubles an elbow
_MOST_OTHERS = 5


def choice_section(model: Model) -> Section:
    ks, recommended, k_title = [each.k for each in model.scores], model.recommended_k, "number of clusters, k"
    if len(ks) < 2:
        return Section("choice", "", [])
    about = [f"Every k {_span(ks)} was scored. This page shows k = {model.k}."]
    if recommended == model.k:
        about.append(f"That is the recommended one, because it {_rule(model)}.")
    elif recommended:
        about.append(f"The job recommended k = {recommended}, which {_rule(model)}.")
    if recommended in (ks[0], ks[-1]):
        about.append("It is at an end of the range, so a k outside the range may do as well.")
    caption = "Inertia: the squared distances of the rows to their centres. It falls as k grows."
    charts = [line_chart({each.k: each.inertia for each in model.scores}, k_title, caption, model.k)]
    if elbows := {each.k: each.elbow for each in model.scores if each.elbow is not None}:
        caption = "Elbow: what the k-th cluster gains, over what one more would. Higher is better."
        charts.append(line_chart(elbows, k_title, caption, model.k))
    titles = ["inertia", "Calinski-Harabasz", "Davies-Bouldin", "silhouette", "elbow"]
    table = TableBlock(titles, [_line(model, each) for each in model.scores], corner="k")
    legend = footnote("For Davies-Bouldin, lower is better. A dash stands for a score that is not known.")
    remarks = Note(" ".join(_remarks(model)), "advice")
    return Section("choice", "How many clusters?", [explanation(*about), *charts, table, legend, remarks])


def _line(model: Model, each: Score) -> TableLine:
    scores = (each.calinski_harabasz, 1), (each.davies_bouldin, 2), (each.silhouette, 2), (each.elbow, 1)
    cells = [within_noise(each.inertia, model.inertia_noise), *(score(*pair) for pair in scores)]
    mark = "recommended" if each.k == model.recommended_k else "shown" if each.k == model.k else ""
    return TableLine(str(each.k), cells, "chosen" if each.k == model.k else "", mark)


def choice_for_a_paper(model: Model) -> str:
    if len(ks := [each.k for each in model.scores]) < 2:
        return f"The number of clusters was set to {model.k}."
    told = f"We compared every k {_span(ks)}, and report k = {model.k}"
    if model.recommended_k == model.k:
        told += f", which {_rule(model)}"
    elif model.recommended_k:
        told += f", although k = {model.recommended_k} {_rule(model)}"
    return f"{told}. No k stood out clearly." if _has_elbows(model) and not stands_out(model) else f"{told}."


def _span(ks: list[int]) -> str:
    if ks[-1] - ks[0] + 1 == len(ks):
        return f"from {ks[0]} to {ks[-1]}"
    return f"of {in_words(list(map(str, ks)), len(ks))}"


def _has_elbows(model: Model) -> bool:
    """A job with one k has none, and neither has one from before 0.3.0."""
    return any(each.elbow is not None for each in model.scores)


def stands_out(model: Model) -> list[int]:
    """The values of k at which one more cluster clearly stops paying."""
    if model.finds_no_clusters:
        return []
    return [each.k for each in model.scores if each.n_clusters == each.k and _is_sharp(each, model.n_rows)]


def _is_sharp(score: Score, n_rows: int) -> bool:
    if (elbow := score.elbow) is None:
        return False
    with_no_groups = math.log(score.k / (score.k - 1)) / math.log((score.k + 1) / score.k)
    return elbow >= _STANDS_OUT * with_no_groups * (1 + _CHANCE_ROWS * score.k / n_rows)


def _rule(model: Model) -> str:
    """What is true of the recommended k, to follow "which"."""
    if any(each.k == model.recommended_k and each.elbow is not None for each in model.scores):
        return "has the sharpest elbow, where one more cluster stops paying"
    return "has the best Calinski-Harabasz score" + (", as far as the noise lets one tell" if model.has_noise else "")


def _remarks(model: Model) -> list[str]:
    """How far to trust the recommendation."""
    if not _has_elbows(model):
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
