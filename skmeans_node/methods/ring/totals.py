"""What one Π-sum opens about one model, and what follows from it. Shapes: k clusters, d features.

Standardised, the noise of one rare flag can be larger than all that the other columns have to say. So a column's
error counts only where it stands clear of that column's own noise.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skmeans_node.arrays import Floats, Ints, exact_sum, ordered_sum
from skmeans_node.privacy.lasting import ORDINARY_DEVIATIONS, OUTLIER_NOISE, row_noise, version_rows
from skmeans_node.rounds.query import PrivacyLevel
from skmeans_node.rounds.scale import PooledScale, confined
from skmeans_node.rounds.terms import COUNT_UNIT, SQUARE_NOISE_UNIT
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.stats.sums import ClusterMoments

CLEAR_DEVIATIONS = 3.0
_ROUNDING = 1e-12  # a difference this small, beside its terms, is rounding
_IMPOSSIBLE_DEVIATIONS = 10
_LOUD_SHARE = 0.02  # of a cluster's variance; noise this large in one coordinate changes which rows it gets


@dataclass(frozen=True)
class Totals:
    """Sums and squares are in steps of the grid, taken from each centre's anchor."""

    frame: PooledScale
    centers: Floats  # (k, d) as broadcast
    counts: Floats  # (k,)
    present: Floats  # (k, d) the values in each sum
    sums: Floats  # (k, d)
    squares: Floats  # (k, d)
    noise: Floats  # (d,) the variance of the noise in a sum
    error_noise: Floats  # (d,) the standard deviation of the noise in a cluster's error, in the scaled space

    @classmethod
    def split(cls, frame: PooledScale, models: Mapping[int, Floats], opened: Floats) -> dict[int, "Totals"]:
        d, g = len(frame.counts), len(frame.gapped)
        if len(opened) != sum(len(centers) * (1 + 2 * d + g) + 2 * d for centers in models.values()):
            raise ProtocolError("the totals cannot be true: they do not fit the centres")
        std = np.maximum(frame.plan.std, frame.grid.step) / frame.grid.scale
        totals = {}
        for key, centers in models.items():
            k = len(centers)
            counts, terms, gapped, opened = np.split(opened, np.cumsum([k, (2 * k + 2) * d, k * g]))
            terms = terms.reshape(2 * k + 2, d)
            present = np.repeat(counts[:, None] / COUNT_UNIT, d, axis=1)
            present[:, frame.gapped] = gapped.reshape(k, g) / COUNT_UNIT
            error_noise = np.sqrt(np.abs(terms[-1]) / SQUARE_NOISE_UNIT) * std * std
            totals[key] = cls(
                frame, centers, counts / COUNT_UNIT, present, terms[:k], terms[k:-2], terms[-2], error_noise
            )
        return totals

    @np.errstate(over="ignore", invalid="ignore")  # false totals may be of any size
    def check(self, count_noise: float) -> None:
        """Raise on totals that no set of rows could give."""
        counts, present, lost = self.counts, self.present, abs(self.counts.sum() - self.frame.n_rows)
        finite = all(
            np.isfinite(term).all() for term in (present, self.sums, self.squares, self.noise, self.error_noise)
        )
        if count_noise:
            slack = _IMPOSSIBLE_DEVIATIONS * count_noise
            counted = (counts > -slack).all() and lost < slack * math.sqrt(len(counts) + 1)
            noise = self.noise * np.sqrt(1 + np.abs(counts))[:, None]  # each row brings some of its own
            possible = counted and (self.noise >= 0).all() and (self.squares >= -_IMPOSSIBLE_DEVIATIONS * noise).all()
        else:
            whole = all((term >= 0).all() and (term == np.rint(term)).all() for term in (counts, present))
            counted = whole and lost == 0 and (present <= counts[:, None]).all()
            bound = self.squares * present * (1 + _ROUNDING)
            possible = counted and (self.squares >= 0).all() and (np.square(self.sums) <= bound).all()
        if not (finite and possible):
            raise ProtocolError("the totals cannot be true: no set of rows gives such counts and sums")

    @cached_property
    def _anchors(self) -> Floats:
        return self.frame.grid.anchors(self.centers).astype(np.float64)

    @cached_property
    def _unit(self) -> Floats:
        """One step, in the scaled space."""
        return self.frame.grid.step / self.frame.grid.scale

    @cached_property
    def _divisors(self) -> Floats:
        return np.maximum(self.present, 1.0)

    @cached_property
    def doubts(self) -> Floats:
        """(k, d) the standard deviation of the noise in a mean, in the scaled space."""
        return np.sqrt(self.noise) * self._unit / self._divisors

    @cached_property
    def means(self) -> Floats:
        """Line 7 of Algorithm 2. They land on the grid, so that a fixed point is reached exactly."""
        frame, grid = self.frame, self.frame.grid
        steps = self._anchors + np.floor(self.sums / self._divisors + 0.5)
        means = np.where(frame.constant, grid.mean, grid.origin + grid.step * steps)
        if not self.noise.any():
            return means
        # In a cluster where nobody has a flag, its share reads as noise about zero. That much is taken as zero.
        slack, low, high = CLEAR_DEVIATIONS * self.doubts * grid.scale, frame.limits.low, frame.limits.high
        means = confined(means, frame.limits, slack + frame.plan.std / 4)
        nearer = np.where(means - low <= high - means, low, high)
        is_loud = np.square(self.doubts) > _LOUD_SHARE * self.variances.sum(axis=1, keepdims=True)
        return np.where(is_loud & (np.abs(means - nearer) < slack), nearer, means)

    def moved(self, fewest_rows: float) -> Floats:
        """The means, but a coordinate with too few values to hide them stays where it was."""
        enough = (self.counts[:, None] >= fewest_rows) & (self.present >= fewest_rows)
        return np.where(enough, self.means, self.centers)

    @cached_property
    def variances(self) -> Floats:
        """(k, d) about the means, in the scaled space."""
        mean_square = self.squares / self._divisors
        variances = mean_square - np.square(self.sums / self._divisors)
        variances = np.where(variances > _ROUNDING * np.abs(mean_square), variances, 0.0) * self._unit**2
        return np.where(variances * self._divisors > CLEAR_DEVIATIONS * self.error_noise, variances, 0.0)

    @cached_property
    def errors(self) -> Floats:
        """(k,) what each cluster would add to the inertia with its centre at its mean."""
        shares = np.maximum(self.present, 0.0) / np.maximum(self.counts, 1.0)[:, None]
        errors: Floats = (self.variances * shares).sum(axis=1) * np.maximum(self.counts, 0.0)
        return errors

    @cached_property
    def measured_inertias(self) -> Floats:
        """(k, d) squared distances to the centres as broadcast, in the scaled space."""
        grid = self.frame.grid
        offsets = (self.centers - grid.origin) / grid.scale - self._anchors * self._unit
        sums, squares = self.sums * self._unit, self.squares * self._unit**2
        inertias: Floats = squares - 2 * offsets * sums + self.present * offsets**2
        return inertias

    @cached_property
    def column_noise(self) -> Floats:
        """(d,) the standard deviation of the noise in a column's inertia. The table's own counts as one cluster's."""
        return self.error_noise * math.sqrt(len(self.counts) + 1)

    @cached_property
    def inertias(self) -> Floats:
        """(k, d) as measured, and zero in the columns whose inertia may be noise alone."""
        is_clear = ordered_sum(self.measured_inertias) > CLEAR_DEVIATIONS * self.column_noise
        inertias: Floats = self.measured_inertias * (is_clear if is_clear.any() else True)
        return inertias

    @cached_property
    def inertia(self) -> float:
        return max(0.0, exact_sum(ordered_sum(self.inertias)))

    def in_data_units(self) -> tuple[Floats, Floats]:
        """Σx and Σx², each (k, d)."""
        grid, present = self.frame.grid, self.present
        anchors, sums = grid.origin + grid.step * self._anchors, grid.step * self.sums
        return sums + present * anchors, grid.step**2 * self.squares + 2 * anchors * sums + present * anchors**2


