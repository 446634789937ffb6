"""The second half of the start: P1 merges the public cells to k centres.

Weighted k-means++ seeds them. Then each swap moves the centre that is missed least to a badly served cell, and is
kept if the error falls. It uses no BLAS and no threads, so that a replay gives the same bits.
Shapes: m cells, d features, k centres.
"""

from typing import NamedTuple

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.jit import kernel

_SWAPS_PER_CENTER = 12
_SWAP_WORK = 6e7  # swaps × cells × (features + 8); it keeps the largest merges to a second or two
_FEWEST_SWAPS_PER_CENTER = 2
_STEPS_PER_SWAP = 2
_MOST_STEPS = 100
_TRIES_PER_START = 4
_ALL_TRIES_WORK = 1e8  # tries × cells × k × features


class _Cells(NamedTuple):
    means: Floats  # (d, m), so that the loops over cells are vectorised
    weights: Floats  # (d, m)


class _Merge(NamedTuple):
    centers: Floats  # (k, d)
    costs: Floats  # (k, m): what each cell would add to the error at each centre
    owners: Ints  # (m,)
    errors: Floats  # (m,): its cost at its owner


def merge(cells: Floats, weights: Floats, k: int, n_starts: int, rng: np.random.Generator) -> list[Floats]:
    """Up to `n_starts` different sets of centres. `weights` are the cells' rows (m,), or their values (m, d).

    The cells only approximate the rows, so their best merge need not lead to the best clustering. The
    first start is searched hardest; the others are searched less, and so differ from it.
    """
    m, d = cells.shape
    if m <= k:
        return [cells]
    by_feature = _Cells(np.array(cells.T, order="C"), np.array(np.broadcast_to(weights.T, (d, m)), order="C"))
    most_swaps = int(np.clip(_SWAP_WORK / (m * (d + 8)), _FEWEST_SWAPS_PER_CENTER * k, _SWAPS_PER_CENTER * k))
    n_tries = int(np.clip(_ALL_TRIES_WORK / (cells.size * k), n_starts, _TRIES_PER_START * n_starts))
    found: dict[bytes, tuple[float, Floats]] = {}
    for attempt in range(n_tries if n_starts > 1 else 1):
        best, tried = (_Merge(np.empty((k, d)), np.empty((k, m)), np.zeros(m, np.int64), np.empty(m)) for _ in range(2))
        _search(by_feature, best, tried, rng.random(k), rng.random((most_swaps >> min(attempt, 8), 1 + k)))
        _, first_cells, groups = np.unique(best.owners, return_index=True, return_inverse=True)
        grouping = first_cells[groups]  # the same however the centres are numbered
        found.setdefault(grouping.tobytes(), (float(best.errors.sum()), best.centers))
    return [centers for _, centers in sorted(found.values(), key=lambda start: start[0])[:n_starts]]


@kernel
def _search(cells: _Cells, best: _Merge, tried: _Merge, seed_draws: Floats, swap_draws: Floats) -> None:
    k, m = best.costs.shape
    for cell in range(m):
        best.errors[cell] = cells.weights[0, cell]
    for center in range(k):
        _place(cells, best, center, _draw(best.errors, seed_draws[center]))
        for cell in range(m):
            if center == 0 or best.costs[center, cell] < best.errors[cell]:
                best.errors[cell], best.owners[cell] = best.costs[center, cell], center
    touched = np.ones(k, np.bool_)
    least = _settle(cells, best, touched, np.int64(_MOST_STEPS))
    _copy(best, tried, touched)
    seconds, arrival, losses = _second_costs(best), np.empty(m), np.empty(k)

    for draws in swap_draws:
        target = _draw(best.errors, draws[0])
        _measure(cells, cells.means[:, target].copy(), arrival)
        losses[:] = 0.0
        for cell in range(m):
            losses[best.owners[cell]] += min(seconds[cell], arrival[cell]) - min(best.errors[cell], arrival[cell])
        leaving = 0
        for center in range(k):
            losses[center] /= draws[1 + center] + 0.01  # chance lets a costlier centre go now and then
            leaving = center if losses[center] < losses[leaving] else leaving
            touched[center] = False
        touched[leaving] = True
        _place(cells, tried, leaving, target)
        if _settle(cells, tried, touched, np.int64(_STEPS_PER_SWAP)) < least:
            least = _settle(cells, tried, touched, np.int64(_MOST_STEPS))
            _copy(tried, best, touched)
            seconds = _second_costs(best)
        else:
            _copy(best, tried, touched)


