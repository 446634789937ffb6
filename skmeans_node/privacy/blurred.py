"""The `blurred` level: the noise that a site adds, so that the difference of two totals does not show a row.

A draw is keyed by the site's secret, the question and the true answer, and never by a float that a processor might
round its own way. So the same question of the same data gets the same answer, and two answers that differ never
share a draw. Below, z is a standard normal and w is the site's own scale of a feature.
"""

import math
from fractions import Fraction

import numpy as np

from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.compute.partition import MOMENT_FRACTION_BITS
from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.privacy.draws import Draws, factor
from skmeans_node.privacy.exact import ExactLevel, fixed_point
from skmeans_node.privacy.groups import bin_noise, keyed_noise, noised_sums
from skmeans_node.privacy.lasting import SET_NOISE, LastingNoise, version_rows
from skmeans_node.privacy.shared import FINE_NOISE
from skmeans_node.privacy.withholding import FEWEST_VALUES, fewest_rows
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.terms import (
    COUNT_UNIT,
    MOMENT_BITS,
    SQUARE_NOISE_UNIT,
    BinCounts,
    Bounded,
    ClusterSums,
    ColumnMoments,
    GroupSums,
    Keyed,
    Shared,
    Term,
    Votes,
    mean_and_variance,
)
from skmeans_node.spec.fields import Privacy
from skmeans_node.spec.wire import digest

ROWS_OF_NOISE = 2
TABLE_COUNT_NOISE = 1.5  # in a site's number of rows or values; it lasts as long as they do
VARIANCE_JITTER = 0.1
ROUGHNESS = 3  # times the noise of the real moments

_LARGEST_W = 2.0**62  # in steps; its square must fit 128 bits


