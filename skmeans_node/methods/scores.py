"""How well a clustering separates its rows, from totals that are open anyway. All sites get the same bits."""

import math

import numpy as np

from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.spec.model import Score


def score_of(k: int, counts: Floats, centers: Floats, inertias: Floats, within: float) -> Score:
    """Of clusters that hold rows, in the scaled space."""
    n_clusters, n_rows = len(counts), math.fsum(counts.tolist())
    calinski_harabasz = davies_bouldin = None
    if n_clusters > 1 and within > 0:
        middle = ordered_sum(counts[:, None] * centers) / n_rows
        between = math.fsum((counts * ordered_sum(np.square(centers - middle), axis=1)).tolist())
        calinski_harabasz = between / (n_clusters - 1) / (within / max(1.0, n_rows - n_clusters))
        radii = np.sqrt(np.maximum(inertias, 0) / counts)
        apart = np.sqrt([ordered_sum(np.square(centers - center), axis=1) for center in centers])
        overlaps = (radii[:, None] + radii) / np.where(apart > 0, apart, np.inf)
        davies_bouldin = math.fsum(overlaps.max(axis=1).tolist()) / n_clusters
    return Score(
        k=k,
        n_clusters=n_clusters,
        inertia=within,
        calinski_harabasz=calinski_harabasz,
        davies_bouldin=davies_bouldin,
    )


def merit(score: Score) -> tuple[bool, float]:
    separates_fully = score.inertia == 0 and score.n_clusters > 1
    return score.n_clusters == score.k, math.inf if separates_fully else score.calinski_harabasz or 0.0
