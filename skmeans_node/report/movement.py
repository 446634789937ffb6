"""How each cluster has moved since the model that `--like` named."""

from dataclasses import dataclass

import numpy as np

from skmeans_node.methods.numbering import as_features, earlier_centers
from skmeans_node.report.profile import Profile, Trait

_MOST_CHANGES = 3
_NOTICEABLE = 0.1  # standard deviations


@dataclass(frozen=True)
class Move:
    cluster: int
    was: int | None  # None for a new cluster
    size_before: int | None = None
    distance: float | None = None  # in the scaled space
    changes: str = ""


def moves(profile: Profile) -> list[Move]:
    model = profile.model
    if model.like is None or model.earlier_numbers is None:
        return []
    pairs = zip(model.like.clusters, earlier_centers(model, model.like), strict=True)
    earlier = {cluster.number: (cluster.size, center) for cluster, center in pairs}
    found = []
    for cluster, was in enumerate(model.earlier_numbers):
        if was is None or cluster in profile.blank:
            found.append(Move(cluster, was))
            continue
        size, before = earlier[was]
        steps = np.nan_to_num(profile.features[cluster] - as_features(model, before))
        strengths = np.abs(steps) / np.where(np.array(model.std) > 0, model.std, np.inf)
        changes: dict[str, str] = {}
        for at in np.argsort(-strengths, kind="stable")[: np.count_nonzero(strengths >= _NOTICEABLE)].tolist():
            trait = profile.traits[at]
            changes.setdefault(trait.column, _change(trait, cluster, before[at]))
        distance = float(np.linalg.norm(steps / model.scale))
        largest = "; ".join(list(changes.values())[:_MOST_CHANGES])
        found.append(Move(cluster, was, size, distance, largest or "no noticeable change"))
    return found


def _change(trait: Trait, cluster: int, before: float) -> str:
    return f"{trait.name} from {trait.shown(before)} to {trait.values[cluster]}"
