"""The Kaplan-Meier curves and the forest plot, laid out to stand alone in a paper."""

import math
import textwrap
from collections.abc import Callable, Sequence

from skmeans_node.analyses.outcomes.result import Curve, Effect, Regression, Survival, effects_of, outcomes_in
from skmeans_node.analyses.outcomes.wording import count_text, estimate_text, name_of, p_text, subject_of, title_of
from skmeans_node.content.blocks import Chart
from skmeans_node.content.charts import axis, cluster_color, tick_marks
from skmeans_node.content.drawing import GRID, INK, QUIET, Drawing
from skmeans_node.content.numbers import MOSTLY_NOISE, capitalised
from skmeans_node.content.view import ModelView
from skmeans_node.spec.model import Model

_WIDTH, _LINE, _LETTER = 760, 18, 7
_LEFT, _RIGHT, _TOP, _BOTTOM = 104, 730, 36, 330  # of the curves
_MOST_BANDS = 8
_MOST_TICKS, _TICK_STEPS = 7, (1, 2, 5, 10, 20, 50, 100)  # the latter in intervals
_DASHES = ("", "7 3", "2 3")  # so that the curves stay apart in grey too

_COUNTS, _PLOT_LEFT, _PLOT_RIGHT, _ESTIMATES, _P = 262, 284, 510, 690, 752  # the forest plot's columns
_LONGEST_TITLE = 104  # characters
_RATIOS = [digit * 10.0**power for power in range(-6, 7) for digit in (1, 2, 5)]


def survival_chart(view: ModelView) -> Chart | None:
    result = outcomes_in(view.model)
    if not (result and (survival := result.survival) and survival.times[1:]):
        return None
    curves = {number: survival.curves[at] for number, at in enumerate(result.clusters)}
    curves = {number: curve for number, curve in curves.items() if curve.survival[1:]}
    if not curves:
        return None
    times = survival.times[: max(len(curve.survival) for curve in curves.values())]
    places = _marked_places(times)
    drawing = Drawing(_WIDTH, _BOTTOM + 78 + _LINE * len(curves), _left_edge(view.model))
    x, y = axis(times, _LEFT, _RIGHT), axis([0.0, 1.0], _BOTTOM, _TOP)
    _draw_axes(drawing, survival, [times[at] for at in places], x, y)
    drawing.text(8 + drawing.left, _BOTTOM + 62, "Number at risk", is_bold=True)
    for line, (number, curve) in enumerate(curves.items()):
        color, dashes = cluster_color(number), _DASHES[number % len(_DASHES)]
        if len(curves) <= _MOST_BANDS:
            edges = _points(times, curve.high, x, y) + _points(times, curve.low, x, y)[::-1]
            drawing.area(edges, color)
        drawing.line(_points(times, curve.survival, x, y), color, width=2, dashes=dashes)
        row = _BOTTOM + 62 + _LINE * (line + 1)
        drawing.line([(8 + drawing.left, row - 4), (24 + drawing.left, row - 4)], color, width=2, dashes=dashes)
        drawing.text(28 + drawing.left, row, view.model.cluster_title(number, "Cluster"), size=11)
        for at in (at for at in places if at < len(curve.at_risk)):
            drawing.text(x(times[at]), row, f"{curve.at_risk[at]:,}", "middle", size=11)

    first = result.regressions[0]
    joint = next(each for each in effects_of(first, result.clusters) if each.cluster == "all")
    drawing.text(_LEFT, 20, f"Time to {subject_of(first)}", is_bold=True)
    if first.score_test and joint.p is not None:
        relation = "" if joint.p < 0.001 else "= "
        drawing.text(_RIGHT, 20, f"Log-rank test, stratified by site: p {relation}{p_text(joint.p)}", "end")
    return Chart("drawing", drawing, "Kaplan-Meier curves by cluster", _caption(view, list(curves.values())))


def _marked_places(times: Sequence[float]) -> list[int]:
    """Evenly spaced ones, since the numbers at risk are known only at these times."""
    step = times[-1] - times[-2]
    for gap in (step * count for count in _TICK_STEPS if times[-1] / (step * count) <= _MOST_TICKS):
        places = [at for at, time in enumerate(times) if math.isclose(time / gap, round(time / gap))]
        if places[1:]:
            return places
    return [0, len(times) - 1]


def _caption(view: ModelView, curves: Sequence[Curve]) -> str:
    bands = " with 95% bands" if len(curves) <= _MOST_BANDS else ""
    noise = ""
    if view.model.has_noise:
        noise = f" The curves and the numbers at risk carry noise{', which the bands allow for' if bands else ''}."
    return (
        f"Kaplan-Meier curves{bands}, drawn straight between the times of survival.csv. A curve ends where too few "
        f"rows remain to be sure of it.{noise} survival.svg holds this figure."
    )


def _points(
    times: Sequence[float], values: Sequence[float], x: Callable[[float], float], y: Callable[[float], float]
) -> list[tuple[float, float]]:
    return [(x(time), y(value)) for time, value in zip(times, values, strict=False)]