class BlurredLevel(ExactLevel):
    is_exact = False
    fewest_values = FEWEST_VALUES

    def __init__(self, host: Host, n_sites: int) -> None:
        super().__init__(host, n_sites)
        self.count_noise = math.sqrt(n_sites)
        self.fewest_rows = fewest_rows(n_sites)
        self._secret = host.noise_secret
        self._draws = Draws(host.noise_secret)
        self._prepared: _Prepared | None = None

    def _words(self, name: str, term: Term) -> Words:
        match term:
            case Votes():
                return super()._words(name, term)
            case BinCounts():
                factors = self.value_factors(term.rows)[term.features]
                return self._rounded(term.totals * factors + bin_noise(self._secret, term))
            case Keyed():
                row_factor = self.row_factor(term.rows) if term.rows else 1
                return self._rounded(term.totals * row_factor + keyed_noise(self._secret, term))
            case GroupSums():
                factors = self.value_factors(term.rows)[term.features]
                return self._rounded(noised_sums(self._secret, term, factors))
            case Bounded():
                return self._bounded(name, term)
            case Shared():
                return self._rounded(term.add_up(self._share_of_noise))
            case ColumnMoments():
                return self._moments(term)
            case ClusterSums():
                return self._clusters(name, term)

    def _share_of_noise(self, label: bytes, count: int) -> Floats:
        return self._draws.normals(digest("shared", label), count) * (FINE_NOISE / self.count_noise)

    def _rounded(self, noised: Floats) -> Words:
        """Only floats are opened of these, and their noise fills every bit of one."""
        return words.from_floats(noised * COUNT_UNIT)

    def _bounded(self, name: str, term: Bounded) -> Words:
        """Each total gets z times what one row can add to it."""
        sizes = np.broadcast_to(np.multiply(term.reach, term.noise_share * COUNT_UNIT), term.totals.shape)
        lines = zip(term.names, term.totals.astype("<i8"), sizes.astype("<f8"), strict=True)
        labels = [digest(name, line_name, totals.tobytes(), size.tobytes()) for line_name, totals, size in lines]
        z = np.concatenate([self._draws.normals(label, sizes.shape[1]) for label in labels])
        noise = words.from_floats(z * sizes.ravel()).view("<u8")
        dithered = self._draws.dithered(list(map(digest, labels)), noise, sizes.ravel())
        return words.add(fixed_point(term.totals), words.from_int128s(dithered))

    def noised_count(self, rows: OwnRows, n: int) -> int:
        """In COUNT_UNIT. Counts that are equal get the same draw, or many full columns would average it away."""
        z = self._draws.normals(digest("count", rows.partition.n_rows, n), 1)[0]
        return max(COUNT_UNIT, n * COUNT_UNIT + round(TABLE_COUNT_NOISE * z * COUNT_UNIT)) if n else 0

    def row_factor(self, rows: OwnRows) -> float:
        """Times this, counts of rows add up to the noised one of the moments, however many are averaged."""
        return self.noised_count(rows, rows.moments.n_rows) / COUNT_UNIT / max(rows.moments.n_rows, 1)

    def value_factors(self, rows: OwnRows) -> Floats:
        """(d,): likewise, for counts of values."""
        factors = {n: self.noised_count(rows, n) / COUNT_UNIT / max(n, 1) for n in set(rows.moments.counts)}
        return np.array([factors[n] for n in rows.moments.counts])

    def _moments(self, term: ColumnMoments) -> Words:
        """n′, n′μ′ and n′(μ′² + v′), multiplied out exactly so that a variance cannot turn negative."""
        counts, sums, squares = [], [], []
        half_gaps = term.rows.half_gaps(term.within).tolist()
        for feature, n in enumerate(term.true.counts):
            count = self.noised_count(term.rows, n)
            mean, variance = self._mean_and_variance(term, feature, half_gaps[feature]) if n else (0, 0)
            counts.append(count)
            sums.append(count * mean)
            squares.append(count * (mean * mean + variance))
        n_rows = self.noised_count(term.rows, term.true.n_rows)
        return words.from_integers([n_rows, *counts, *sums, *squares], MOMENT_BITS)

    def _mean_and_variance(self, term: ColumnMoments, feature: int, half_gap: float) -> tuple[int, int]:
        """Each moves as if by a few rows, which hides the row by which two versions of the table differ."""
        n, total, squares = term.true.counts[feature], term.true.sums[feature], term.true.squares[feature]
        n_rows = float(version_rows(n)) * (ROUGHNESS if term.is_rough else 1)
        size = max(n_rows * math.sqrt(mean_and_variance(n, total, squares)[1]), ROWS_OF_NOISE * half_gap)
        label = digest("moments", term.is_rough, term.rows.versions[feature], hex(total), hex(squares))
        z_mean, z_variance = self._draws.normals(label, 2).tolist()

        mean_noise = Fraction(size / n) * 2**MOMENT_FRACTION_BITS
        mean = total // n + int(mean_noise * Fraction(z_mean))
        jitter = max(n_rows / n, VARIANCE_JITTER * term.is_rough)
        variance = int(
            (n * squares - total * total) // (n * n) * Fraction(float(factor(np.array(jitter * z_variance))))
        )
        return (
            mean + self._draws.low_bits(digest(label, "mean"), int(mean_noise)),
            variance + self._draws.low_bits(digest(label, "variance"), variance // n),
        )

    def _clusters(self, name: str, term: ClusterSums) -> Words:
        """count + z, Σ(x − c) + 2wz and Σ(x − c)² + 2w²z for every cluster, on top of the lasting noise."""
        rows, true, (k, d) = term.rows, term.true, term.centers.shape
        if self._prepared is None or self._prepared.frame is not rows.frame:
            self._prepared = _Prepared(self, self._secret, rows)
        prepared, gapped = self._prepared, rows.frame.gapped

        sums = np.stack([words.to_floats(words.from_int128s(each)).reshape(k, d) for each in (true.sums, true.squares)])
        rms = np.sqrt(np.abs(ordered_sum(sums[1])) / np.maximum(true.present.sum(axis=0), 1))
        w = np.clip(np.maximum(rms, prepared.half_gaps), 1.0, _LARGEST_W)  # nor can a coarse grid lower it
        present = true.present[:, gapped] * prepared.value_factors[gapped]
        prepared.lasting.add_to(sums, present, term, np.minimum(rms, w), w)

        anchors = rows.frame.grid.anchors(term.centers)
        answer = (anchors, true.counts, true.present, true.sums, true.squares)
        label = digest(name, prepared.digest, *(integers.tobytes() for integers in answer))
        z_counts, z_sums, z_jitter, z_present = np.split(
            self._draws.normals(label, k + sums.size + 2 * d + present.size), np.cumsum([k, sums.size, 2 * d])
        )
        sizes = np.stack([w, w * w])[:, None]
        sums += ROWS_OF_NOISE * sizes * z_sums.reshape(sums.shape)
        variances = (ROWS_OF_NOISE**2 + SET_NOISE**2) * factor(VARIANCE_JITTER * z_jitter).reshape(2, d)
        variances[0] *= w * w
        variances[1] *= np.minimum(np.square(np.square(w / prepared.std)), 2.0**56) * SQUARE_NOISE_UNIT

        floats = np.concatenate([sums.reshape(2 * k, d), variances])
        noise_sizes = np.repeat([w, w * w, w * w, variances[1]], [k, k, 1, 1], axis=0)
        integers = words.from_floats(floats).view("<u8").reshape(*floats.shape, 2)
        return np.concatenate(
            [
                words.from_floats((true.counts * prepared.row_factor + z_counts) * COUNT_UNIT),
                words.from_int128s(self._draws.dithered([digest(label)], integers, noise_sizes)),
                words.from_floats((present + z_present.reshape(present.shape)) * COUNT_UNIT),
            ]
        )


class _Prepared:
    """What the noise of all of a job's cluster rounds has in common. Sizes are in steps of the grid."""

    def __init__(self, level: BlurredLevel, secret: bytes, rows: OwnRows) -> None:
        self.frame = frame = rows.frame
        grid = frame.grid
        self.lasting = LastingNoise(secret, rows)
        self.half_gaps = rows.half_gaps(rows.fences) / grid.step
        self.std = np.maximum(frame.plan.std / grid.step, 1.0)
        self.digest = digest(*rows.versions, frame.n_rows.hex(), *(a.tobytes() for a in (grid.mean, grid.scale)))
        self.row_factor = level.row_factor(rows)
        self.value_factors = level.value_factors(rows)


def level_at(level: Privacy, host: Host, n_sites: int) -> ExactLevel:
    """One of the levels that need no budget. `n_sites` is how many add their noise to a sum."""
    return {"blurred": BlurredLevel, "exact": ExactLevel}[level](host, n_sites)
