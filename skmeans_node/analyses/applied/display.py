"""Two labellings side by side: their cross-table and its flow diagram. Also the sentences for a paper."""

from collections.abc import Iterator
from itertools import accumulate

from skmeans_node.content.blocks import AnyBlock, Chart, Facts, Section, TableBlock, TableLine, explanation, footnote
from skmeans_node.content.charts import cluster_color
from skmeans_node.content.drawing import INK, QUIET, Drawing, Points
from skmeans_node.content.drift import plus_minus
from skmeans_node.content.numbers import WITHHELD
from skmeans_node.content.view import ModelView
from skmeans_node.spec.applied import Agreement
from skmeans_node.spec.model import SMALLEST_SHOWN, Model, parsed_model

_OTHER = {"refit": "the fresh clustering", "against": "the second model"}
_WIDTH, _LEFT, _RIGHT, _TOP, _BAR = 760, 250, 510, 34, 10
_HEIGHT, _GAP = 300, 14  # of all rows together; between two clusters
_CURVE_POINTS = 24


def other_model(model: Model) -> Model:
    assert model.applied
    return parsed_model(model.applied.models[1])


def other_title(model: Model, cluster: int) -> str:
    assert model.applied and model.applied.agreement
    return other_model(model).cluster_title(cluster, "fresh" if _is_refit(model.applied.agreement) else "second")


def _is_refit(agreement: Agreement) -> bool:
    return agreement.compared_with == "refit"


def _shown(agreement: Agreement) -> list[list[int | None]]:
    return [[None if count and count < SMALLEST_SHOWN else count for count in line] for line in agreement.table]


def agreement_section(view: ModelView) -> Section:
    model, agreement = view.model, view.model.applied and view.model.applied.agreement
    if not agreement:
        return Section("agreement", "", [])
    index = "The adjusted Rand index is withheld, since the noise hides it."
    if agreement.ari is not None:
        index = plus_minus(f"The adjusted Rand index is {agreement.ari:z.2f}", agreement.ari_noise, ".2f")
        index += ", where 1 is the same clusters, and 0 is what chance gives."
    table = _shown(agreement)
    lines = [
        TableLine(model.cluster_title(at, "Cluster"), [WITHHELD if count is None else f"{count:,}" for count in line])
        for at, line in enumerate(table)
    ]
    titles = [other_title(model, at) for at in range(len(table[0]))]
    about = explanation(
        f"Each row was labelled by the model, and by {_OTHER[agreement.compared_with]}.",
        "That used the model's columns, transforms and k, with these rows' own scales, and its clusters are numbered "
        "after the model's."
        if _is_refit(agreement)
        else "",
    )
    legend = footnote(
        f"Each count has noise of about ±{agreement.table_noise:,.0f} rows." if agreement.table_noise else "",
        "A dash stands for too few rows to show." if any(None in line for line in table) else "",
        is_detail=False,
    )
    blocks: list[AnyBlock] = [
        about,
        Facts([(f"Agreement with {_OTHER[agreement.compared_with]}", index)]),
        TableBlock(titles, lines, n_leading=0),
        legend,
    ]
    title = "Do the clusters come back here?" if _is_refit(agreement) else "Do the two models agree?"
    return Section("agreement", title, [*blocks, None if view.is_brief else flow_chart(view)])


def flow_chart(view: ModelView) -> Chart | None:
    model, agreement = view.model, view.model.applied and view.model.applied.agreement
    table = [[count or 0 for count in line] for line in _shown(agreement)] if agreement else []
    if not (agreement and (n_rows := sum(map(sum, table)))):
        return None
    heights = [[count * _HEIGHT / n_rows for count in line] for line in table]
    left, right = list(map(sum, heights)), list(map(sum, zip(*heights, strict=True)))
    starts, ends = (list(accumulate((each + _GAP for each in side), initial=float(_TOP))) for side in (left, right))
    drawing = Drawing(_WIDTH, max(starts[-1], ends[-1]))
    drawing.text(_LEFT, 18, "The model", "end", is_bold=True)
    drawing.text(_RIGHT, 18, _OTHER[agreement.compared_with].capitalize(), is_bold=True)
    for at, (top, height) in enumerate(zip(starts, left, strict=False)):
        drawing.area(_band(_LEFT - _BAR, _LEFT, top, top, height), cluster_color(at), opacity=1)
        title = model.cluster_title(at, "Cluster")
        drawing.text(_LEFT - _BAR - 6, top + height / 2 + 4, title, "end", color=INK if height else QUIET)
    for at, (top, height) in enumerate(zip(ends, right, strict=False)):
        drawing.area(_band(_RIGHT, _RIGHT + _BAR, top, top, height), QUIET, opacity=1)
        drawing.text(_RIGHT + _BAR + 6, top + height / 2 + 4, other_title(model, at), color=INK if height else QUIET)
    for source, line in enumerate(heights):
        for target, height in enumerate(line):
            if height:
                drawing.area(_band(_LEFT, _RIGHT, starts[source], ends[target], height), cluster_color(source), 0.4)
                starts[source] += height
                ends[target] += height
    caption = "A band is as wide as its count in the table, and a dash there has none. flow.svg holds this figure."
    return Chart("drawing", drawing, "The flow of rows between the two labellings", caption)


def _band(left: float, right: float, start: float, end: float, height: float) -> Points:
    shares = [step / _CURVE_POINTS for step in range(_CURVE_POINTS + 1)] if start != end else [0.0, 1.0]
    edge = [
        (left + (right - left) * share, start + (end - start) * share * share * (3 - 2 * share)) for share in shares
    ]
    return [*edge, *((x, y + height) for x, y in reversed(edge))]


def methods_text(model: Model) -> Iterator[str]:
    assert model.applied
    yield "We compared each variable's mean, spread and missing share with those of the model's own records."
    if model.applied.stability_index is not None:
        yield "We compared the clusters' shares by the population stability index."
    if (agreement := model.applied.agreement) and agreement.ari is not None:
        other = "a new k-means clustering of these records" if _is_refit(agreement) else "a second model"
        yield f"Agreement with {other} was measured by the adjusted Rand index (Hubert and Arabie, 1985)."
