"""What tells the clusters apart: a line on each cluster, and each column's part in their separation."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from skmeans_node.report.profile import Profile, Trait, value_name

STANDS_OUT = 0.5  # standard deviations
_STANDS_FAR_OUT = 1.5
_BEYOND_NOISE = 2.0  # standard deviations of it
_MOST_PHRASES = 3


@dataclass(frozen=True)
class Contribution:
    column: str
    share: float  # of the squared distances between the clusters, in the scaled space
    explained: float  # how much of the column's own variance lies between the clusters


def descriptions(profile: Profile) -> list[str]:
    """Such as "older, high crp, low albumin". Empty for a cluster that cannot be described."""
    return [
        _describe(profile, cluster) if len(profile.centers) > 1 and cluster not in profile.blank else ""
        for cluster in range(len(profile.centers))
    ]


def _describe(profile: Profile, cluster: int) -> str:
    """A large cluster draws the overall average towards itself, so it may stand out only beside the other rows."""
    sizes = profile.model.sizes or [1] * len(profile.centers)
    of_others = max(1 - sizes[cluster] / max(1, sum(sizes)), 1e-3)
    if phrases := _phrases(profile.traits, cluster, STANDS_OUT):
        return phrases
    if phrases := _phrases(profile.traits, cluster, STANDS_OUT * of_others):
        return f"{phrases} (compared with all other rows)"
    return "no column clearly sets it apart from all other rows"


def _phrases(traits: list[Trait], cluster: int, least: float) -> str:
    def strength(trait: Trait) -> float:
        """A category is told by the level that a cluster has, not by those that it lacks."""
        deviation = float(trait.deviations[cluster])
        return deviation if trait.level and not trait.pair else abs(deviation)

    clear = [trait for trait in traits if strength(trait) >= max(least, _BEYOND_NOISE * trait.noise[cluster])]
    phrases: dict[str, str] = {}
    for trait in sorted(clear, key=strength, reverse=True):
        phrases.setdefault(trait.column, _phrase(trait, cluster))
    return ", ".join(list(phrases.values())[:_MOST_PHRASES])


def _phrase(trait: Trait, cluster: int) -> str:
    deviation = trait.deviations[cluster]
    is_far = abs(deviation) >= _STANDS_FAR_OUT
    if trait.level:
        level, share = trait.level, trait.share(trait.centers[cluster])
        if trait.pair and deviation < 0:
            level, share = value_name(trait.pair[0]), 1 - share
        return f"{trait.column} {'mostly' if share > 0.5 else 'more often'} {level}"
    if trait.is_direction:
        return f"{trait.column} around {trait.values[cluster]}"
    if trait.column.casefold() == "age":
        return "much " * int(is_far) + ("older" if deviation > 0 else "younger")
    return f"{'very ' * int(is_far)}{'high' if deviation > 0 else 'low'} {trait.column}"


def contributions(profile: Profile) -> list[Contribution]:
    """The largest first. Empty if the clusters do not differ."""
    model = profile.model
    between: dict[str, float] = defaultdict(float)
    overall: dict[str, float] = defaultdict(float)
    names = [column.name for column in model.inputs for _ in column.feature_names]
    for name, variance, std, scale in zip(names, profile.variance_between, model.std, model.scale, strict=True):
        between[name] += variance / scale**2
        overall[name] += (std / scale) ** 2
    # A column separates only the rows that have a value in it. Filled cells are in the centres already.
    present = np.clip(1 - np.array(model.imputed) / model.n_rows, 0, 1) if model.fill == "none" else 1.0
    parts = present * np.array(list(between.values()))
    if not parts.any():
        return []
    found = [
        Contribution(name, part / parts.sum(), min(1.0, between[name] / overall[name]) if overall[name] else 0.0)
        for name, part in zip(between, parts, strict=True)
    ]
    return sorted(found, key=lambda contribution: -contribution.share)
