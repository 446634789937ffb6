"""The rounds of the profile: histograms by cluster, and the sums of the columns that were not clustered as they are.

As elsewhere, the curious site is told which clusters, over all jobs and versions, differ by exactly one row.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.compute.reference import nearest
from skmeans_node.features.agreement import input_of
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import features_of
from skmeans_node.lab.leaktest.attacks import Estimate
from skmeans_node.lab.leaktest.sightings import Line, Victims
from skmeans_node.spec.model import Model
from skmeans_node.tables.table import Table

Bin = tuple[int, float, float]  # a column, from, and up to


@dataclass
class _SeenSet:
    """Every sighting of one set of rows."""

    sums: dict[int, list[float]] = field(default_factory=lambda: defaultdict(list))
    bins: dict[Bin, list[float]] = field(default_factory=lambda: defaultdict(list))


class ProfileAttack:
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

    def watch(self, model: Model, pairs: Sequence[tuple[Line, Line]], present: Victims) -> None:
        """One job of one k, on the `present` rows."""
        victims, fill = self._victims, np.array(model.fitted_mean) if model.fill == "mean" else None
        cells = victims.rows[:, [victims.columns.index(name) for name in model.columns]]
        labels = nearest(cells, np.array(model.fitted_centers), np.array(model.scale), fill=fill)[0]
        labels = np.where(np.isin(victims.tags, present.tags), labels, -1)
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
        tags, sets = np.array(list(self._sets), np.uint64), list(self._sets.values())
        rows, differences = {tag: row for row, tag in enumerate(self._victims.tags.tolist())}, tags[:, None] - tags
        by_row = defaultdict(list)
        for larger, smaller in zip(*np.nonzero(np.isin(differences, self._victims.tags)), strict=True):
            by_row[rows[int(differences[larger, smaller])]].append((sets[larger], sets[smaller]))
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
    """And its weight."""
    return sum(larger) / len(larger) - sum(smaller) / len(smaller), 1 / (1 / len(larger) + 1 / len(smaller))
