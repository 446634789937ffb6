"""Each column's mean and variance, from a few cheap rounds that close in on it.

The first round looks at the declared bounds, and each later one at a window round the mean so far. Noise
grows with the window, so loose bounds cost a round or two rather than the result. Every site works the
windows out for itself, with correctly rounded operations, so all derive the same bits. Shapes: d features.
"""

import math

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.compute.clip_weights import OFFSET_WEIGHT, SQUARE_WEIGHT, UNIT, row_weight
from skmeans_node.features.plan import Interval
from skmeans_node.methods.dp.declared import Domain
from skmeans_node.methods.dp.readings import PARTS, noise_in_rows
from skmeans_node.methods.dp.step import MOST_SCALING_ROUNDS
from skmeans_node.rounds.frame import Frame

_FIRST_PARTS = PARTS * 3 // 100
_LATER_PARTS = {"standard": PARTS * 7 // 100, "none": PARTS * 2 // 100}
_FEWEST_DEVIATIONS = 2.5  # that a window reaches to each side
_DEVIATIONS_IN_DOUBT = 1.5  # while the spread is lost in the noise, closing in matters more than the tails
_VARIANCE_NOISE = 0.15  # a window widens until the noise is this share of the variance, to take in long tails
_PLENTY = 100  # rows, in standard deviations of noise
_FAR_IN = 0.05  # of the bounds
_WORTH_A_ROUND = 0.7  # a window that would shrink to less than this is measured again
_GOOD_ENOUGH = 0.08  # noise, as a share of the variance
_MOST_REFINING_ROUNDS = 4
_CLEARLY = 3.0  # standard deviations of noise
_BEYOND_CHANCE = 4.0


class Scaling:
    def __init__(self, domain: Domain, scale: str, whole_noise: float) -> None:
        layout, low, high = domain.layout, domain.low, domain.high
        self._confine = domain.confine
        self.layout, self._low, self._high, self._scale, self._whole_noise = layout, low, high, scale, whole_noise
        self._is_mark = layout.is_mark
        self.centers, self.radii = low + (high - low) / 2, (high - low) / 2  # the next round's windows
        self.asked: Bools = np.ones(len(low), bool)
        self.parts = _FIRST_PARTS
        self.is_done = False
        self._n_rounds = 0
        self._rows, self._missing = _Average(), _Average()
        self._mean, self._variance = _Average(), _Average()

    def absorb(self, n_rows: float, terms: Floats) -> None:
        n_columns = self._n_columns(self.asked)
        noise = self._noise(n_columns)
        offsets, squares, missing = terms
        self._rows.add(np.array([n_rows]), np.array([noise * UNIT / row_weight(n_columns)]))
        self._missing.add(missing, np.full(len(missing), noise), self.asked)

        counts = np.maximum(self.counts, 2 * noise)
        shifts = np.clip(offsets / counts, -1, 1)
        mean = np.where(self._is_mark, shifts, self.centers + self.radii * shifts)
        mean_noise = np.where(self._is_mark, 1.0, self.radii * UNIT / OFFSET_WEIGHT) * noise / counts
        self._mean.add(mean, mean_noise, self.asked)
        # An error in the mean enters the variance too, as far as the window is off centre.
        terms = np.square(UNIT / SQUARE_WEIGHT) + np.square(2 * shifts * UNIT / OFFSET_WEIGHT)
        variance = np.square(self.radii) * (np.clip(squares / counts, 0, 1) - np.square(shifts))
        self._variance.add(variance, np.square(self.radii) * np.sqrt(terms) * noise / counts, self.asked)
        self._n_rounds += 1
        self._plan(counts)

    def _plan(self, counts: Floats) -> None:
        """A later round goes to the columns that need it. The fewer they are, the less noise each gets."""
        self.parts, n_columns = _LATER_PARTS[self._scale], len(self.layout.inputs)
        shrinks = self._windows(counts, n_columns) < _WORTH_A_ROUND * self.radii
        vague = self._variance.noise > _GOOD_ENOUGH * self._variance.value
        if self._n_rounds > 1:
            are_few = 2 * int((vague & ~self._is_mark).sum()) <= n_columns
            refined = self._scale == "standard" and self._n_rounds < _MOST_REFINING_ROUNDS and are_few
            # With this many rows a spread should be plain, so one that barely shows may be chance.
            plenty = counts > _PLENTY * self._noise(n_columns)
            doubted = plenty & (self._variance.value < _CLEARLY * self._variance.noise)
            self.asked = (shrinks | doubted | (vague & refined)) & ~self._is_mark
        self.is_done = not self.asked.any() or self._n_rounds == MOST_SCALING_ROUNDS
        if not self.is_done:
            windows = self._windows(counts, self._n_columns(self.asked))
            self.centers, self.radii = self.mean, np.where(self.asked, windows, self.radii)

    def _windows(self, counts: Floats, n_columns: int) -> Floats:
        at_most = np.maximum(self._variance.value, 0) + self._variance.noise
        shows = self._variance.value > 2 * self._variance.noise
        for_tails = np.sqrt(_VARIANCE_NOISE * counts / self._noise(n_columns))
        deviations = np.maximum(for_tails, np.where(shows, _FEWEST_DEVIATIONS, _DEVIATIONS_IN_DOUBT))
        furthest = np.maximum(self._high - self.mean, self.mean - self._low)
        windows: Floats = np.clip(deviations * np.sqrt(at_most) + self._mean.noise, furthest * 1e-9, furthest)
        return windows

    def _n_columns(self, asked: Bools) -> int:
        return sum(bool(asked[block[0]]) for block in self.layout.blocks)

    def _noise(self, n_columns: int) -> float:
        weight = row_weight(n_columns)
        return noise_in_rows(self._whole_noise, self.parts) * math.sqrt(n_columns + weight * weight / UNIT**2)

    @property
    def n_rows(self) -> float:
        return min(max(1.0, float(self._rows.value[0])), 2.0**48)

    @property
    def n_rows_noise(self) -> float:
        return float(self._rows.noise[0])

    @property
    def counts(self) -> Floats:
        """Values present. Gaps that may be mere noise count as none."""
        missing = np.where(self._missing.value > _CLEARLY * self._missing.noise, self._missing.value, 0.0)
        return np.maximum(self.n_rows - missing, 1.0)

    @property
    def mean(self) -> Floats:
        return self._confine(self._mean.value[None]).ravel()

    @property
    def variance(self) -> Floats:
        """Never below its own noise, or a column that reads constant would be scaled up without limit."""
        share = np.clip(self.mean, np.minimum(self._mean.noise, 0.5), np.maximum(1 - self._mean.noise, 0.5))
        measured = np.maximum(self._variance.value, self._variance.noise)
        width = self._high - self._low
        numeric = np.clip(measured, np.square(width * 1e-12), np.square(width / 2))
        return np.where(self._is_mark, np.maximum(share * (1 - share), 1e-24), numeric)

    @property
    def lost(self) -> Bools:
        """The numeric features whose spread is below its noise, or still unclear far inside the bounds."""
        value, noise = self._variance.value, self._variance.noise
        is_far_in = self.radii < _FAR_IN * (self._high - self._low)
        return (value < noise * np.where(is_far_in, _CLEARLY, 1.0)) & ~self._is_mark

    @property
    def rough(self) -> Bools:
        """The numeric features whose spread may be mostly noise, though it reads higher."""
        return (self._variance.value < _BEYOND_CHANCE * self._variance.noise) & ~self._is_mark & ~self.lost

    def frame(self) -> Frame:
        opened = np.concatenate([[self.n_rows], self.counts, self.mean, self.variance])
        return Frame.of(self.layout, opened, self._scale, "mean", value_limits=Interval(self._low, self._high))


class _Average:
    """Of several noisy readings, each weighted by its precision."""

    value: Floats
    noise: Floats

    def __init__(self) -> None:
        self._is_empty = True

    def add(self, value: Floats, noise: Floats, measured: Bools | bool = True) -> None:
        if not self._is_empty:
            gain = 1 / (1 + np.square(noise / self.noise))
            value = np.where(measured, self.value + gain * (value - self.value), self.value)
            noise = np.where(measured, noise * np.sqrt(gain), self.noise)
        self.value, self.noise, self._is_empty = value, noise, False
