"""Which numeric columns hold just two values, such as 0 and 1, or 1 and 2. They are treated like two levels.

Values of a and b with the mean m have the variance (m − a)(b − m). So the pooled moments suggest a few pairs of round
numbers for a column, and the sites count the values that are neither of a pair. Under dp and in collections nothing
can be counted, and the only pair is that of the declared bounds. Pairs are (2, d), with NaN for any other feature.
"""

import math
from dataclasses import replace

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.features.columns import Layout
from skmeans_node.features.plan import Interval
from skmeans_node.privacy.lasting import version_rows
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.stats.counts import OtherValues, shared_noise

_MOST_STEPS = 20  # between the two values, in a power of ten
_POWERS = np.array([float(f"1e{power}") for power in range(-6, 10)])
_WIDTHS, _OFFSETS = np.array([(n, at) for n in range(1, _MOST_STEPS + 1) for at in range(-1, n + 1)], np.float64).T
_MOST_PAIRS = 6
_ROUNDING = 1e-9
_FITS = 6.0  # standard deviations of noise, as are the next three
_NONE_OTHER = 4.0
_RARER_OF_NEIGHBOURS, _RARER_OF_OTHERS = 2.5, 8.0
_LEAST_VARIANCE = 0.8  # of what declared bounds allow; values that are spread evenly between them have a third


async def with_counted_pairs(rounds: Rounds, rows: OwnRows, frame: PooledScale) -> PooledScale:
    pairs, count_noise = np.full((2, len(frame.counts)), np.nan), rounds.level.count_noise
    candidates = {
        at: likely
        for at in _plain_numbers(frame.layout)
        if (likely := _likely_pairs(frame.counts[at], frame.grid.mean[at], frame.variance[at], count_noise))
    }
    if not candidates:
        return frame
    features, width = list(candidates), max(map(len, candidates.values()))
    asked = np.array([own + [(math.inf, math.inf)] * (width - len(own)) for own in candidates.values()])
    share = shared_noise(rounds.party.n_sites)
    names = [frame.layout.names[at] for at in features]
    query = OtherValues(features=features, columns=names, pairs=packed(asked), noise_share=share)
    others = await rounds.agreed(query, rows)
    for at, counts in zip(features, others, strict=True):
        low, high = candidates[at][best := int(counts[: len(candidates[at])].argmin())]
        mean, noise = frame.grid.mean[at], count_noise * share
        # In a column that is nearly all zeros, a few values of any size would pass for noise.
        n_rarer = frame.counts[at] * min(mean - low, high - mean) / (high - low)
        needed = _RARER_OF_NEIGHBOURS if high - low == 1 else _RARER_OF_OTHERS
        if counts[best] <= min(_NONE_OTHER * noise, n_rarer - needed * noise):
            pairs[:, at] = low, high
    if not rounds.level.is_exact:  # noise must not carry a mean past the two values
        ends = np.where(np.isnan(pairs), [frame.limits.low, frame.limits.high], pairs)
        frame = replace(frame, limits=Interval(*ends))
    return frame.with_pairs(pairs)


def declared_pairs(layout: Layout, bounds: Interval, mean: Floats, variance: Floats, doubt: Floats) -> Floats:
    """Bounds that are neighbouring whole numbers, unless the variance is too small for them by more than `doubt`."""
    is_pair = np.isin(np.arange(len(mean)), _plain_numbers(layout))
    is_pair &= (bounds.high == bounds.low + 1) & (bounds.low == np.rint(bounds.low)) & np.isfinite(bounds.low)
    pairs = np.where(is_pair, [bounds.low, bounds.high], np.nan)
    return np.where(variance + doubt >= _LEAST_VARIANCE * (mean - pairs[0]) * (pairs[1] - mean), pairs, np.nan)


def _plain_numbers(layout: Layout) -> list[int]:
    blocks = zip(layout.inputs, layout.blocks, strict=True)
    return [block[0] for column, block in blocks if not (column.levels or column.transform)]


def _likely_pairs(n: float, mean: float, variance: float, count_noise: float) -> list[tuple[float, float]]:
    """Those that fit the moments, with the roundest first."""
    std = math.sqrt(variance)
    powers = _POWERS[(std <= _POWERS * _MOST_STEPS) & (2 * std * math.sqrt(n) >= _POWERS), None]
    firsts = np.floor(mean / powers) - _OFFSETS
    # A decimal in a file reads as a quotient of whole numbers, which a product with 0.1 need not equal.
    lows, highs = (
        np.where(powers < 1, steps / np.rint(np.maximum(1 / powers, 1)), steps * powers).ravel()
        for steps in (firsts, firsts + _WIDTHS)
    )
    gaps, rows = highs - lows, float(version_rows(n))
    noise = count_noise * (gaps * np.maximum(rows * std, gaps) + rows * variance) / max(n, 1.0)
    noise += _ROUNDING * gaps * (gaps + abs(mean))
    misfit = np.abs((mean - lows) * (highs - mean) - variance)
    fitting = np.flatnonzero((misfit < _FITS * noise) & (gaps > 0))
    unlikeliness = (noise[fitting] + np.square(misfit[fitting]) / noise[fitting]) * _WIDTHS[fitting % len(_WIDTHS)]
    ranked = fitting[np.argsort(unlikeliness, kind="stable")]
    return list(dict.fromkeys(zip((lows[ranked] + 0.0).tolist(), highs[ranked].tolist(), strict=True)))[:_MOST_PAIRS]