@kernel
def _settle(cells: _Cells, state: _Merge, touched: Bools, n_steps: np.int64) -> float:
    """Weighted Lloyd, in place. `touched` marks the centres that have changed, and gains those that it moves."""
    (k, m), d = state.costs.shape, len(cells.means)
    costs, owners, errors = state.costs, state.owners, state.errors
    moved, changed, sums = touched.copy(), touched.copy(), np.empty((2, k, d))
    for step in range(n_steps + 1):
        before = owners.copy()
        for cell in range(m):
            if moved[owners[cell]]:  # only then can a centre that stood still win it
                errors[cell] = np.inf
                for center in range(k):
                    if costs[center, cell] < errors[cell]:
                        errors[cell], owners[cell] = costs[center, cell], center
        for center in range(k):
            for cell in range(m if moved[center] else 0):
                if costs[center, cell] < errors[cell]:
                    errors[cell], owners[cell] = costs[center, cell], center
        for cell in range(m):
            if before[cell] != owners[cell]:
                changed[before[cell]] = changed[owners[cell]] = True
        if step == n_steps or _total(changed) == 0:
            break

        for center in range(k):
            for feature in range(d if changed[center] else 0):
                sums[0, center, feature] = sums[1, center, feature] = 0.0
        for cell in range(m):
            for feature in range(d if changed[owners[cell]] else 0):
                sums[0, owners[cell], feature] += cells.weights[feature, cell]
                sums[1, owners[cell], feature] += cells.weights[feature, cell] * cells.means[feature, cell]
        for center in range(k):
            moved[center] = False
            for feature in range(d if changed[center] and sums[0, center, 0] > 0 else 0):
                mean = sums[1, center, feature] / sums[0, center, feature]
                moved[center] |= mean != state.centers[center, feature]
                state.centers[center, feature] = mean
            if moved[center]:
                _measure(cells, state.centers[center], costs[center])
            touched[center] |= moved[center]
            changed[center] = False
    return _total(errors)


@kernel
def _measure(cells: _Cells, center: Floats, costs: Floats) -> None:
    for cell in range(len(costs)):
        costs[cell] = 0.0
    for feature in range(len(center)):
        means, weights, coordinate = cells.means[feature], cells.weights[feature], center[feature]
        for cell in range(len(costs)):
            costs[cell] += weights[cell] * (means[cell] - coordinate) ** 2


@kernel
def _place(cells: _Cells, state: _Merge, center: int, cell: int) -> None:
    for feature in range(len(cells.means)):
        state.centers[center, feature] = cells.means[feature, cell]
    _measure(cells, state.centers[center], state.costs[center])


@kernel
def _second_costs(state: _Merge) -> Floats:
    seconds = np.full(len(state.owners), np.inf)
    for center in range(len(state.costs)):
        for cell in range(len(seconds)):
            is_second = state.owners[cell] != center and state.costs[center, cell] < seconds[cell]
            seconds[cell] = state.costs[center, cell] if is_second else seconds[cell]
    return seconds


@kernel
def _copy(source: _Merge, target: _Merge, touched: Bools) -> None:
    for cell in range(len(source.owners)):
        target.owners[cell], target.errors[cell] = source.owners[cell], source.errors[cell]
    for center in range(len(touched)):
        for feature in range(source.centers.shape[1] if touched[center] else 0):
            target.centers[center, feature] = source.centers[center, feature]
        for cell in range(len(source.owners) if touched[center] else 0):
            target.costs[center, cell] = source.costs[center, cell]


@kernel
def _draw(shares: Floats, uniform: float) -> int:
    left = uniform * _total(shares)
    for index in range(len(shares)):
        left -= shares[index]
        if left < 0:
            return index
    return len(shares) - 1


@kernel
def _total(values: Floats | Bools) -> float:
    """With numpy's own, loading these kernels would import much of numba's compiler."""
    total = 0.0
    for value in values:
        total += value
    return total
