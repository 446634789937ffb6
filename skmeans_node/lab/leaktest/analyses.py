"""Attacks on the rounds that follow the clustering: those of the profile, and those of `--stability`.

As elsewhere, the curious site is told which clusters, over all jobs and versions, differ by exactly one row.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from unittest.mock import patch

import numpy as np

from skmeans_node.analyses.stability import queries
from skmeans_node.analyses.stability.sample import RowSample
from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.reference import nearest
from skmeans_node.features.agreement import input_of
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import features_of
from skmeans_node.lab.leaktest.attacks import Estimate
from skmeans_node.lab.leaktest.sightings import Line, Victims
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.spec.model import Model
from skmeans_node.spec.wire import digest
from skmeans_node.tables.table import Table

Bin = tuple[int, float, float]  # a column, from, and up to
Drawn = dict[bytes, RowSample]  # by a site's noise secret: the rows of its latest resamples
_AS_GOOD_AS_KNOWN = 10_000  # sightings


@dataclass
class _SeenSet:
    """Every sighting of one set of rows."""

    sums: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    bins: dict[Bin, list[float]] = field(default_factory=lambda: defaultdict(list))


class ProfileAttack:
    """It reads the histograms by cluster, and the sums of the columns that were not clustered as they are."""

    def __init__(self, model: Model, tables: Sequence[Table], victims: Victims) -> None:
        """`tables` are the victims'."""
        profiled = {each.column for each in model.profile.figures if not each.is_clustered} if model.profile else set()
        beside = [input_of(column) for column in tables[0].columns if column.name in profiled]
        layout = replace(Layout(model.inputs), beside=beside).summarised
        self.rows: Floats = np.concatenate(
            [features_of(each.values, layout.features_in(each.columns)) for each in tables]
        )
        self.is_profiled = np.isin(layout.names, [name for column in beside for name in column.feature_names])
        self._places = {name: at for at, name in enumerate(layout.names)}
        self._victims = victims
        self._sets: dict[int, _SeenSet] = defaultdict(_SeenSet)

    def know_that_no_rows_sum_to_zero(self) -> None:
        for column in range(self.rows.shape[1]):
            self._sets[0].sums[column] = [0.0] * _AS_GOOD_AS_KNOWN

    def watch(self, model: Model, pairs: Sequence[tuple[Line, Line]], present: Victims) -> None:
        """Take in one job of one k, which ran on the `present` rows."""
        victims, labels = self._victims, self._victims.labels_by(model, present)
        members = [*(labels == cluster for cluster in range(len(model.centers))), labels >= 0]
        sets = [self._sets[int(victims.tags[each].sum())] for each in members]
        for line, own in pairs:
            if line.get("ks") != [len(model.centers)]:
                continue
            columns = [self._places[name] for name in line["columns"]]
            if line["phase"] == "below":
                _note_bins(line, np.subtract(line["bins"], own["bins"]), columns, sets)
            elif "anchors" in line:
                self._note_sums(line, np.subtract(line["offsets"], own["offsets"]), columns, members, sets)

    def _note_sums(
        self, line: Line, offsets: Floats, columns: list[int], members: list[Bools], sets: list[_SeenSet]
    ) -> None:
        n_values = np.array([np.isfinite(self.rows[each][:, columns]).sum(axis=0) for each in members[:-1]])
        sums = offsets + n_values * np.array(line["anchors"])
        for seen, totals in zip(sets, [*sums, sums.sum(axis=0)], strict=True):
            for column, total in zip(columns, totals.tolist(), strict=True):
                seen.sums[column].append(total)

    def estimates(self) -> Iterator[Estimate]:
        """A column's value from its sums where it has those, and otherwise from the bins that gained a row."""
        sets, by_row = list(self._sets.values()), defaultdict(list)
        for row, larger, smaller in self._victims.one_row_apart(self._sets):
            by_row[row].append((sets[larger], sets[smaller]))
        for row, pairs in by_row.items():
            yield row, np.array([self._value(column, pairs) for column in range(self.rows.shape[1])])

    def _value(self, column: int, pairs: Sequence[tuple[_SeenSet, _SeenSet]]) -> float:
        sums = [
            _gain(one.sums[column], other.sums[column])
            for one, other in pairs
            if one.sums[column] and other.sums[column]
        ]
        if sums:
            gains, weights = np.array(sums).T
            return float(np.average(gains, weights=weights))
        bins = [
            (*key[1:], *_gain(one.bins[key], other.bins[key]))
            for one, other in pairs
            for key in one.bins.keys() & other.bins.keys()
            if key[0] == column
        ]
        low, high, gains, weights = np.array(bins).reshape(-1, 4).T
        edges = np.unique([edge for edge in (*low, *high) if np.isfinite(edge)])
        if len(edges) < 2:
            return np.nan
        middles = (edges[1:] + edges[:-1])[:, None] / 2
        likelihoods = ((low <= middles) & (middles < high)) @ ((gains - 0.5) * weights)
        return float(middles[np.isclose(likelihoods, likelihoods.max())].mean())


