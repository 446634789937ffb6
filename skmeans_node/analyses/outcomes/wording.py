"""The words and numbers that the outcomes' tables and figures share."""

import math

from skmeans_node.analyses.outcomes.result import Effect, Regression
from skmeans_node.content.numbers import WITHHELD, figure, in_words


def subject_of(regression: Regression) -> str:
    """Such as "death = 1"."""
    return regression.outcome if regression.event is None else f"{regression.outcome} = {regression.event}"


def title_of(regression: Regression) -> str:
    allowed = in_words([*(column.name for column in regression.covariates), "site"])
    if treatment := regression.treatment:
        compared = f"of {treatment.name} = {treatment.levels[1]} against {treatment.levels[0]}, within each cluster"
        return f"{subject_of(regression)}: {regression.measure} {compared}, adjusted for {allowed}"
    return f"{subject_of(regression)}: {regression.measure}s, adjusted for {allowed}"


def name_of(effect: Effect) -> str:
    if effect.cluster is not None:
        return "all clusters" if effect.cluster == "all" else f"cluster {effect.cluster}"
    return f"{effect.term}, per unit" if effect.level is None else f"{effect.term} = {effect.level}"


def estimate_text(effect: Effect, is_ratio: bool) -> str:
    """With its interval, and with enough digits to tell that interval's ends apart."""
    if effect.estimate is None or effect.low is None or effect.high is None:
        return "reference" if effect.is_reference else "" if effect.cluster == "all" else WITHHELD
    spread = min(effect.high - effect.low, max(effect.low, 1e-3), 0.99) if is_ratio else effect.high - effect.low
    if is_ratio and effect.low >= 10:
        spread = 10 ** math.floor(math.log10(min(effect.high - effect.low, effect.low / 10)))
    return "{} ({} to {})".format(*(figure(each, spread) for each in (effect.estimate, effect.low, effect.high)))


def p_text(p: float | None) -> str:
    return "" if p is None else "< 0.001" if p < 0.001 else f"{p:.2g}" if p < 0.1 else f"{p:.2f}"


def count_text(count: int | None) -> str:
    return WITHHELD if count is None else f"{count:,}"
