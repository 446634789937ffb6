"""A table's labels: each row's id, cluster and distance, and what makes its label doubtful.

New rows are labelled by the same arithmetic as the job's own.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa

from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.reference import margins, nearest
from skmeans_node.features.feature import Feature, features_of
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.features.where import RowFilter
from skmeans_node.spec.model import Model
from skmeans_node.tables.column import Column
from skmeans_node.tables.table import Table, row_slices

T = TypeVar("T")
Fields = Sequence[tuple[str, pa.DataType]]

# In a Gaussian cluster of any shape, under 1% of the rows lie further out than this many times its RMS distance.
# The worst shape is a line, where this is the normal distribution's own quantile.
OUTLYING_RADII = 2.6
_ROUNDING = 1e-9  # of the table's own radius; it keeps a cluster of identical rows from being all outliers
_FIELDS = [("cluster", pa.int32()), ("distance", pa.float64()), ("missing", pa.int32()), ("outlier", pa.bool_())]
_LAST_FIELDS = [("margin", pa.float64())]  # after the kept columns, which so keep their places


class Predictor:
    def __init__(self, model: Model) -> None:
        self.plan = FeaturePlan.of(model)
        self.centers = self.plan.layout.computed(np.array(model.fitted_centers))

    def nearest(self, cells: Floats, among: slice = slice(None)) -> tuple[Labels, Floats]:
        plan = self.plan
        return nearest(cells, self.centers[among], plan.scale, fill=plan.gap_values, columns=plan.layout.cell_numbers)

    def label_stored(self, rows: Floats, features: Sequence[Feature]) -> tuple[Labels, Floats]:
        return self.nearest(features_of(rows, features))

    def doubts(self, rows: Floats, features: Sequence[Feature]) -> pa.RecordBatch:
        """Each stored row's number of missing cells, and its margin. The marks of a category come from one cell."""
        gap_rows, gap_columns = np.divmod(np.flatnonzero(np.isnan(rows)), rows.shape[1])
        is_used = np.isin(gap_columns, [feature.index for feature in features])
        missing = np.bincount(gap_rows[is_used], minlength=len(rows)).astype(np.int32)
        found = margins(features_of(rows, features), self.centers, self.plan.scale, fill=self.plan.gap_values)
        return pa.record_batch({"missing": missing, "margin": found})


class Labellable(Protocol):
    @property
    def columns(self) -> Sequence[Column]: ...

    @property
    def n_id_columns(self) -> int: ...

    def carried_chunks(self) -> Iterator[pa.RecordBatch]:
        """The id's columns and then the kept ones, as text, in the table's order. Nothing if there are none."""

    def map_chunks(self, work: Callable[[Floats, Sequence[Feature]], T], features: Sequence[Feature]) -> Iterator[T]:
        """Call `work`, where the rows are, on each chunk of stored rows and the features' places in it."""


class TableRows:
    """A table on this machine."""

    def __init__(self, table: Table) -> None:
        self.table = table
        self.n_rows, self.columns, self.digest = table.n_rows, table.columns, table.digest
        self.id_name, self.notes, self.cautions = table.id_name, table.notes, table.cautions
        self.n_id_columns = table.n_id_columns

    def carried_chunks(self) -> Iterator[pa.RecordBatch]:
        carried = self.table.carried()
        return iter(() if carried is None else carried.to_batches())

    def map_chunks(self, work: Callable[[Floats, Sequence[Feature]], T], features: Sequence[Feature]) -> Iterator[T]:
        return (work(rows, features) for rows in row_slices(self.table.values))


