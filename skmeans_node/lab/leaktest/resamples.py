"""The rounds of `--stability`, where a row with a high weight shows several times over.

The curious site is even told every row's secret weight in every resample.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from unittest.mock import patch

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.reference import nearest
from skmeans_node.crypto.randomness import RowDraws
from skmeans_node.lab.leaktest.attacks import Estimate
from skmeans_node.lab.leaktest.sightings import Line, Victims
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.spec.model import Model
from skmeans_node.stats.resamples import weights_of

Drawn = dict[bytes, tuple[RowDraws, int]]  # by a site's noise secret: its latest draws, and its number of rows


@contextmanager
def secret_draws() -> Iterator[Drawn]:
    drawn: Drawn = {}
    draws = OwnRows.draws

    def noting(rows: OwnRows, purpose: str) -> RowDraws:
        if purpose == "resamples":
            drawn[rows.secret] = draws(rows, purpose), rows.partition.n_rows
        return draws(rows, purpose)

    with patch.object(OwnRows, "draws", noting):
        yield drawn


@dataclass
class _Resample:
    """All the sightings of each set of its rows, by the set's tag."""

    weights: Ints
    sums: dict[int, list[Floats]] = field(default_factory=lambda: defaultdict(list))


class ResampleAttack:
    def __init__(self, victims: Victims) -> None:
        self._victims = victims
        self._resamples: dict[tuple[RowDraws, int], _Resample] = {}

    def watch(self, model: Model, pairs: Sequence[tuple[Line, Line]], draws: Sequence[tuple[RowDraws, int]]) -> None:
        """One job. `draws` are the victims' sites'."""
        victims, mean, scale = self._victims, np.array(model.fitted_mean), np.array(model.scale)
        used = [victims.columns.index(name) for name in model.columns]
        rows, fill = victims.rows[:, used], mean if model.fill == "mean" else None
        for line, own_line in pairs:
            for seen, own in zip(line.get("resamples", ()), own_line.get("resamples", ()), strict=True):
                if (key := (draws[0][0], seen["number"])) not in self._resamples:
                    weights = [weights_of(of_site, seen["number"], 0, n_rows) for of_site, n_rows in draws]
                    self._resamples[key] = _Resample(np.concatenate(weights))
                resample, centers = self._resamples[key], np.array(seen["centers"])
                labels, offsets = (
                    nearest(rows, centers, scale, fill=fill)[0],
                    np.subtract(seen["offsets"], own["offsets"]),
                )
                for cluster, center in enumerate(centers):
                    members, sums = (labels == cluster) & (resample.weights > 0), np.full(len(victims.columns), np.nan)
                    is_present, weights = np.isfinite(rows[members]), resample.weights[members]
                    filled = 0 if fill is None else (weights @ ~is_present) * (fill - center)
                    sums[used] = offsets[cluster] + (weights @ is_present) * center - filled
                    resample.sums[int(victims.tags[members].sum())].append(sums)

    def estimates(self) -> Iterator[Estimate]:
        """For each row, the mean over all pairs of sets that differ by it alone, weighted by their precision."""
        rows = {tag: row for row, tag in enumerate(self._victims.tags.tolist())}
        total, precision = np.zeros((2, *self._victims.rows.shape))
        for resample in self._resamples.values():
            tags = np.array(list(resample.sums), np.uint64)
            means = [np.mean(sums, axis=0) for sums in resample.sums.values()]
            differences = tags[:, None] - tags
            for larger, smaller in zip(*np.nonzero(np.isin(differences, self._victims.tags)), strict=True):
                row, difference = rows[int(differences[larger, smaller])], means[larger] - means[smaller]
                total[row] += resample.weights[row] * np.nan_to_num(difference)
                precision[row] += resample.weights[row] ** 2 * np.isfinite(difference)
        for row in np.flatnonzero(precision.any(axis=1)).tolist():
            yield row, total[row] / np.where(precision[row] > 0, precision[row], np.nan)
