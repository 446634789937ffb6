"""What the noised totals have shown so far of each column's values, mean and variance, and how surely.

Only correctly rounded operations are used, so every site derives the same bits. Shapes: d features.
"""

import math

import numpy as np

from skmeans_node.arrays import Bools, Floats, ordered_sum
from skmeans_node.compute.kernels.grids import OFFSET_WEIGHT, SQUARE_WEIGHT, UNIT, octave_edges, row_weight
from skmeans_node.features.plan import Interval
from skmeans_node.methods.dp.declared import Domain
from skmeans_node.planning.two_valued import declared_pairs
from skmeans_node.privacy.dp import noise_in_rows
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.fields import Fill
from skmeans_node.stats.sums import ClusterMoments

_FEWEST_DEVIATIONS = 2.5  # that a window reaches to each side
_DEVIATIONS_IN_DOUBT = 1.5  # while the spread is lost in the noise, closing in matters more than the tails
_VARIANCE_NOISE = 0.15  # a window widens until the noise is this share of the variance, to take in long tails
_MUCH_WIDER, _CUT_DOUBT = 1.5, 0.2  # times the last window; of the variance read so far
_PINPOINT = 0.005  # of the way to the further bound
_FAR_IN = 0.05  # of the bounds
_GOOD_ENOUGH = 0.08  # noise, as a share of the variance
_LIKELY = 2.0  # standard deviations of noise
_CLEARLY = 3.0
_BEYOND_CHANCE = 4.0
_BEYOND_MANY_CHANCES = 4.5  # a column has many octaves
_PLENTY = 200.0  # with fewer values, a window that is wider than need be drowns the spread
_OCTAVE_SQUARE, _OCTAVE_DOUBT = 0.5, 0.4  # a row's distance² as a share of its octave's edge²; how far off that is


