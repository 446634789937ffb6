"""The second half of the start: P1 merges the public cells to k centres.

Weighted k-means++ seeds them. Then each swap moves one centre to a badly served cell, and is kept if
the error falls. It uses no BLAS and no threads, so that a replay gives the same bits.
"""

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.jit import kernel

_SWAPS_PER_CENTER = 40
_SWAP_WORK = 2e8  # swaps × k × features; it keeps the largest merges to seconds
_STEPS_PER_SWAP = 2
_MOST_STEPS = 100
_TRIES_PER_START = 4


def merge(cells: Floats, weights: Floats, k: int, n_starts: int, rng: np.random.Generator) -> list[Floats]:
    """Up to `n_starts` different sets of centres, in the cells' space.

    The cells only approximate the rows, so their best merge need not lead to the best clustering. The
    first start is searched hardest; the others are searched less, and so differ from it.
    """
    if len(cells) <= k:
        return [cells]
    most_swaps = int(min(_SWAPS_PER_CENTER * k, _SWAP_WORK / (k * cells.shape[1])))
    found: dict[bytes, tuple[float, Floats]] = {}
    for attempt in range(_TRIES_PER_START * n_starts if n_starts > 1 else 1):
        n_swaps = most_swaps >> min(attempt, 8)
        centers, owners, error = _search(cells, weights, k, rng.random(k), rng.random((n_swaps, 2)))
        _, first_cells, groups = np.unique(owners, return_index=True, return_inverse=True)
        grouping = first_cells[groups]  # the same however the centres are numbered
        found.setdefault(grouping.tobytes(), (error, centers))
    return [centers for _, centers in sorted(found.values(), key=lambda start: start[0])[:n_starts]]


@kernel
def _search(
    cells: Floats, weights: Floats, k: int, seed_draws: Floats, swap_draws: Floats
) -> tuple[Floats, Ints, float]:
    centers = np.empty((k, cells.shape[1]))
    owners = np.zeros(len(cells), np.int64)
    errors = weights.copy()  # per cell: its weight times its squared distance to its owner
    moved = np.zeros(k, np.int64)
    for center in range(k):
        _place(centers, center, cells, _draw(errors, seed_draws[center]))
        for cell in range(len(cells)):
            error = weights[cell] * _distance(cells, cell, centers, center)
            if center == 0 or error < errors[cell]:
                errors[cell], owners[cell] = error, center
    best = _settle(cells, weights, centers, owners, errors, moved, np.int64(0), np.int64(_MOST_STEPS))

    for swap in range(len(swap_draws)):
        tried_centers, tried_owners, tried_errors = centers.copy(), owners.copy(), errors.copy()
        moved[0] = int(swap_draws[swap, 0] * k)
        _place(tried_centers, moved[0], cells, _draw(errors, swap_draws[swap, 1]))
        steps = np.int64(_STEPS_PER_SWAP)
        error = _settle(cells, weights, tried_centers, tried_owners, tried_errors, moved, np.int64(1), steps)
        if error < best:
            centers, owners, errors = tried_centers, tried_owners, tried_errors
            best = _settle(cells, weights, centers, owners, errors, moved, np.int64(0), np.int64(_MOST_STEPS))
    return centers, owners, best


@kernel
def _settle(
    cells: Floats,
    weights: Floats,
    centers: Floats,
    owners: Ints,
    errors: Floats,
    moved: Ints,
    n_moved: int | np.int64,
    n_steps: np.int64,
) -> float:
    """Weighted Lloyd, in place. `moved` lists the centres that changed since `owners` was right."""
    k, d = centers.shape
    for step in range(n_steps + 1):
        has_moved = np.zeros(k, np.int64)
        for at in range(n_moved):
            has_moved[moved[at]] = 1
        for cell in range(len(cells)):
            orphan = has_moved[owners[cell]] == 1  # only then can a centre that stood still win it
            if orphan:
                errors[cell] = np.inf
            for at in range(k if orphan else n_moved):
                center = at if orphan else moved[at]
                error = weights[cell] * _distance(cells, cell, centers, center)
                if error < errors[cell]:
                    errors[cell], owners[cell] = error, center
        if step == n_steps:
            break

        sums = np.zeros((k, d + 1))
        for cell in range(len(cells)):
            sums[owners[cell], d] += weights[cell]
            for feature in range(d):
                sums[owners[cell], feature] += weights[cell] * cells[cell, feature]
        n_moved = 0
        for center in range(k):
            changed = False
            for feature in range(d if sums[center, d] > 0 else 0):
                mean = sums[center, feature] / sums[center, d]
                changed |= mean != centers[center, feature]
                centers[center, feature] = mean
            if changed:
                moved[n_moved] = center
                n_moved += 1
        if n_moved == 0:
            break
    return float(errors.sum())


@kernel
def _distance(cells: Floats, cell: int, centers: Floats, center: int) -> float:
    total = 0.0
    for feature in range(cells.shape[1]):
        total += (cells[cell, feature] - centers[center, feature]) ** 2
    return total


@kernel
def _place(centers: Floats, center: int, cells: Floats, cell: int) -> None:
    for feature in range(cells.shape[1]):
        centers[center, feature] = cells[cell, feature]


@kernel
def _draw(shares: Floats, uniform: float) -> int:
    left = uniform * shares.sum()
    for index in range(len(shares)):
        left -= shares[index]
        if left < 0:
            return index
    return len(shares) - 1