def _draw_axes(
    drawing: Drawing, survival: Survival, ticks: list[float], x: Callable[[float], float], y: Callable[[float], float]
) -> None:
    for share in (0, 0.25, 0.5, 0.75, 1):
        drawing.line([(_LEFT, y(share)), (_RIGHT, y(share))], GRID)
        drawing.text(_LEFT - 8, y(share) + 4, f"{share:.0%}", "end")
    drawing.line([(_LEFT, _TOP), (_LEFT, _BOTTOM), (_RIGHT, _BOTTOM)], INK)
    for tick in ticks:
        drawing.line([(x(tick), _BOTTOM), (x(tick), _BOTTOM + 5)], INK)
        drawing.text(x(tick), _BOTTOM + 19, f"{tick:,.10g}", "middle")
    title = f"{survival.time} ({survival.unit})" if survival.unit else survival.time
    drawing.text((_LEFT + _RIGHT) / 2, _BOTTOM + 39, title, "middle")
    drawing.text(44, (_TOP + _BOTTOM) / 2, "Free of the event", "middle", is_upright=True)


def forest_chart(view: ModelView) -> Chart | None:
    """A panel for each model. It leaves out the covariates, whose units would set the scale."""
    if (result := outcomes_in(view.model)) is None:
        return None
    panels = [
        (regression, effects_of(regression, result.clusters, for_people=True)) for regression in result.regressions
    ]
    panels = [(regression, [each for each in effects if each.cluster is not None]) for regression, effects in panels]
    panels = [panel for panel in panels if any(each.estimate is not None for each in panel[1])]
    drawing, top = Drawing(_WIDTH, 0, _left_edge(view.model)), 4.0
    for regression, effects in panels:
        subject = regression.outcome, regression.measure
        alike = [each for other, own in panels if (other.outcome, other.measure) == subject for each in own]
        ends = [end for each in alike for end in (each.low, each.high) if end is not None]
        top = _draw_panel(drawing, top, view.model, regression, effects, ends)
    drawing.height = top
    caption = "Estimates with their 95% intervals. forest.svg holds this figure."
    return Chart("drawing", drawing, "Forest plot of the outcomes by cluster", caption) if panels else None


def _draw_panel(
    drawing: Drawing, top: float, model: Model, regression: Regression, effects: list[Effect], ends: list[float]
) -> float:
    """It returns its lower edge. An outcome's panels share their `ends`, and so their scale."""
    is_ratio = regression.measure != "difference"
    no_effect, scaled = (1.0, math.log) if is_ratio else (0.0, float)
    low, high = min(no_effect, *ends), max(no_effect, *ends)
    place = axis([scaled(low), scaled(high)], _PLOT_LEFT + 6, _PLOT_RIGHT - 6)

    def x(value: float) -> float:
        return place(scaled(value))

    for text in textwrap.wrap(title_of(regression), _LONGEST_TITLE):
        drawing.text(8 + drawing.left, top := top + _LINE, text, is_bold=True)
    top += _LINE
    drawing.text(_COUNTS, top, "Events / rows" if regression.event else "Rows", "end", color=QUIET)
    drawing.text(_ESTIMATES, top, f"{regression.measure.capitalize()} (95% interval)", "end", color=QUIET)
    drawing.text(_P, top, "p", "end", color=QUIET)
    bottom = top + _LINE * sum(each.cluster != "all" for each in effects) + 6
    drawing.line([(x(no_effect), top), (x(no_effect), bottom)], QUIET, dashes="3 3")
    drawing.line([(_PLOT_LEFT, bottom), (_PLOT_RIGHT, bottom)], INK)
    for tick, text in _ratio_ticks(low, high) if is_ratio else tick_marks(low, high):
        drawing.line([(x(tick), bottom), (x(tick), bottom + 4)], INK)
        drawing.text(x(tick), bottom + 16, text, "middle", size=11)
    for line, effect in enumerate(effects, 1):
        row = top + _LINE * line
        if effect.cluster == "all":
            row = bottom + 16
            remark = capitalised(effect.remark or "") if effect.p is not None else ""
            drawing.text(8 + drawing.left, row, remark, color=QUIET, size=11)
        else:
            noisy = f" ({MOSTLY_NOISE})" if effect.is_mostly_noise else ""
            drawing.text(8 + drawing.left, row, capitalised(name_of(effect, model)) + noisy)
            _draw_effect(drawing, row, regression, effect, x, no_effect)
        drawing.text(_P, row, p_text(effect.p), "end")
    return bottom + 28


def _draw_effect(
    drawing: Drawing, row: float, regression: Regression, effect: Effect, x: Callable[[float], float], no_effect: float
) -> None:
    assert effect.counted and isinstance(effect.cluster, int)
    counts, color = [effect.counted.events, effect.counted.n][not regression.event :], cluster_color(effect.cluster)
    drawing.text(_COUNTS, row, " / ".join(map(count_text, counts)), "end")
    drawing.text(_ESTIMATES, row, estimate_text(effect, regression.measure != "difference"), "end")
    if effect.estimate is not None and effect.low is not None and effect.high is not None:
        drawing.line([(x(effect.low), row - 4), (x(effect.high), row - 4)], color, width=1.6)
        drawing.square(x(effect.estimate), row - 4, color)
    elif effect.is_reference:
        drawing.square(x(no_effect), row - 4, color)


def _left_edge(model: Model) -> float:
    """The clusters' names need room beside the figure."""
    longest = max(len(name or "") for name in model.names or [""])
    return -_LETTER * max(0, longest - len("Cluster") + 1)


def _ratio_ticks(low: float, high: float) -> list[tuple[float, str]]:
    ticks = [tick for tick in _RATIOS if low <= tick <= high]
    if len(ticks) < 3:
        return sorted(
            {(1.0, "1"), *(mark for mark in tick_marks(low, high)[::2] if abs(mark[0] - 1) > (high - low) / 7)}
        )
    return [(tick, f"{tick:,.10g}") for tick in ticks if len(ticks) <= 7 or f"{tick:e}".startswith("1")]