def label_rows(
    rows: Labellable, model: Model, found: Iterable[tuple[Labels, Floats]] | None = None, where: str | None = None
) -> pa.RecordBatchReader:
    """`found` holds the clusters and distances, where a job has them already.

    A row with no usable cell has nulls, and so has one that does not meet `where`. `found` skips the latter.
    """
    predictor, limits = Predictor(model), outlier_limits(model.frozen)
    features = predictor.plan.layout.features_in(rows.columns)
    if found is None:
        predictor.plan.require_defined(rows.columns, where)
    chunks = rows.map_chunks(predictor.label_stored, features) if found is None else found
    if where is not None:
        chunks = _filtered(rows, RowFilter(where, rows.columns), chunks, are_all_rows=found is None)
    take_doubts = _taker(rows.map_chunks(predictor.doubts, features))

    def own_columns() -> Iterator[list[pa.Array]]:
        for labels, distances in chunks:
            cluster, distance, outlier = (
                pa.array(column, mask=labels < 0) for column in (labels, distances, distances > limits[labels])
            )
            missing, margin = take_doubts(len(labels)).columns
            margin = pa.array(margin.to_numpy(), mask=(labels < 0) | (len(limits) < 2))
            yield [cluster, distance, missing, outlier, margin]

    return with_carried(rows, _FIELDS, own_columns(), _LAST_FIELDS)


def with_carried(
    rows: Labellable, fields: Fields, chunks: Iterable[Sequence[pa.Array]], last_fields: Fields = ()
) -> pa.RecordBatchReader:
    """The rows' ids, `fields`, the columns that the site keeps in its labels, and `last_fields`. `chunks` has both."""
    carried, n_ids = rows.carried_chunks(), rows.n_id_columns
    first = next(carried, None)
    texts = [] if first is None else list(first.schema)
    schema, take = pa.schema([*texts[:n_ids], *fields, *texts[n_ids:], *last_fields]), _taker(chain([first], carried))

    def batches() -> Iterator[pa.RecordBatch]:
        for own in chunks:
            columns = take(len(own[0])).columns if texts else []
            arrays = [*columns[:n_ids], *own[: len(fields)], *columns[n_ids:], *own[len(fields) :]]
            yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    return pa.RecordBatchReader.from_batches(schema, batches())


def _filtered(
    rows: Labellable, row_filter: RowFilter, chunks: Iterable[tuple[Labels, Floats]], *, are_all_rows: bool
) -> Iterator[tuple[Labels, Floats]]:
    take = _taker(pa.record_batch(list(chunk), names=["cluster", "distance"]) for chunk in chunks)
    for kept in rows.map_chunks(row_filter.keeps, row_filter.features):
        labels, distances = np.full(len(kept), -1, np.int32), np.full(len(kept), np.nan)
        places = np.flatnonzero(kept | are_all_rows)
        if len(places):
            labels[places], distances[places] = (column.to_numpy() for column in take(len(places)).columns)
        yield np.where(kept, labels, np.int32(-1)), distances


def outlier_limits(model: Model) -> Floats:
    """For each cluster, the distance beyond which a row is an outlier. Where in doubt, it errs on the far side."""
    overall = float(np.square(np.divide(model.std, model.scale)).sum())
    sizes = np.maximum(model.sizes or [1] * len(model.centers), 1)
    noise = 2 * (model.inertia_noise or 0.0)
    if model.radii is not None:
        squares = np.square(model.radii) + noise / sizes
    elif model.inertia is not None:  # one cluster may hold all of it
        squares = np.minimum((max(0.0, model.inertia) + noise) / sizes, overall)
    else:
        squares = np.full(len(sizes), overall)
    return np.asarray(OUTLYING_RADII * np.sqrt(squares) + _ROUNDING * np.sqrt(overall))


def _taker(chunks: Iterator[pa.RecordBatch]) -> Callable[[int], pa.RecordBatch]:
    """Deals rows out in other portions than they come in."""
    spare: list[pa.RecordBatch] = []

    def take(count: int) -> pa.RecordBatch:
        while not spare or sum(map(len, spare)) < count:
            spare.append(next(chunks))
        joined = pa.concat_batches(spare) if spare[1:] else spare[0]
        spare[:] = [joined[count:]]
        return joined[:count]

    return take
