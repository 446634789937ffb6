"""How far two labellings of the same rows agree: the adjusted Rand index of Hubert and Arabie (1985)."""

import math

import numpy as np

from skmeans_node.arrays import Floats, exact_sum, ordered_sum

_LOUDEST = 0.2  # with more noise, the index is withheld


def adjusted_rand(table: Floats, noise: float = 0.0) -> tuple[float | None, float | None]:
    """With its noise, from that in each cell. Noise adds to every square, and that is taken off."""
    across, down, n = ordered_sum(table, axis=1), ordered_sum(table), exact_sum(table)

    def pairs(counts: Floats) -> float:
        return (exact_sum(counts * (counts - 1)) - table.size * noise * noise) / 2

    together, in_one, in_other, every = map(pairs, (table, across, down, np.array([n])))
    if every <= 0:
        return None, None
    expected, most = in_one * in_other / every, (in_one + in_other) / 2
    if most <= expected:  # both put all rows together, or both put them all apart
        return (None if noise else 1.0), None
    index = (together - expected) / (most - expected)
    if not noise:
        return index, None
    of_expected = (across[:, None] * in_other + down * in_one - expected * n) / every
    slopes = (table - of_expected - index * ((across[:, None] + down) / 2 - of_expected)) / (most - expected)
    doubt = noise * math.sqrt(exact_sum(np.square(slopes)))
    return (min(1.0, max(-0.5, index)), doubt) if doubt <= _LOUDEST else (None, None)


def matching_order(table: Floats) -> list[int]:
    """The table's columns, ordered so that as many rows as can be lie on its diagonal."""
    from scipy.optimize import linear_sum_assignment  # slow to import, and few jobs need it

    matched: list[int] = linear_sum_assignment(np.rint(table), maximize=True)[1].tolist()
    return matched + [at for at in range(table.shape[1]) if at not in matched]
