"""The outcomes as tables and notes, and as sentences for a paper."""

from collections import defaultdict
from collections.abc import Iterator

from skmeans_node.analyses.outcomes.figures import forest_chart, survival_chart
from skmeans_node.analyses.outcomes.result import (
    Curve,
    OutcomeResult,
    Regression,
    Survival,
    effects_of,
    median_of,
)
from skmeans_node.analyses.outcomes.wording import (
    count_text,
    doubt_about_order,
    estimate_text,
    name_of,
    p_text,
    subject_of,
    title_of,
)
from skmeans_node.content.blocks import AnyBlock, Note, Section, TableBlock, TableLine, explanation, footnote
from skmeans_node.content.charts import tick_marks
from skmeans_node.content.numbers import MOSTLY_NOISE, WITHHELD, figure, in_words
from skmeans_node.content.view import ModelView
from skmeans_node.spec.model import SMALLEST_SHOWN, Model
from skmeans_node.tables.names import with_noun

TITLE = "Outcomes by cluster"
_OTHER_REFERENCE = "outcomes.csv compares with cluster 0, so it lacks these estimates."


def section(view: ModelView, result: OutcomeResult) -> Section:
    model, has_noise = view.model, view.model.has_noise
    blocks: list[AnyBlock | None] = [
        explanation(
            "Every model compares rows within their own site, so a difference between the sites cannot pass for one "
            "between the clusters. outcomes.csv holds these figures too."
        )
    ]
    if result.survival and result.survival.times:
        blocks += [None if view.is_brief else survival_chart(view), *_survival(model, result, result.survival)]
    for regression in result.regressions:
        blocks += _regression(model, regression, result)
    noise = "Rows and events each carry about 1.5 rows of noise, which the intervals and tests allow for."
    blocks += [
        None if view.is_brief else forest_chart(view),
        footnote(noise if has_noise else "", is_detail=False),
        footnote(
            "Intervals are 95% intervals, and the p-values are not corrected for multiple tests.",
            f"A dash stands for a count of fewer than {SMALLEST_SHOWN}, or a figure that is withheld.",
            f"“{MOSTLY_NOISE.capitalize()}” marks an interval that the noise decides more than the sample does."
            if has_noise
            else "",
            _clustered_covariates(model, result),
        ),
    ]
    return Section("outcomes", TITLE, blocks)


def _clustered_covariates(model: Model, result: OutcomeResult) -> str:
    names = {column.name for regression in result.regressions for column in regression.covariates}
    if not (both := [column.name for column in model.inputs if column.name in names]):
        return ""
    return f"The clusters were built on {in_words(both)} too, so an adjusted figure is what they add beyond that."