class ColumnEstimates:
    def __init__(self, domain: Domain, whole_noise: float, *, sets_scales: bool = True) -> None:
        # Without scaling, a spread that reads high does little harm, and one that leaves out a far group does much.
        self._proof = _BEYOND_CHANCE if sets_scales else _LIKELY
        self.layout = domain.layout
        self.radii = (domain.high - domain.low) / 2  # of the window in which each feature was last measured
        self._domain, self._whole_noise, self._is_numeric = domain, whole_noise, ~domain.layout.is_one_hot
        self._least_radii = np.zeros(len(self.radii))
        self._unseen_variance = np.square(self.radii)  # that of as many far rows as the noise would hide
        self._has_shown_spread = np.zeros(len(self.radii), bool)  # a wider, noisier window does not undo that
        self._rows, self._missing = _Average(), _Average()
        self._mean, self._variance = _Average(), _Average()

    def absorb_sums(
        self, asked: Bools, parts: int, centers: Floats, radii: Floats, n_rows: float, terms: Floats
    ) -> None:
        (offsets, squares, missing), noise = terms, self.noise(asked, parts)
        if self._rows.is_empty:
            self._first_reading = centers, radii, terms, noise
        self._rows.add(np.array([n_rows]), np.array([noise * UNIT / row_weight(self._n_columns(asked))]))
        self._missing.add(missing, np.full(len(missing), noise), asked)

        counts = np.maximum(self.counts, 2 * noise)
        shifts = np.clip(offsets / counts, -1, 1)
        mean = np.where(self._is_numeric, centers + radii * shifts, shifts)
        self._mean.add(mean, np.where(self._is_numeric, radii * UNIT / OFFSET_WEIGHT, 1.0) * noise / counts, asked)
        # An error in the mean enters the variance too, as far as the window is off centre.
        doubts = np.sqrt(np.square(UNIT / SQUARE_WEIGHT) + np.square(2 * shifts * UNIT / OFFSET_WEIGHT))
        variance = np.square(radii) * (np.clip(squares / counts, 0, 1) - np.square(shifts))
        self._absorb_variance(variance, np.square(radii) * doubts * noise / counts, asked, radii)
        self._has_shown_spread |= ~self.unclear

    def _absorb_variance(self, value: Floats, noise: Floats, asked: Bools, radii: Floats) -> None:
        """A narrower window may have cut off a tail, however precise its reading. A clear and higher one proves it."""
        average, is_wider = self._variance, radii > self.radii
        if not average.is_empty:
            doubt = np.where(radii > _MUCH_WIDER * self.radii, _CUT_DOUBT * average.value, 0.0)
            is_outdone = is_wider & (value > _BEYOND_CHANCE * noise) & (value > average.value)
            average.replace(average.value, np.maximum(average.noise, np.where(is_outdone, 10 * noise, doubt)), is_wider)
        average.add(value, noise, asked)
        self.radii = radii

    def absorb_distances(self, asked: Bools, parts: int, counts: Floats) -> None:
        """Later windows take in every octave that clearly holds rows. Windows that had cut them off are forgotten."""
        noise = noise_in_rows(self._whole_noise, parts) * math.sqrt(asked.sum())
        holds_rows = counts > _BEYOND_MANY_CHANCES * noise
        is_likely = (counts > _LIKELY * noise) & (self.counts > _PLENTY * noise)[:, None]
        for octave in reversed(range(counts.shape[1] - 1)):  # a tail that goes on outwards needs less proof
            holds_rows[:, octave] |= holds_rows[:, octave + 1] & is_likely[:, octave]
        edges = np.where(holds_rows, octave_edges(self.reaches), 0.0)
        self._least_radii = edges.max(axis=1)
        self._has_shown_spread |= (counts > _BEYOND_MANY_CHANCES * noise).sum(axis=1) > 1  # equal values share one
        self._unseen_variance = np.square(self.reaches) * noise / self.counts
        variance = _OCTAVE_SQUARE * ordered_sum(counts * np.square(edges), axis=1) / self.counts
        was_cut = (self._least_radii > self.radii) & (variance > (1 + _OCTAVE_DOUBT) * self._variance.value)
        self._variance.replace(variance, _OCTAVE_DOUBT * variance, was_cut)
        self._mean.replace(self._mean.value, np.sqrt(variance) / 2, was_cut)

    def windows(self, asked: Bools, parts: int) -> Floats:
        """The radii that suit a round at this price."""
        if self._mean.is_empty:
            return self.radii
        at_most = np.maximum(self._variance.value, 0) + self._variance.noise
        for_tails = np.sqrt(_VARIANCE_NOISE * self.counts / self.noise(asked, parts))
        deviations = np.where(self.unclear, _DEVIATIONS_IN_DOUBT, np.maximum(for_tails, _FEWEST_DEVIATIONS))
        radii = np.maximum(deviations * np.sqrt(at_most) + self._mean.noise, self._least_radii)
        return np.asarray(np.clip(radii, self.reaches * 1e-9, self.reaches))

    def noise(self, asked: Bools, parts: int) -> float:
        """In a count of missing cells, in a round of `WindowSums`."""
        n_columns = self._n_columns(asked)
        return noise_in_rows(self._whole_noise, parts) * math.sqrt(n_columns + row_weight(n_columns) ** 2 / UNIT**2)

    def _n_columns(self, asked: Bools) -> int:
        return self.layout.n_cells(asked)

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
    def centers(self) -> Floats:
        """The means, or before any is known the middle of the bounds."""
        if self._mean.is_empty:
            return self._domain.low + self.radii
        return self._domain.confine(self._mean.value[None]).ravel()

    @property
    def reaches(self) -> Floats:
        """From each centre to the further bound."""
        return np.maximum(self._domain.high - self.centers, self.centers - self._domain.low)

    @property
    def unclear(self) -> Bools:
        """The numeric features whose spread may be mostly noise, however high it reads."""
        return (self._variance.value < self._proof * self._variance.noise) & self._is_numeric

    @property
    def _is_pinpoint(self) -> Bools:
        is_faint = self._variance.value < _CLEARLY * self._variance.noise
        return is_faint & ~self._has_shown_spread & (self.radii < _PINPOINT * self.reaches)

    @property
    def vague(self) -> Bools:
        return (self._variance.noise > _GOOD_ENOUGH * self._variance.value) & self._is_numeric

    @property
    def lost(self) -> Bools:
        """The numeric features whose spread is below its noise, or still unclear far inside the bounds."""
        is_far_in = self.radii < _FAR_IN * (self._domain.high - self._domain.low)
        is_faint = self._variance.value < self._variance.noise * np.where(is_far_in, _CLEARLY, 1.0)
        return (is_faint & self._is_numeric) | self._is_pinpoint

    def frame(self, scale: str, fill: Fill) -> PooledScale:
        """No variance is below its own noise, or a column that reads constant would be scaled up without limit."""
        low, high, mean, noise = self._domain.low, self._domain.high, self.centers, self._mean.noise
        measured = np.maximum(self._variance.value, self._variance.noise)
        if scale != "none":  # nearly all values are equal, and the few others must not outweigh every other column
            measured = np.where(self._is_pinpoint, self._unseen_variance, measured)
        numeric = np.clip(measured, np.square((high - low) * 1e-12), np.square((high - low) / 2))
        doubt = _CLEARLY * (self._variance.noise + noise)
        pairs = declared_pairs(self.layout, Interval(low, high), mean, self._variance.value, doubt)
        share = np.clip(mean - low, np.minimum(noise, 0.5), np.maximum(1 - noise, 0.5))
        variance = np.where(self._is_numeric & np.isnan(pairs[0]), numeric, np.maximum(share * (1 - share), 1e-24))
        moments = np.concatenate([[self.n_rows], self.counts, mean, variance])
        frame = PooledScale.of(self.layout, moments, scale, fill, value_limits=Interval(low, high))
        return frame.with_pairs(pairs).rescaled(self.layout, scale, variance)

    def within_bounds(self, frame: PooledScale) -> tuple[ClusterMoments, float]:
        """One line from the first round, whose windows are the bounds; and the noise in a count of missing cells."""
        centers, radii, (offsets, squares, missing), noise = self._first_reading
        anchors, units = np.where(self._is_numeric, [centers, radii], [[0.0], [1.0]])
        n = np.maximum(self.n_rows - missing, 1.0)
        found = ClusterMoments.around(
            anchors,
            np.stack([n, units * offsets, units * units * squares]),
            math.sqrt(noise * noise + self.n_rows_noise * self.n_rows_noise),
            np.where(self._is_numeric, radii * UNIT / OFFSET_WEIGHT, 1.0) * noise,
            units * units * noise * UNIT / SQUARE_WEIGHT,
        )
        mean, is_share = self._domain.confine(found.mean[None])[0], self.layout.is_one_hot | frame.plan.is_two_valued
        of_shares = (mean - self._domain.low) * (self._domain.high - mean)
        variance, doubt = np.where(is_share, [of_shares, found.noise], [found.variance, found.variance_noise])
        return ClusterMoments(*(each[None] for each in (n, mean, variance, found.noise, doubt))), noise


class _Average:
    """Of several noisy readings, each weighted by its precision."""

    value: Floats
    noise: Floats
    is_empty = True

    def add(self, value: Floats, noise: Floats, measured: Bools | bool = True) -> None:
        if self.is_empty:
            self.value, self.noise, self.is_empty = value, noise, False
        else:
            gain = 1 / (1 + np.square(noise / self.noise))
            self.replace(self.value + gain * (value - self.value), noise * np.sqrt(gain), measured)

    def replace(self, value: Floats, noise: Floats, which: Bools | bool) -> None:
        self.value, self.noise = np.where(which, value, self.value), np.where(which, noise, self.noise)
