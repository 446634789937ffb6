"""Fences for contributed values: bounds can be wide, and one far value must not show in a column's moments.

First a sample narrows the bounds to the stretch that holds all but a few values on each side. The fence lies four such
widths further out, and moves on outward while a group that could be published lies beyond it. Only yes or no is opened
about a count, against a secret threshold, so a lone value changes no answer by its size. Where the bounds lie
within the fences, as sensible ones do, the full table is not touched. Arrays are (2, d): the low side, then the high.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.contributions.cells import SharedCells
from skmeans_node.contributions.terms import VALUE_BITS
from skmeans_node.mpc.arithmetic import is_negative
from skmeans_node.mpc.shares import Bits, Shares, as_words

Reveal = Callable[[Shares], Awaitable[Ints]]

_PARTS = 8  # into which a step cuts a stretch
_STEP = 4
_COUNT_BITS = 16  # enough for a sample
_SIDES = np.array([[-1], [1]])


@dataclass(frozen=True)
class Extent:
    """Where the values lie, on the features' rulers. It is public."""

    fences: Ints  # (2, d)
    center: Ints  # (d,)
    span: Ints  # (d,): about how far apart ordinary values lie at most

    @property
    def widest(self) -> Ints:
        """(d,): the furthest that two values of the bulk, or of a group beyond it, can lie apart."""
        widest: Ints = np.minimum(self.fences[1] - self.fences[0], _STEP * np.maximum(self.span, 1))
        return widest

    @classmethod
    def of_bounds(cls, cells: SharedCells) -> "Extent":
        tops = np.array([ruler.top for ruler in cells.rulers])
        return cls(np.stack([0 * tops, tops]), tops // 2, tops)


async def find_fences(
    cells: SharedCells, is_numeric: Bools, fewest: Shares, reveal: Reveal
) -> tuple[SharedCells, Extent]:
    """The cells clamped to the fences, and those fences. `fewest` (2, d) is how many values make a group."""
    engine, bounds = cells.engine, Extent.of_bounds(cells).fences
    bulk = await _bulk(cells.sample(), bounds.copy(), is_numeric.copy(), fewest, reveal)
    width, cells = bulk[1] - bulk[0], replace(cells, values=cells.values.copy())
    margins, passed = np.tile(_STEP * width, (2, 1)), np.zeros_like(bounds)
    is_open = np.tile(is_numeric, (2, 1))
    while True:
        fences = np.clip(bulk + _SIDES * margins, *bounds)
        if not (is_open := is_open & (fences != bounds)).any():
            return cells, Extent(fences, bulk.sum(axis=0) // 2, np.maximum(width, passed.max(axis=0)))
        for side, feature in np.argwhere(is_open).tolist():
            excess, is_beyond = await _beyond(cells, feature, side, fences[side, feature])
            count = (await engine.numbers(is_beyond)).sum(keepdims=True)
            margin = count - fewest[side, feature : feature + 1]
            is_short = await is_negative(engine, margin, cells.n_rows.bit_length() + 6)
            if (await reveal(await engine.numbers(is_short)))[0]:
                cells.values[feature] -= await engine.keep(is_beyond, excess)
                is_open[side, feature] = False
            else:
                passed[side, feature] = margins[side, feature]
                margins[side, feature] = max(1, _STEP * margins[side, feature])


async def clamped(cells: SharedCells, lows: Floats, highs: Floats) -> SharedCells:
    """The ends are in the data's units."""
    cells = replace(cells, values=cells.values.copy())
    for feature, ruler in enumerate(cells.rulers):
        low, high = ((Fraction(ends[feature]) - ruler.origin) / ruler.unit for ends in (lows, highs))
        for side, end in enumerate((math.ceil(low), math.floor(high))):
            if 0 < end < ruler.top:
                excess, is_beyond = await _beyond(cells, feature, side, end)
                cells.values[feature] -= await cells.engine.keep(is_beyond, excess)
    return cells


async def _bulk(sample: SharedCells, ends: Ints, is_asked: Bools, fewest: Shares, reveal: Reveal) -> Ints:
    """A stretch is cut again for as long as that at least halves it."""
    engine = sample.engine
    while len(features := np.flatnonzero(is_asked)):
        part, (low, high) = sample.of_features(features), ends[:, features]
        cuts = low - (low - high - 1) * np.arange(1, _PARTS)[:, None] // _PARTS  # (cuts, d), rounded up
        offsets = part.values - part.present * as_words(cuts)[..., None]
        below = (await engine.numbers(await is_negative(engine, offsets, VALUE_BITS + 1))).sum(axis=2)
        n_values = part.present.sum(axis=1)
        tails = np.stack([below, n_values - below])
        # Of very few values, a handful would be the bulk itself.
        margins = np.stack([tails - fewest[:, None, features], 4 * tails - n_values])
        is_few = await engine.all_of(await is_negative(engine, margins, _COUNT_BITS))
        few_below, few_above = await reveal(await engine.numbers(is_few)) == 1
        ends[:, features] = np.where(few_below, cuts, low).max(axis=0), np.where(few_above, cuts - 1, high).min(axis=0)
        width = ends[1, features] - ends[0, features]
        is_asked[features] = (width > 0) & (2 * width <= high - low)
    return ends


async def _beyond(cells: SharedCells, feature: int, side: int, fence: int) -> tuple[Shares, Bits]:
    """Each value less the fence, and whether it lies beyond."""
    excess = cells.values[feature] - cells.present[feature] * np.uint64(fence)
    return excess, await is_negative(cells.engine, -excess if side else excess, VALUE_BITS + 1)
