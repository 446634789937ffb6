"""How P1 spends a job's budget: split the pooled mean into cells, merge them to k, and take a few Lloyd steps.

Nothing here bears on privacy: it sees only noised totals, and each site bounds and charges whatever it asks.
Rounds with few cells need little of the budget, which is what makes the start cheap. A radius follows its
cluster's own spread: tight where noise is the danger, wide where the bias of clipping is. All is in the
scaled space. Shapes: m cells or clusters, d features.
"""

import math
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.methods.dp.step import CELLS_PER_CLUSTER, MOST_SCOUTS, PULL_LENGTH, Probe, ProbeReading, Step
from skmeans_node.methods.scores import score_of
from skmeans_node.privacy.dp import noise_in_rows
from skmeans_node.spec import limits
from skmeans_node.spec.model import Score

Ask = Callable[[Step, Sequence[Probe], int], Awaitable[list[ProbeReading]]]

_START_SHARE = 0.4  # of what scaling has left
_CLOSING_SHARES = (0.04, 0.12)  # of what the start has left; small clusters need more for their sizes
_GROWTH = 2.0
_ROWS_PER_NOISE = 2.5  # a cell should hold this many times the noise in its pull
# The count that a cell needs, in standard deviations of its noise. The early rounds are too noisy to judge by.
_KEPT_MEANWHILE, _KEPT_IN_THE_END, _SCOUT_KEPT = -1.0, 0.3, 3.5
_SCOUT_DEVIATIONS = 12.0
_RADIUS_GAIN = 0.35
_RADII = (1.0, 5.0)  # in RMS distances to the centre
_TAIL_RADIUS = 1.2  # in distances from the pooled mean
_STANDS_OUT = 8.0  # times the noise, both squared: such a shift is taken as real, whatever the other features do
_STEPS = (2, 6)


@dataclass(frozen=True)
class NoisedCells:
    centers: Floats  # (m, d)
    counts: Floats  # (m,)
    spreads: Floats  # (m,) RMS distance to the centre
    doubts: Floats  # (m,) the expected squared error of the centre
    shares: Floats  # (m, d) of the rows, that have a value

    def __getitem__(self, which: Bools | Ints) -> "NoisedCells":
        return NoisedCells(*(values[which] for values in vars(self).values()))

    def __add__(self, other: "NoisedCells") -> "NoisedCells":
        return NoisedCells(*map(np.concatenate, zip(vars(self).values(), vars(other).values(), strict=True)))

    def __len__(self) -> int:
        return len(self.counts)

    def squares_to(self, centers: Floats) -> Floats:
        """(m, k), as far as the cells have values."""
        return np.stack([(self.shares * np.square(self.centers - center)).sum(axis=1) for center in centers], axis=1)

    def totals(self, owners: Ints, k: int, values: Floats) -> Floats:
        """(k, d): `values` (m, d), added up over the rows of each owner's cells."""
        totals = np.zeros((k, values.shape[1]))
        np.add.at(totals, owners, self.counts[:, None] * values)
        return totals

    def score(self) -> Score:
        errors = self.counts * self.spreads**2
        return score_of(len(self), self.counts, self.centers, errors, float(errors.sum()))


