"""How well a clustering separates its rows, from totals that are open anyway. All sites get the same bits."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from skmeans_node.arrays import Floats, exact_sum, ordered_sum
from skmeans_node.features import portable
from skmeans_node.spec.model import Score

_HALVING_GAIN = 1.2  # of a column's variance in an average cluster; one more gains about that in any rows at all
_SOFTENING = 0.3  # of the overall share that is left; a flag, which can be left with none, then decides nothing alone
_DOUBT_DEVIATIONS = 2.0
_LEAST_SHARE = 1e-12


def score_of(k: int, counts: Floats, centers: Floats, inertias: Floats, within: float) -> Score:
    """Of clusters that hold rows, in the scaled space."""
    n_clusters, n_rows = len(counts), exact_sum(counts)
    calinski_harabasz = davies_bouldin = None
    if n_clusters > 1 and within > 0:
        middle = ordered_sum(counts[:, None] * centers) / n_rows
        between = exact_sum(counts * ordered_sum(np.square(centers - middle), axis=1))
        calinski_harabasz = between / (n_clusters - 1) / (within / max(1.0, n_rows - n_clusters))
        radii = np.sqrt(np.maximum(inertias, 0) / counts)
        apart = np.sqrt([ordered_sum(np.square(centers - center), axis=1) for center in centers])
        overlaps = (radii[:, None] + radii) / np.where(apart > 0, apart, np.inf)
        davies_bouldin = exact_sum(overlaps.max(axis=1)) / n_clusters
    return Score(
        k=k,
        n_clusters=n_clusters,
        inertia=within,
        calinski_harabasz=calinski_harabasz,
        davies_bouldin=davies_bouldin,
    )


def with_elbows(
    scores: Sequence[Score],
    inertias: Mapping[int, Floats],
    n_columns: float,
    doubts: Mapping[int, Floats] | None = None,
) -> list[Score]:
    """`inertias` has each column's part for 1 and for every k that is known, or the whole as one column.

    `doubts` is the noise in those. A k gets no elbow without a known k on each side of it.
    """
    if len(scores) < 2:
        return list(scores)
    doubts, varies = doubts or {}, inertias[1] > 0
    spreads = {
        k: _spread(own[varies], inertias[1][varies], doubts.get(k, 0 * own)[varies]) for k, own in inertias.items()
    }

    def elbow(k: int) -> float | None:
        lower, higher = [other for other in spreads if other < k], sorted(other for other in spreads if other > k)
        if not (lower and higher):
            return None
        level, noise = spreads[k]
        gained = (spreads[max(lower)][0] - level) / (k - max(lower))
        # A start that ended badly can make one step look flat, so the step after it has a say too.
        ahead = [(level - spreads[other][0]) / (other - k) for other in higher[:2]]
        return max(0.0, gained) / max(*ahead, noise, _HALVING_GAIN / n_columns / k)

    return [each.model_copy(update={"elbow": elbow(each.k) if varies.any() else None}) for each in scores]


def _spread(inertias: Floats, whole: Floats, doubts: Floats) -> tuple[float, float]:
    """The logarithm of the geometric mean of the shares of variance that are left in the columns, and its noise.

    In the plain sum, idle columns would drown the gains of those that hold the groups.
    """
    total, left = exact_sum(whole), np.maximum(inertias, 0.0)
    shares = (left + _DOUBT_DEVIATIONS * doubts) / whole + _SOFTENING * exact_sum(left) / total + _LEAST_SHARE
    level = exact_sum(whole * portable.log(shares)) / total
    return level, math.sqrt(exact_sum(np.square(doubts / shares))) / total


def recommended_k(scores: Sequence[Score]) -> int:
    """The k with the sharpest elbow. One whose elbow is not known needs the best Calinski-Harabasz score."""
    whole = [each for each in scores if each.n_clusters == each.k > 1] or scores
    best = max(whole, key=lambda each: math.inf if each.inertia == 0 else each.calinski_harabasz or 0.0)
    return best.k if best.elbow is None else max(whole, key=lambda each: each.elbow or 0.0).k
