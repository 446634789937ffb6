"""The words and numbers that the outcomes' tables and figures share."""

import math

from skmeans_node.analyses.outcomes.result import Effect, Regression
from skmeans_node.content.numbers import WITHHELD, figure, in_words
from skmeans_node.spec.model import Model

# Levels that stand for no event, or for no treatment. An order that nobody chose can put one last.
_UNTOUCHED = {"alive", "living", "survived", "survivor", "well", "censored", "no", "nein", "none"}
_UNTOUCHED |= {"control", "obs", "observation", "placebo", "sham", "standard", "untreated", "usual care"}


def subject_of(regression: Regression) -> str:
    """Such as "death = 1"."""
    return regression.outcome if regression.event is None else f"{regression.outcome} = {regression.event}"


def title_of(regression: Regression) -> str:
    allowed = in_words([*(column.name for column in regression.covariates), "site"])
    if treatment := regression.treatment:
        compared = f"of {treatment.name} = {treatment.levels[1]} against {treatment.levels[0]}, within each cluster"
        return f"{subject_of(regression)}: {regression.measure} {compared}, adjusted for {allowed}"
    return f"{subject_of(regression)}: {regression.measure}s, adjusted for {allowed}"


def doubt_about_order(regression: Regression) -> str | None:
    """A model with a treatment has that of its treatment, and a base model that of its event."""
    name, later, role = regression.outcome, regression.event if regression.model == "base" else None, "the event"
    if regression.treatment:
        name, later, role = regression.treatment.name, regression.treatment.levels[1], "the treated arm"
    if later is None or later.casefold() not in _UNTOUCHED:
        return None
    return (
        f"'{later}' counts as {role}, because it is the later level of {name}. If you meant the other one, declare "
        f"the levels with '{later}' first, with --categories or in each site.toml."
    )


def name_of(effect: Effect, model: Model) -> str:
    if effect.cluster is not None:
        return "all clusters" if effect.cluster == "all" else model.cluster_title(effect.cluster)
    if effect.level is None:
        return f"{effect.term}, per {'unit' if effect.step == 1 else f'{effect.step:,.12g}'}"
    return f"{effect.term} = {effect.level}"


def estimate_text(effect: Effect, is_ratio: bool) -> str:
    """With its interval, and with enough digits to tell that interval's ends apart."""
    if effect.estimate is None or effect.low is None or effect.high is None:
        return "reference" if effect.is_reference else "" if effect.cluster == "all" else WITHHELD
    spread = min(effect.high - effect.low, max(effect.low, 1e-3), 0.99) if is_ratio else effect.high - effect.low
    if is_ratio and effect.low >= 10:
        spread = 10 ** math.floor(math.log10(min(effect.high - effect.low, effect.low / 10)))
    return "{} ({} to {})".format(*(figure(each, spread) for each in (effect.estimate, effect.low, effect.high)))


def p_text(p: float | None) -> str:
    return "" if p is None else "< 0.001" if p < 0.001 else f"{p:#.2g}" if p < 0.0995 else f"{p:.2f}"


def count_text(count: int | None) -> str:
    return WITHHELD if count is None else f"{count:,}"
