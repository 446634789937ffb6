"""Whether a column differs between the clusters, and by how much.

With no noise these are one-way analysis of variance and Pearson's χ². With noise, each cluster is weighed by its
sampling error and its noise together, so that noise alone gives neither a small p-value nor an effect.
"""

import math

import numpy as np

from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.spec.profile import Comparison


def compare_means(n: Floats, mean: Floats, variance: Floats, noise: Floats) -> Comparison | None:
    """Each is (clusters,)."""
    total, k = _sum(n), len(n)
    within = _sum(n * np.nan_to_num(variance))
    if k < 2 or not (within > 0 or noise.all()):
        return None
    weights = 1 / (within / (total - k) / n + noise * noise)
    statistic = _sum(weights * np.square(mean - _sum(weights * mean) / _sum(weights))) / (k - 1)
    between = max(0.0, _sum(n * (np.square(mean - _sum(n * mean) / total) - noise * noise * (1 - n / total))))
    effect = between / (between + within) if between else 0.0
    return Comparison(statistic=statistic, degrees=[k - 1, round(total) - k], effect=effect)


def compare_shares(n: Floats, shares: Floats, noise: Floats) -> Comparison | None:
    """`n` is (clusters, 1), and the others are (clusters, levels). A level that nobody has takes no part."""
    total = _sum(n)
    overall = ordered_sum(n * shares) / total
    shares, noise, overall = (each[..., overall * total > 0.5] for each in (shares, noise, overall))
    if (fewer := min(shares.shape) - 1) < 1:
        return None
    weights = 1 / (overall / n + noise * noise)
    statistic = _sum(weights * np.square(shares - ordered_sum(weights * shares) / ordered_sum(weights)))
    of_noise = noise * noise * (1 - n / total) * (1 - 1 / len(overall))
    signal = max(0.0, _sum(n * (np.square(shares - overall) - of_noise) / overall))
    degrees = (shares.shape[0] - 1) * (shares.shape[1] - 1)
    return Comparison(statistic=statistic, degrees=[degrees], effect=min(1.0, math.sqrt(signal / (total * fewer))))


def _sum(values: Floats) -> float:
    return math.fsum(values.ravel().tolist())
