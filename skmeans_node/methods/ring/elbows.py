"""Each k's elbow in a job on the ring. The neighbours of a k that were not fitted are estimated from open totals."""

from collections.abc import Mapping, Sequence

import numpy as np

from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.methods.scores import with_elbows
from skmeans_node.methods.validity.lines import halves
from skmeans_node.spec.model import Score
from skmeans_node.stats.validity import Clusters


def elbows_of(scores: Sequence[Score], by_k: Mapping[int, Totals], cells: Totals | None) -> list[Score]:
    """`cells` are those of the start."""
    if len(scores) < 2:
        return list(scores)
    frame = by_k[scores[0].k].frame
    inertias = {k: ordered_sum(totals.measured_inertias) for k, totals in by_k.items()}
    doubts = {k: totals.column_noise for k, totals in by_k.items()}
    inertias[1] = frame.variance * frame.counts / np.square(frame.plan.scale)
    for k, totals in by_k.items():
        if k - 1 not in inertias and k > 1:
            inertias[k - 1], doubts[k - 1] = inertias[k] + _merging_loss(totals), doubts[k]
        if k + 1 not in inertias and cells is not None:
            inertias[k + 1], doubts[k + 1] = inertias[k] - _splitting_gain(totals, cells), doubts[k]

    def by_column(values: Floats) -> Floats:
        return np.array([ordered_sum(values[block]) for block in frame.layout.blocks])

    inertias = {k: by_column(own) for k, own in inertias.items()}
    doubts = {k: np.sqrt(by_column(own * own)) for k, own in doubts.items()}
    return with_elbows(scores, inertias, frame.n_effective_columns, doubts)


def _between(n_one: Floats, n_other: Floats, offsets: Floats) -> Floats:
    """What each feature's inertia grows by when two groups of so many values are joined."""
    return np.asarray(n_one * n_other / np.maximum(n_one + n_other, 1.0) * offsets * offsets)


def _merging_loss(totals: Totals) -> Floats:
    """(d,): of the two clusters that cost least to join."""
    centers, present = totals.frame.scaled(totals.centers), np.maximum(totals.present, 0.0)
    least = []
    for at in range(1, len(centers)):
        losses = _between(present[at], present[:at], centers[:at] - centers[at])
        least.append(losses[ordered_sum(losses, axis=1).argmin()])
    return min(least, key=ordered_sum, default=np.zeros(centers.shape[1]))


def _splitting_gain(totals: Totals, cells: Totals) -> Floats:
    """(d,): of the cluster whose cells fall into two halves best."""
    frame, filled = totals.frame, cells.counts > 0
    means, present = frame.scaled(cells.means[filled]), np.maximum(cells.present[filled], 0.0)
    pieces = Clusters(cells.counts[filled], means, 0 * means)
    squares = [ordered_sum(present * np.square(means - center), axis=1) for center in frame.scaled(totals.centers)]
    owners, gains = np.argmin(squares, axis=0), [np.zeros(means.shape[1])]
    for owner in np.flatnonzero(np.bincount(owners) > 1):
        own, own_present = pieces.only(owners == owner), present[owners == owner]
        side = halves(own)
        offsets = own.only(side).pooled().means[0] - own.only(~side).pooled().means[0]
        gains.append(_between(ordered_sum(own_present[side]), ordered_sum(own_present[~side]), offsets))
    return max(gains, key=ordered_sum)