_ORDINARY_VARIANCE = 1.2  # of the pooled variance; a cluster has no more without far rows


def cluster_moments(totals: Totals, order: Ints, level: PrivacyLevel) -> ClusterMoments:
    """With all the noise that `privacy.lasting` puts in them.

    The means are those of the rows as they are labelled, which the centres have only nearly reached.
    """
    frame, grid, n = totals.frame, totals.frame.grid, np.maximum(totals.present, 1.0)
    mean = grid.origin + grid.step * (grid.anchors(totals.centers) + totals.sums / n)
    variance = totals.variances * np.square(grid.scale)
    noise = variance_noise = np.zeros_like(mean)
    if not level.is_exact:
        variance_noise = totals.error_noise * np.square(grid.scale) / n
        at_most = np.maximum(variance, variance_noise)
        n_sites, pooled = np.square(level.count_noise), ordered_sum(n)
        within = ordered_sum(n * at_most) / pooled
        of_rows = np.square(row_noise(frame.n_rows, len(n))) * n * np.maximum(at_most, within) * (1 - n / pooled)
        of_tables = n_sites * np.square(version_rows(pooled / n_sites) * n / pooled) * within
        noise = np.sqrt(totals.noise * np.square(grid.step) + of_rows + of_tables + _of_outliers(totals, variance)) / n
    varying = (each * ~frame.constant for each in (variance, noise, variance_noise))
    terms = totals.present, np.where(frame.constant, grid.mean, mean), *varying
    return ClusterMoments(*(each[order] for each in terms))


def _of_outliers(totals: Totals, variance: Floats) -> Floats:
    """The variance of their noise in each sum. No site tells of its outliers, but they show in a cluster's spread."""
    frame = totals.frame
    spread = np.where(frame.constant, 1.0, frame.variance)
    squares = np.maximum(totals.present, 0.0) * np.maximum(variance / spread - _ORDINARY_VARIANCE, 0.0)
    excess = np.maximum(np.sqrt(squares) - ORDINARY_DEVIATIONS, 0.0)
    per_feature = ordered_sum(excess * excess, axis=1)[:, None] / max(1, int((~frame.constant).sum()))
    return np.asarray(OUTLIER_NOISE**2 * per_feature * spread)
