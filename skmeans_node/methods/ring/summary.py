"""What a model's last round says of each cluster's columns, with all the noise that `privacy.lasting` puts in it."""

import numpy as np

from skmeans_node.arrays import Ints, ordered_sum
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.privacy.lasting import row_noise, version_rows
from skmeans_node.rounds.query import Release
from skmeans_node.stats.cluster_moments import ClusterMoments


def cluster_moments(totals: Totals, order: Ints, release: Release) -> ClusterMoments:
    """The means are those of the rows as they are labelled, which the centres have only nearly reached."""
    frame, grid, n = totals.frame, totals.frame.grid, np.maximum(totals.present, 1.0)
    mean = grid.origin + grid.step * (grid.anchors(totals.centers) + totals.sums / n)
    variance, noise = totals.variances * np.square(grid.scale), np.zeros_like(mean)
    if release.count_noise:
        n_sites, pooled = np.square(release.count_noise), ordered_sum(n)
        within = ordered_sum(n * variance) / pooled
        of_rows = np.square(row_noise(frame.n_rows, len(n))) * n * np.maximum(variance, within) * (1 - n / pooled)
        of_tables = n_sites * np.square(version_rows(pooled / n_sites) * n / pooled) * within
        is_lost = (variance == 0) & ~frame.constant
        unseen = is_lost * totals.error_noise * np.square(grid.scale)  # the sampling error of a spread that is lost
        noise = np.sqrt(totals.noise * np.square(grid.step) + of_rows + of_tables + unseen) / n
        variance = np.where(is_lost, np.nan, variance)
    terms = (
        totals.present,
        np.where(frame.constant, grid.mean, mean),
        variance * ~frame.constant,
        noise * ~frame.constant,
    )
    return ClusterMoments(*(each[order] for each in terms))