@dataclass
class Search:
    ask: Ask
    confine: Callable[[Floats], Floats]  # to where a mean of rows can lie
    rng: np.random.Generator
    low: Floats  # (d,) the declared bounds
    high: Floats
    deviations: Floats  # (d,) of the pooled rows
    shares: Floats  # (d,) of the pooled rows, that have a value
    n_rows: float
    whole_noise: float
    parts_left: int

    async def find_cells(self, k: int) -> NoisedCells:
        d, parts = len(self.low), self.parts_left * _START_SHARE
        noise = noise_in_rows(self.whole_noise, int(parts / 3)) * PULL_LENGTH * math.sqrt(d)
        affordable = min(self.n_rows / (_ROWS_PER_NOISE * noise), limits.MAX_ROUND_VALUES / d)
        wanted = int(np.clip(affordable, k, CELLS_PER_CLUSTER * k))
        n_levels = max(1, math.ceil(math.log(wanted, _GROWTH)))
        sizes = [math.ceil(wanted ** (level / n_levels) - 1e-9) for level in range(1, n_levels + 1)] + [wanted]
        shares = np.array(sizes) / sum(sizes)

        cells = self.around(np.zeros((1, d)))
        for level, (size, share) in enumerate(zip(sizes, shares, strict=True)):
            cells = self._split(cells, size - len(cells))
            n_settled = len(cells)
            if level == max(0, len(sizes) - 3):
                cells += self._scouts()
            (reading,) = await self._ask("init", [cells], parts * share)
            least = _KEPT_IN_THE_END if level == n_levels else _KEPT_MEANWHILE
            threshold = np.where(np.arange(len(cells)) < n_settled, least, _SCOUT_KEPT) * reading.count_noise
            kept = (reading.counts > threshold) | (reading.counts == reading.counts.max())
            cells = self._moved(cells, reading)[kept]
        return cells

    def around(self, centers: Floats) -> NoisedCells:
        """Centres of which nothing is known yet."""
        m, shares = len(centers), np.tile(self.shares, (len(centers), 1))
        spreads = np.full(m, np.linalg.norm(self.deviations * np.sqrt(self.shares)))
        return NoisedCells(centers, np.full(m, self.n_rows / m), spreads, spreads**2, shares)

    def merged(self, cells: NoisedCells, centers: Floats, k: int) -> NoisedCells:
        """The cells, joined round their nearest centres. It draws nothing from `rng`, so any site can repeat it."""
        apart = cells.squares_to(centers)
        owners = apart.argmin(axis=1)
        counts, errors, doubts = (
            np.bincount(owners, weights, len(centers)).astype(np.float64)
            for weights in (
                cells.counts,
                cells.counts * (cells.spreads**2 + apart.min(axis=1)),
                cells.counts**2 * cells.doubts,
            )
        )
        used = counts > 0
        counts, shares = counts[used], cells.totals(owners, len(centers), cells.shares)[used] / counts[used, None]
        start = NoisedCells(centers[used], counts, np.sqrt(errors[used] / counts), doubts[used] / counts**2, shares)
        splitting = replace(self, rng=np.random.default_rng(k))
        while len(start) < k:
            start = splitting._split(start, k - len(start))
        return start

    async def descend(self, models: list[NoisedCells], most_steps: int, *, given: bool) -> None:
        """The last round measures the final centres."""
        k = len(models[0])
        closing = float(np.clip(0.8 * math.sqrt(self.whole_noise * k / self.n_rows), *_CLOSING_SHARES))
        parts = self.parts_left * (1 - closing)
        clarity = self.n_rows / k / (noise_in_rows(self.whole_noise, max(1, int(parts / len(models)))))
        affordable = math.log2(max(1.0, clarity / math.sqrt(len(self.low))))
        n_steps = min(most_steps, int(np.clip(affordable, *_STEPS)) + 2 * given)
        for step in range(1, n_steps + 1):
            readings = await self._ask("lloyd", models, parts * step / sum(range(n_steps + 1)))
            advance = self._finished if step == n_steps else self._moved if given else self._moved_and_refilled
            models = [advance(cells, reading) for cells, reading in zip(models, readings, strict=True)]
        await self._ask("closing", models, self.parts_left)

    async def _ask(self, step: Step, models: Sequence[NoisedCells], parts: float) -> list[ProbeReading]:
        each, probes = max(1, int(parts / len(models))), []
        for cells in models:
            clarity = cells.counts / noise_in_rows(self.whole_noise, each)
            if step == "closing":
                widths = np.clip(np.sqrt(0.1 * clarity), 2.0, 2 * _RADII[1])
            else:
                widths = np.clip(_RADIUS_GAIN * np.sqrt(clarity / math.sqrt(len(self.low))), *_RADII)
            widest = np.linalg.norm(self.high - self.low)
            # A long tail is skewed, so a tight radius would hold its centre back.
            in_tail = np.abs(cells.centers) > _SCOUT_DEVIATIONS / 2 * self.deviations
            tails = _TAIL_RADIUS * np.linalg.norm(cells.centers * in_tail, axis=1)
            radii = np.clip(np.maximum(widths * cells.spreads, tails), 1e-12 * widest, widest)
            probes.append(Probe(self.confine(cells.centers), radii))
        self.parts_left -= each * len(models)
        return await self.ask(step, probes, each * len(models))

    def _moved(self, cells: NoisedCells, reading: ProbeReading) -> NoisedCells:
        """A Lloyd step, shortened as far as it is likely to be noise."""
        assert reading.pulls is not None
        radii, d = reading.probe.radii, len(self.low)
        counts = np.maximum(reading.counts, 1.0)
        divisors = np.maximum(counts, 2 * reading.count_noise)
        shares, share_doubts = reading.shares(self.shares)
        at_most = np.minimum(shares + share_doubts, 1.0)  # a step that is too short is safer than one too long
        values = np.maximum(divisors[:, None] * at_most, 2 * reading.count_noise)
        shifts, noise = reading.pulls / values, (reading.noise / values) ** 2  # (m, d), in radii
        typical_noise = 1 / (1 / noise).mean(axis=1)

        def averaged(squares: Floats) -> Floats:
            return np.asarray(np.average(squares, axis=1, weights=1 / noise))

        # The true shift undoes the centre's known error, and follows the rows that changed cluster.
        expected = cells.doubts / radii**2 / d
        seen = averaged(np.minimum(shifts**2, _STANDS_OUT * noise))
        drift = np.average(averaged(shifts**2) - typical_noise - expected, weights=1 / (typical_noise + expected) ** 2)
        expected = np.maximum(expected + max(drift, 0.0), seen - 1.5 * typical_noise)
        expected = np.maximum(expected[:, None], shifts**2 - _STANDS_OUT / 2 * noise)
        gains = expected / (expected + noise)
        centers = self.confine(reading.probe.centers + gains * shifts * radii[:, None])

        # Clipping hides part of the spread, the more so the fuller the radius is.
        filled = np.clip(1 - (reading.counts - reading.squares) / divisors, 0.0, 1.0)
        unclipped = filled / np.maximum(1 - filled**3, 0.4)
        measured = np.maximum(unclipped - (shares * np.square(gains * shifts)).sum(axis=1), 0.25 * unclipped) * radii**2
        trust = 1 / (1 + (4 * reading.noise / divisors * (radii / cells.spreads) ** 2) ** 2)
        spreads = np.sqrt(np.maximum(trust * measured + (1 - trust) * cells.spreads**2, 0.01 * cells.spreads**2))
        return NoisedCells(centers, counts, spreads, (gains * noise).sum(axis=1) * radii**2, shares)

    def _finished(self, cells: NoisedCells, reading: ProbeReading) -> NoisedCells:
        """A coordinate with too few values takes the pooled mean."""
        moved = self._moved(cells, reading)
        return replace(moved, centers=np.where(reading.unknown(self.shares), 0.0, moved.centers))

    def _moved_and_refilled(self, cells: NoisedCells, reading: ProbeReading) -> NoisedCells:
        """A cluster that reads empty twice running gives way to half of another."""
        counts = np.maximum(cells.counts, reading.counts)
        refilled = self._moved(cells, reading)[(counts > 0.5 * reading.count_noise) | (counts == counts.max())]
        while len(refilled) < len(cells):
            refilled = self._split(refilled, len(cells) - len(refilled))
        return refilled

    def _split(self, cells: NoisedCells, n_splits: int) -> NoisedCells:
        """Halve the cells with most error, across a random plane. The next step turns it towards the widest axis."""
        order = np.argsort(-cells.counts * cells.spreads**2, kind="stable")
        parents, others = cells[order[: max(0, n_splits)]], cells[order[max(0, n_splits) :]]
        directions = self.rng.standard_normal(parents.centers.shape) * self.deviations * (parents.shares + 1e-9)
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
        offsets = directions * parents.spreads[:, None] * 0.5 / math.sqrt(len(self.low))
        half = replace(parents, counts=parents.counts / 2, spreads=parents.spreads * 0.9, doubts=parents.spreads**2 / 4)
        return others + replace(half, centers=half.centers - offsets) + replace(half, centers=half.centers + offsets)

    def _scouts(self) -> NoisedCells:
        """Cells far out along each axis: a few far rows can be worth a cluster, yet, clipped, they pull little."""
        steps = np.diag(_SCOUT_DEVIATIONS * self.deviations)[np.argsort(-self.deviations)[: MOST_SCOUTS // 2]]
        centers = np.concatenate([steps, -steps])
        centers = centers[((centers >= self.low) & (centers <= self.high)).all(axis=1)]
        spreads = np.maximum(np.linalg.norm(centers, axis=1) / 2, np.linalg.norm(self.deviations))
        return NoisedCells(centers, np.ones(len(centers)), spreads, spreads**2, np.tile(self.shares, (len(centers), 1)))
