"""New rows under a model, on one machine: their labels, the rows that can have none, and whether they have drifted."""

import math
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from skmeans_node.arrays import Floats, Ints
from skmeans_node.compute.labels import Predictor, TableRows, label_rows
from skmeans_node.features.drift import SeenColumns, column_drifts, shares_drift
from skmeans_node.features.feature import domain_of, features_of, forward
from skmeans_node.report.labels import with_names, with_words
from skmeans_node.report.site_fit import SiteFit
from skmeans_node.spec.applied import Drift
from skmeans_node.spec.errors import TableError
from skmeans_node.spec.model import Model
from skmeans_node.tables.column import by_key
from skmeans_node.tables.names import column_key, first_few, reading_option_text, with_noun
from skmeans_node.tables.table import BadCells, Table, row_slices

_SAMPLED_CELLS = 1_000_000  # give the quartiles
_MOST_NAMED = 10
_FEWEST_FOR_A_COLUMN = 10  # if so many rows are all bad, the fault is not theirs


class ScoredRows:
    def __init__(
        self, model: Model, table: Table, bad_cells: BadCells | None = None, how_to_skip: str = "--skip-bad-rows"
    ) -> None:
        """With `bad_cells`, as the table's reading found them, a bad row gets no cluster. Otherwise it is an error."""
        self._model, self._table, self._predictor = model.frozen, table, Predictor(model)
        advice = f"or skip such rows with {how_to_skip}"
        _require_no_bad_cell(model, table, advice)
        self._features = self._predictor.plan.layout.features_in(table.columns)
        self._skips = bad_cells is not None
        undefined = list(self._undefined())
        if undefined and not self._skips:
            cause, rows = undefined[0]
            others = f" ({len(rows):,} such in the column)" if rows[1:].size else ""
            raise TableError(f"{self._row_name(rows[0])}: column {cause}{others}; correct it, {advice}")
        found = [*(bad_cells or ()), *undefined]
        self._causes = list(dict.fromkeys(cause for cause, _ in found))
        self._problems = np.full(table.n_rows, -1, np.int32)  # each row's first, as a place in the causes
        for cause, rows in reversed(found):
            self._problems[rows] = self._causes.index(cause)
        if table.n_rows >= _FEWEST_FOR_A_COLUMN and len(self._causes) and (self._problems >= 0).all():
            raise TableError(f"no row can be labelled: in every one, {' or '.join(self._causes)}")
        self._fit = SiteFit(model)

    def _undefined(self) -> Iterator[tuple[str, Ints]]:
        stored, layout = {column.index: column for column in self._table.columns}, self._predictor.plan.layout
        for column, (at, *_) in zip(layout.inputs, layout.blocks, strict=True):
            own, transform = stored[self._features[at].index], column.transform
            if transform and np.isnan(forward(transform, np.array(own.extremes.values[:1]))).any():
                values = self._table.values[:, own.index]
                rows = np.flatnonzero(np.isnan(forward(transform, values)) & ~np.isnan(values))
                cause = domain_of(transform)
                yield f"{column.name!r} holds a value that its transform does not take: {cause}", rows

    def _row_name(self, row: int) -> str:
        ids = self._table.ids()
        return f"row {row + 1}" + ("" if ids is None else f" ({self._table.id_name} {ids[row].as_py()})")

    def skipped(self) -> list[str]:
        """A sentence for each cause, with the first few rows. They count from 1, as in the labels."""
        sentences = []
        for at, cause in enumerate(self._causes):
            if len(rows := np.flatnonzero(self._problems == at)):
                named = ", ".join(map(self._row_name, rows[:_MOST_NAMED].tolist()))
                more = ", and the others in the labels' column `problem`" if len(rows) > _MOST_NAMED else ""
                sentences.append(f"No cluster for {with_noun(len(rows), 'row')}, where {cause}. See {named}{more}")
        return sentences

    def _cells(self) -> Iterator[Floats]:
        """In chunks (n, d). A bad row has none."""
        start = 0
        for rows in row_slices(self._table.values):
            cells = features_of(rows, self._features)
            cells[self._problems[start : start + len(rows)] >= 0] = np.nan
            start += len(rows)
            yield cells

    def labels(self) -> pa.RecordBatchReader:
        self._fit = SiteFit(self._model)
        batches = label_rows(TableRows(self._table), self._model, map(self._predictor.nearest, self._cells()))
        no_rows = pa.RecordBatch.from_pylist([], batches.schema)
        return pa.RecordBatchReader.from_batches(
            next(self._worded([no_rows])).schema, self._worded(self._fit.watching(batches))
        )

    def distances(self) -> Iterator[Floats]:
        """Each row's distance from every centre, in the scaled space, in chunks (n, k)."""
        each_center = [slice(at, at + 1) for at in range(len(self._model.centers))]
        for cells in self._cells():
            yield np.stack([self._predictor.nearest(cells, own)[1] for own in each_center], axis=1)

    def _worded(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        start = 0
        for batch in batches:
            problems, start = self._problems[start : start + len(batch)], start + len(batch)
            named = with_names(batch, self._model.names)
            places = pa.array(problems, mask=problems < 0)
            yield with_words(named, "problem", places, self._causes) if self._skips else named

    def drift(self) -> Drift:
        """Once the labels have been read to their end."""
        model, fit = self._model, self._fit
        earlier_shares, index, have_changed = shares_drift(model, fit.sizes.astype(np.float64))
        return Drift(
            n_rows=fit.n_rows,
            sizes=list(fit.sizes.tolist()),
            shares=fit.shares.tolist() if fit.n_rows else [None] * len(fit.sizes),
            earlier_shares=earlier_shares,
            stability_index=index,
            shares_have_changed=have_changed,
            relative_distance=fit.relative_distance,
            outlier_share=fit.n_outliers / fit.n_rows if fit.n_rows else None,
            columns=column_drifts(model, self._seen()),
        )

    @np.errstate(all="ignore")
    def _seen(self) -> SeenColumns:
        """Each chunk's variance is taken about its own mean, which may lie far from the model's."""
        d = len(self._features)
        stride = max(1, math.ceil(self._table.n_rows * d / _SAMPLED_CELLS))
        parts, sample = [np.zeros((3, d))], [np.empty((0, d))]
        for cells in self._cells():
            counts = len(cells) - np.isnan(cells).sum(axis=0)
            means = np.nansum(cells, axis=0) / np.maximum(counts, 1)
            parts.append(np.stack([counts, means, np.nansum(np.square(cells - means), axis=0)]))
            sample.append(cells[::stride].copy())
        counts, means, squares = np.stack(parts, axis=1)
        n = counts.sum(axis=0)
        mean = (counts * means).sum(axis=0) / n
        variance = (squares + counts * np.square(means - mean)).sum(axis=0) / n
        present = (column[~np.isnan(column)] for column in np.concatenate(sample).T)
        quartiles = np.array([np.quantile(each, [0.25, 0.75]) if len(each) else [np.nan] * 2 for each in present]).T
        return SeenColumns(self._fit.n_rows, n, mean, variance, quartiles, np.zeros(d), np.zeros(d))


def _require_no_bad_cell(model: Model, table: Table, advice: str) -> None:
    """The table's own advice is for a job, which could declare a level or leave the column out."""
    own = by_key(table.columns, (each.name for each in model.inputs))
    for used in filter(None, (own.get(column_key(wanted.name)) for wanted in model.inputs)):
        if used.problem and not used.first_bad_cell:  # it comes first, since skipping rows would not mend it
            raise used.problem
    for wanted in model.inputs:
        if (column := own.get(column_key(wanted.name))) and column.first_bad_cell and not column.no_quantity:
            levels = first_few(list(map(repr, wanted.levels)), _MOST_NAMED)
            cause = f"none of the model's levels, which are {levels}" if levels else "not a number that can be used"
            as_missing = f"list it under missing ({reading_option_text('missing', column.name, 'CODE')})"
            place = f"{column.first_bad_cell}, column {column.name!r}"
            raise TableError(f"{place}: the cell is {cause}; correct it, {as_missing}, {advice}")