def _note_bins(line: Line, counts: Floats, columns: list[int], sets: list[_SeenSet]) -> None:
    for (group, at), thresholds, own in zip(line["cells"], line["thresholds"].tolist(), counts.tolist(), strict=True):
        if line["sampled"][group] == 1:
            for low, high, count in zip([-np.inf, *thresholds], [*thresholds, np.inf], own, strict=True):
                if low < high:
                    sets[group].bins[columns[at], low, high].append(count)


def _gain(larger: list[float], smaller: list[float]) -> tuple[float, float]:
    """The difference of the means, and its weight."""
    return sum(larger) / len(larger) - sum(smaller) / len(smaller), 1 / (1 / len(larger) + 1 / len(smaller))


@contextmanager
def secret_draws() -> Iterator[Drawn]:
    drawn: Drawn = {}
    sample_of = queries.sample_of

    def noting(rows: OwnRows) -> RowSample:
        drawn[rows.secret] = sample_of(rows)
        return drawn[rows.secret]

    with patch.object(queries, "sample_of", noting):
        yield drawn


@dataclass
class _Resample:
    """All the sightings of each set of its rows, by the set's tag."""

    weights: Ints
    sums: dict[int, list[Floats]] = field(default_factory=lambda: defaultdict(list))


class ResampleAttack:
    """A row with a high weight shows several times over. The curious site is even told every secret weight."""

    def __init__(self, victims: Victims) -> None:
        self._victims = victims
        self._resamples: dict[tuple[bytes, int], _Resample] = {}

    def watch(self, model: Model, pairs: Sequence[tuple[Line, Line]], samples: Sequence[RowSample]) -> None:
        """Take in one job. `samples` are those of the victims' sites."""
        victims, mean, scale = self._victims, np.array(model.fitted_mean), np.array(model.scale)
        used = victims.places_of(model)
        rows, fill = victims.rows[:, used], mean if model.fill == "mean" else None
        name = digest(*(sample.name for sample in samples))
        for line, own_line in pairs:
            for seen, own in zip(line.get("resamples", ()), own_line.get("resamples", ()), strict=True):
                if (key := (name, seen["number"])) not in self._resamples:
                    weights = [sample.weights(seen["number"]) for sample in samples]
                    self._resamples[key] = _Resample(np.concatenate(weights))
                resample, centers = self._resamples[key], np.array(seen["centers"])
                labels = nearest(rows, centers, scale, fill=fill)[0]
                offsets = np.subtract(seen["offsets"], own["offsets"])
                for cluster, center in enumerate(centers):
                    members, sums = (labels == cluster) & (resample.weights > 0), np.full(len(victims.columns), np.nan)
                    is_present, weights = np.isfinite(rows[members]), resample.weights[members]
                    filled = 0 if fill is None else (weights @ ~is_present) * (fill - center)
                    sums[used] = offsets[cluster] + (weights @ is_present) * center - filled
                    resample.sums[int(victims.tags[members].sum())].append(sums)

    def estimates(self) -> Iterator[Estimate]:
        """For each row, the mean over all pairs of sets that differ by it alone, weighted by their precision."""
        total, precision = np.zeros((2, *self._victims.rows.shape))
        for resample in self._resamples.values():
            means = [np.mean(sums, axis=0) for sums in resample.sums.values()]
            for row, larger, smaller in self._victims.one_row_apart(resample.sums):
                difference = means[larger] - means[smaller]
                total[row] += resample.weights[row] * np.nan_to_num(difference)
                precision[row] += resample.weights[row] ** 2 * np.isfinite(difference)
        for row in np.flatnonzero(precision.any(axis=1)).tolist():
            yield row, total[row] / np.where(precision[row] > 0, precision[row], np.nan)
