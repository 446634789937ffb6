"""What a model's last round says of each cluster's columns, with all the noise that `privacy.lasting` puts in it."""

import numpy as np

from skmeans_node.arrays import Floats, Ints, ordered_sum
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.privacy.lasting import ORDINARY_DEVIATIONS, OUTLIER_NOISE, row_noise, version_rows
from skmeans_node.rounds.query import PrivacyLevel
from skmeans_node.stats.cluster_moments import ClusterMoments

_ORDINARY_VARIANCE = 1.2  # of the pooled variance; a cluster has no more without far rows


def cluster_moments(totals: Totals, order: Ints, level: PrivacyLevel) -> ClusterMoments:
    """The means are those of the rows as they are labelled, which the centres have only nearly reached."""
    frame, grid, n = totals.frame, totals.frame.grid, np.maximum(totals.present, 1.0)
    mean = grid.origin + grid.step * (grid.anchors(totals.centers) + totals.sums / n)
    variance = totals.variances * np.square(grid.scale)
    noise = variance_noise = np.zeros_like(mean)
    if level.count_noise:
        variance_noise = totals.error_noise * np.square(grid.scale) / n
        at_most = np.maximum(variance, variance_noise)
        n_sites, pooled = np.square(level.count_noise), ordered_sum(n)
        within = ordered_sum(n * at_most) / pooled
        of_rows = np.square(row_noise(frame.n_rows, len(n))) * n * np.maximum(at_most, within) * (1 - n / pooled)
        of_tables = n_sites * np.square(version_rows(pooled / n_sites) * n / pooled) * within
        noise = np.sqrt(totals.noise * np.square(grid.step) + of_rows + of_tables + _of_outliers(totals, variance)) / n
    varying = (each * ~frame.constant for each in (variance, noise, variance_noise))
    terms = totals.present, np.where(frame.constant, grid.mean, mean), *varying
    return ClusterMoments(*(each[order] for each in terms))


def _of_outliers(totals: Totals, variance: Floats) -> Floats:
    """The variance of their noise in each sum. No site tells of its outliers, but they show in a cluster's spread."""
    frame = totals.frame
    spread = np.where(frame.constant, 1.0, frame.variance)
    squares = np.maximum(totals.present, 0.0) * np.maximum(variance / spread - _ORDINARY_VARIANCE, 0.0)
    excess = np.maximum(np.sqrt(squares) - ORDINARY_DEVIATIONS, 0.0)
    per_feature = ordered_sum(excess * excess, axis=1)[:, None] / max(1, int((~frame.constant).sum()))
    return np.asarray(OUTLIER_NOISE**2 * per_feature * spread)
