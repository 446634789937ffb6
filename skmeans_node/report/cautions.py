"""What a reader must know before anything else about a model, in words for the terminal and the report."""

import numpy as np

from skmeans_node.arrays import Bools
from skmeans_node.report.description import contributions
from skmeans_node.report.figures import in_words
from skmeans_node.report.profile import Profile
from skmeans_node.report.validity import NO_CLUSTERS, finds_no_clusters

_NEARLY_ALL = 0.9
_SWAMPS = 0.3  # the noise in a centre, as a share of its distance from the nearest other
_MOST_COMPARED = 100  # clusters; no few columns have the levels to tell more apart
_MOST_NAMED = 20


def cautions(profile: Profile) -> list[str]:
    """`profile` withholds nothing."""
    found = [_repeated_columns(profile), _swamped_clusters(profile)]
    return [*filter(None, found), *([NO_CLUSTERS] if finds_no_clusters(profile.model) else [])]


def _repeated_columns(profile: Profile) -> str:
    parts = contributions(profile)
    if len(parts) < 2:
        return ""
    advice = "To look beyond {0}, move {0} from --columns to --profile, or lower --weight."
    if len(names := _that_tell_the_cluster(profile, [part.column for part in parts])) > 1:
        return f"The clusters merely repeat the columns {in_words(names)}. {advice.format('them')}"
    if names:
        return f"The clusters merely repeat the column {names[0]}. {advice.format('it')}"
    first, has_levels = parts[0], {trait.column for trait in profile.traits if trait.level}
    if first.share >= _NEARLY_ALL:
        cause = f"The clusters merely repeat the column {first.column}, which makes {first.share:.0%} of the distances"
        return f"{cause} between them. {advice.format('it')}"
    if first.column in has_levels and first.explained >= _NEARLY_ALL:
        cause = f"The clusters mainly repeat the column {first.column}: nearly all rows of a cluster agree in it"
        return f"{cause}. {advice.format('it')}"
    return ""


def _that_tell_the_cluster(profile: Profile, columns: list[str]) -> list[str]:
    """Flags and categories whose levels tell every two clusters apart. Empty if there are none."""
    k = len(profile.centers)
    if k > _MOST_COMPARED:
        return []
    shares: dict[str, list[np.ndarray]] = {}
    for trait in (trait for trait in profile.traits if trait.level):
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


def _swamped_clusters(profile: Profile) -> str:
    model = profile.model
    if not profile.noise.any() or len(model.centers) < 2:
        return ""
    centers = np.array(model.fitted_centers) / model.scale
    noises = np.linalg.norm(np.where(np.isnan(profile.features), 0.0, profile.noise) / model.scale, axis=1)
    nearest = np.array([np.partition(np.linalg.norm(centers - center, axis=1), 1)[1] for center in centers])
    is_faint = np.array(model.sizes or np.inf) < profile.account.faint_size
    if not (names := [str(at) for at in np.flatnonzero((noises > _SWAMPS * nearest) | is_faint)]):
        return ""
    named = f"clusters {in_words(names, _MOST_NAMED)}" if names[1:] else f"cluster {names[0]}"
    return (
        f"The noise swamps {named}: such a cluster may be empty, or its centre far from its rows, and groups of "
        f"its size may be missing. {profile.account.less_noise}"
    )
