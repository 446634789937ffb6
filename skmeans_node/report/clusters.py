"""What tells the clusters apart, in words: a line on each cluster, the columns that separate them, and cautions."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Bools
from skmeans_node.content.numbers import in_words
from skmeans_node.content.view import ModelView, Trait, value_name

_STANDS_OUT = 0.5  # standard deviations
_STANDS_FAR_OUT = 1.5
_BEYOND_NOISE = 2.0  # standard deviations of it
_MOST_PHRASES = 3
_NEARLY_ALL = 0.9
_SWAMPS = 0.3  # the noise in a centre, as a share of its distance from the nearest other
_MOST_COMPARED = 100  # clusters; no few columns have the levels to tell more apart
_MOST_NAMED = 20
ONE_CLOUD = (
    "These clusters are segments of one cloud, and not distinct groups: no clear valley lies between them. k-means "
    "cuts any cloud into as many pieces as it is asked for."
)


@dataclass(frozen=True)
class Contribution:
    column: str
    share: float  # of the squared distances between the clusters, in the scaled space
    explained: float  # how much of the column's own variance lies between the clusters


def descriptions(view: ModelView) -> list[str]:
    """Such as "older, high crp, low albumin". Empty for a cluster that cannot be described."""
    return [
        _describe(view, cluster) if len(view.centers) > 1 and cluster not in view.blank else ""
        for cluster in range(len(view.centers))
    ]


def _describe(view: ModelView, cluster: int) -> str:
    """A large cluster draws the overall average towards itself, so it may stand out only beside the other rows."""
    sizes = view.model.sizes or [1] * len(view.centers)
    of_others = max(1 - sizes[cluster] / max(1, sum(sizes)), 1e-3)
    if phrases := _phrases(view.traits, cluster, _STANDS_OUT):
        return phrases
    if phrases := _phrases(view.traits, cluster, _STANDS_OUT * of_others):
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
        return ("much " if is_far else "") + ("older" if deviation > 0 else "younger")
    return f"{'very ' if is_far else ''}{'high' if deviation > 0 else 'low'} {trait.column}"


def contributions(view: ModelView) -> list[Contribution]:
    """The largest first. Empty if the clusters do not differ."""
    model = view.model
    between: dict[str, float] = defaultdict(float)
    overall: dict[str, float] = defaultdict(float)
    names = [column.name for column in model.inputs for _ in column.feature_names]
    for name, variance, std, scale in zip(names, view.variance_between, model.std, model.scale, strict=True):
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


def cautions(view: ModelView) -> list[str]:
    """What a reader must know before anything else. `view` withholds nothing."""
    return list(filter(None, [_repeated_columns(view), _swamped_clusters(view)]))


def _repeated_columns(view: ModelView) -> str:
    parts = contributions(view)
    if len(parts) < 2:
        return ""
    advice = "To look beyond {0}, move {0} from --columns to --profile, or lower --weight."
    if len(names := _that_tell_the_cluster(view, [part.column for part in parts])) > 1:
        return f"The clusters merely repeat the columns {in_words(names)}. {advice.format('them')}"
    if names:
        return f"The clusters merely repeat the column {names[0]}. {advice.format('it')}"
    first, has_levels = parts[0], {trait.column for trait in view.traits if trait.level}
    if first.share >= _NEARLY_ALL:
        cause = f"The clusters merely repeat the column {first.column}, which makes {first.share:.0%} of the distances"
        return f"{cause} between them. {advice.format('it')}"
    if first.column in has_levels and first.explained >= _NEARLY_ALL:
        cause = f"The clusters mainly repeat the column {first.column}: nearly all rows of a cluster agree in it"
        return f"{cause}. {advice.format('it')}"
    return ""


def _that_tell_the_cluster(view: ModelView, columns: list[str]) -> list[str]:
    """Flags and categories whose levels tell every two clusters apart. Empty if there are none."""
    k = len(view.centers)
    if k > _MOST_COMPARED:
        return []
    shares: dict[str, list[np.ndarray]] = {}
    for trait in (trait for trait in view.traits if trait.level):
        own = np.array([trait.share(center) for center in trait.centers])
        shares.setdefault(trait.column, []).extend([own, 1 - own] if trait.pair else [own])
    parted: dict[str, Bools] = {}
    for name in (name for name in columns if name in shares):
        levels = np.array(shares[name])
        parted[name] = np.abs(levels[:, None] - levels[..., None]).sum(axis=0) / 2 >= _NEARLY_ALL
    alike, chosen = ~np.eye(k, dtype=bool), []
    while alike.any():
        best = max(parted, key=lambda name: (parted[name] & alike).sum(), default=None)
        if best is None or not (parted[best] & alike).any():
            return []
        chosen.append(best)
        alike &= ~parted[best]
    return chosen


def _swamped_clusters(view: ModelView) -> str:
    model = view.model
    if not view.noise.any() or len(model.centers) < 2:
        return ""
    centers = np.array(model.fitted_centers) / model.scale
    noises = np.linalg.norm(np.where(np.isnan(view.features), 0.0, view.noise) / model.scale, axis=1)
    nearest = np.array([np.partition(np.linalg.norm(centers - center, axis=1), 1)[1] for center in centers])
    is_faint = np.array(model.sizes or np.inf) < view.account.faint_size
    if not (names := [str(at) for at in np.flatnonzero((noises > _SWAMPS * nearest) | is_faint)]):
        return ""
    named = f"clusters {in_words(names, _MOST_NAMED)}" if names[1:] else f"cluster {names[0]}"
    return (
        f"The noise swamps {named}: such a cluster may be empty, or its centre far from its rows, and groups of "
        f"its size may be missing. {view.account.less_noise}"
    )