def _survival(model: Model, result: OutcomeResult, survival: Survival) -> list[AnyBlock]:
    """With the survival at the last round time at which most of the curves still have a tenth of their rows."""
    at_risk = (curve.at_risk for curve in survival.curves if curve.at_risk)
    lengths = sorted(max(2, sum(count >= own[0] / 10 for count in own)) for own in at_risk)
    reached = survival.times[: lengths[len(lengths) // 2 - 1] if lengths[1:] else None]
    marks = [tick for tick, _ in tick_marks(0.0, reached[-1]) if tick and tick in reached]
    at = reached.index(marks[-1]) if marks else len(reached) - 1
    curves = [(model.cluster_title(number), survival.curves[place]) for number, place in enumerate(result.clusters)]
    lines = [
        TableLine(name, [_median(survival, curve), _survival_at(curve, at)])
        for name, curve in [*curves, ("all clusters", survival.curves[-1])]
    ]
    unit = f" {survival.unit}" if survival.unit else ""
    titles = [f"median {survival.time}", f"survival at {reached[at]:,.10g}{unit}"]
    heading = f"{subject_of(result.regressions[0])}: Kaplan-Meier estimates over all sites, not adjusted"
    return [Note(heading, "heading"), TableBlock(titles, lines)]


def _median(survival: Survival, curve: Curve) -> str:
    if not curve.survival:
        return WITHHELD
    median, low, high = median_of(survival.times, curve)
    if median is None:
        return f"not reached by {survival.times[len(curve.survival) - 1]:,.10g}"
    ends = [figure(median, median / 3), *("not reached" if each is None else f"{each:,.10g}" for each in (low, high))]
    is_noisy = curve.is_mostly_noise[next(at for at, value in enumerate(curve.survival) if value <= 0.5)]
    return "{} ({} to {})".format(*ends) + (f", {MOSTLY_NOISE}" if is_noisy else "")


def _survival_at(curve: Curve, at: int) -> str:
    if at >= len(curve.survival):
        return "too few at risk"
    text = f"{curve.survival[at]:.1%} ({100 * curve.low[at]:.1f} to {curve.high[at]:.1%})"
    return f"{text}, {MOSTLY_NOISE}" if curve.is_mostly_noise[at] else text


def _regression(model: Model, regression: Regression, result: OutcomeResult) -> list[AnyBlock | None]:
    heading = Note(f"{title_of(regression)}. {_lost(regression, model.has_noise)}".strip(), "heading")
    if regression.withheld:
        return [heading, Note(f"This model is withheld: {regression.withheld}.", "advice")]
    lines, has_events = [], regression.event is not None
    effects = effects_of(regression, result.clusters, for_people=True)
    for effect in effects:
        counts = [effect.counted.n, effect.counted.events][: 1 + has_events] if effect.counted else []
        figures = [estimate_text(effect, regression.measure != "difference"), p_text(effect.p)]
        remarks = "; ".join(filter(None, [MOSTLY_NOISE if effect.is_mostly_noise else "", effect.remark]))
        lines.append(TableLine(name_of(effect, model), [*map(count_text, counts), *figures, remarks]))
    titles = [*["rows", "events"][: 1 + has_events], regression.measure, "p", ""]
    has_moved = any(effect.is_reference and effect.cluster for effect in effects)
    remarks_below = _capped(regression) if regression.model == "base" else "", _OTHER_REFERENCE if has_moved else ""
    doubt = doubt_about_order(regression)
    return [
        heading,
        TableBlock(titles, lines, ends_in_text=True),
        footnote(*remarks_below, is_detail=False),
        Note(doubt, "advice") if doubt else None,
    ]


def _capped(regression: Regression) -> str:
    if not regression.fences:
        return ""
    low, high = regression.fences
    limits = " or above ".join(figure(end, high - low) for end in (low, high))
    return (
        f"Any value of {regression.outcome} below {limits} counted as that limit, unless its site had turned the "
        "fences off, so its differences are between capped means."
    )


def _lost(regression: Regression, has_noise: bool) -> str:
    if regression.whole is None:
        return ""
    if regression.n_lost == 0:
        return "No row was lost to gaps."
    if regression.n_lost is None:
        return f"{'A few' if has_noise else f'Fewer than {SMALLEST_SHOWN}'} rows were lost to gaps."
    return f"{'About ' if has_noise else ''}{with_noun(regression.n_lost, 'row')} were lost to gaps."


def methods_text(model: Model, result: OutcomeResult) -> Iterator[str]:
    """Of the models that were fitted. It says so of any that was not."""
    fitted = [regression for regression in result.regressions if regression.terms[1:]]  # one cluster alone is no model
    by_outcome = {(each.measure, subject_of(each)): each for each in fitted}
    base: dict[str, list[str]] = defaultdict(list)
    for measure, subject in by_outcome:
        base[measure].append(subject)
    if (survival := result.survival) and survival.times:
        yield (
            f"We estimated survival by Kaplan-Meier curves, with the follow-up in {survival.time} and "
            f"{subject_of(result.regressions[0])} as the event. They come from counts in "
            f"{with_noun(len(survival.times) - 1, 'interval')} with the actuarial correction, and have Wilson bands on "
            "Greenwood's variance."
        )
    if base["hazard ratio"]:
        tested = "the log-rank test and " if fitted[0].score_test else ""
        yield f"We used {tested}Cox regression with Efron's rule for ties, stratified by site."
    for name, method in (("odds ratio", "logistic"), ("difference", "linear")):
        if base[name]:
            yield f"We modelled {in_words(base[name])} by {method} regression, with an intercept for each site."
    yield from filter(None, map(_capped, by_outcome.values()))
    if adjusted := next((each for each in fitted if each.covariates), None):
        yield f"Adjusted models also had {in_words([column.name for column in adjusted.covariates])}."
    if treatment := next((each.treatment for each in fitted if each.treatment), None):
        by_cluster = " within each cluster, and tested its interaction with the cluster" if result.clusters[1:] else ""
        compared = f"{treatment.levels[1]} against {treatment.levels[0]}"
        yield f"We estimated the effect of {treatment.name} ({compared}){by_cluster}."
    if fitted:
        noise = ", and allow for the added noise" if model.has_noise else ""
        tests = ["Wald's for ratios"] if base["hazard ratio"] or base["odds ratio"] else []
        tests += ["a score test where a cluster had too few events"] if _has_score_test(fitted) else []
        tests += ["t and F for differences"] if base["difference"] else []
        yield f"Each model used the rows with all of its values. Intervals and tests are {in_words(tests)}{noise}."
    if withheld := sum(bool(each.withheld) for each in result.regressions):
        yield f"The estimates of {with_noun(withheld, 'model')} were withheld."


def _has_score_test(regressions: list[Regression]) -> bool:
    return any(each.score_test and each.measure == "odds ratio" for each in regressions)
