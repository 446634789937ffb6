"""The Partition interface once more, slowly, in Python's own integers and fractions."""

from fractions import Fraction
from itertools import pairwise

import numpy as np

from skmeans_node.compute.partition import (
    EXTREME_RANK,
    GAP_VALUES,
    MAX_STEPS,
    MOMENT_FRACTION_BITS,
    STRIPES,
    Grid,
    Moments,
)
from skmeans_node.compute.reference import nearest


def expand(values, features):
    """(n, d), with NaN where a feature is missing."""
    columns = [values[:, feature.index] for feature in features]
    return np.column_stack(
        [
            column if feature.level is None else np.where(np.isnan(column), np.nan, column == feature.level)
            for column, feature in zip(columns, features, strict=True)
        ]
    )


def fenced(rows, fence):
    if fence is None:
        return rows
    inside = np.where(rows < fence.below, fence.low, np.where(rows > fence.above, fence.high, rows))
    return np.where(fence.hidden, np.nan, inside)


def spread(rows, rank):
    """Per feature: count, low, high, smallest gap, tails."""
    result = []
    for column in rows.T:
        present = sorted(column[~np.isnan(column)].tolist())
        depth = max(1, min(rank, EXTREME_RANK, len(present) // 4))
        gap = min((b - a for a, b in pairwise(sorted(set(present))[:GAP_VALUES])), default=0.0)
        low, high = (present[depth - 1], present[-depth]) if present else (0, 0)
        tails = (present + [np.inf] * rank)[:rank] + (present[::-1] + [-np.inf] * rank)[:rank]
        result.append((len(present), low, high, gap, tails))
    return result


def moments(rows, fence):
    kept = fenced(rows, fence)
    units = [[int(Fraction(x) * 2**MOMENT_FRACTION_BITS) for x in xs.tolist() if x == x] for xs in kept.T]
    return Moments(
        [len(us) for us in units],
        [sum(us) for us in units],
        [sum(u * u for u in us) for us in units],
        ((kept != rows) & ~np.isnan(kept)).sum(axis=0).tolist(),
        int((~np.isnan(rows)).any(axis=1).sum()),
    )


def label(rows, grid, centers, features=None):
    columns = features and np.array([feature.index for feature in features])
    return nearest(rows, centers, grid.scale, fill=grid.mean if grid.fill else None, columns=columns)


def tally(rows, grid, fence, centers):
    """Counts, sums, squares, counts by stripe and values present as lists, modulo 2^128."""
    labels, _ = label(rows, grid, centers)
    kept = fenced(rows, fence)
    present = ~np.isnan(kept) | grid.fill
    with np.errstate(all="ignore"):
        steps = np.rint((np.where(np.isnan(kept), grid.mean, kept) - grid.origin) / grid.step)
        anchors = grid.anchors(centers).astype(object)
    q = np.clip(steps, -MAX_STEPS, MAX_STEPS).astype(np.int64).astype(object)
    offsets = [
        np.where(present[labels == cluster], q[labels == cluster] - anchor, 0) for cluster, anchor in enumerate(anchors)
    ]
    return (
        [len(members) for members in offsets],
        [[sum(column) % 2**128 for column in members.T] for members in offsets],
        [[sum(column * column) % 2**128 for column in members.T] for members in offsets],
        [np.bincount(np.flatnonzero(labels == at) % STRIPES, minlength=STRIPES).tolist() for at in range(len(anchors))],
        [present[labels == at].sum(axis=0).tolist() for at in range(len(anchors))],
    )


def as_lists(tally):
    def integers(halves):
        return (halves[..., 0].astype(object) + (halves[..., 1].astype(object) << 64)).tolist()

    return (
        tally.counts.tolist(),
        integers(tally.sums),
        integers(tally.squares),
        tally.stripes.tolist(),
        tally.present.tolist(),
    )


def spread_as_lists(spread):
    return list(
        zip(
            spread.counts,
            spread.low,
            spread.high,
            spread.smallest_gap,
            np.hstack([spread.lowest, spread.highest]).tolist(),
            strict=True,
        )
    )


def labels_of(partition, centers):
    labels, distances = zip(*partition.label(centers), strict=True)
    return np.concatenate(labels), np.concatenate(distances)


def honest_grid(rows, *, standard, fill=False):
    """A grid like the one that the first Π-sum gives."""
    columns = [column[~np.isnan(column)] for column in rows.T]
    mean = np.array([column.mean() if len(column) else 0.0 for column in columns])
    deviation = np.array([column.std() if len(column) else 0.0 for column in columns])
    deviation[deviation == 0] = 1.0
    step = 2.0 ** (np.ceil(np.log2(deviation * len(rows) ** 0.5)) - 52)
    scale = deviation if standard else np.ones_like(deviation)
    return Grid(mean, scale, mean, step, int(2**62 / len(rows) ** 0.5), fill)
