"""How one site's own rows fit the pooled model. It is read from the site's labels, so it never leaves the site."""

import math
from collections.abc import Iterable, Iterator
from typing import Self

import numpy as np
import pyarrow as pa

from skmeans_node.arrays import Floats
from skmeans_node.spec.model import Model

_LOOSE = 1.25  # times the pooled rows' distance from their centres
_FEWEST_JUDGED = 20


class SiteFit:
    def __init__(self, model: Model) -> None:
        self._radii = None if model.radii is None else np.array(model.radii)
        self.sizes = np.zeros(len(model.centers), np.int64)
        self.n_outliers = 0
        self._squares = np.zeros(len(model.centers))

    @classmethod
    def of(cls, model: Model, batches: Iterable[pa.RecordBatch]) -> Self:
        fit = cls(model)
        for batch in batches:
            fit._add(batch)
        return fit

    def watching(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Passes the labels on, so that they are fetched only once."""
        for batch in batches:
            self._add(batch)
            yield batch

    def _add(self, batch: pa.RecordBatch) -> None:
        """Our columns go by their types, since an id may have any name."""
        if pa.bool_() not in (types := batch.schema.types):  # rows matched by id, or labels of the first release
            return
        own = batch.select([types.index(kind) for kind in (pa.int32(), pa.float64(), pa.bool_())])
        labels, distances, outliers = (own.drop_null() if own.column(0).null_count else own).columns
        self.sizes += np.bincount(labels.to_numpy(), minlength=len(self.sizes))
        self._squares += np.bincount(labels.to_numpy(), np.square(distances.to_numpy()), len(self.sizes))
        self.n_outliers += outliers.true_count

    @property
    def n_rows(self) -> int:
        return int(self.sizes.sum())

    @property
    def shares(self) -> Floats:
        return self.sizes / max(self.n_rows, 1)

    @property
    def radii(self) -> Floats:
        """By cluster, the RMS distance of this site's rows from the centre. NaN where it has none."""
        return np.sqrt(self._squares / np.where(self.sizes > 0, self.sizes, np.nan))

    @property
    def relative_distance(self) -> float | None:
        """Of these rows from their centres, where 1 is that of the pooled rows in the same clusters."""
        pooled = 0.0 if self._radii is None else float((self.sizes * np.square(self._radii)).sum())
        return math.sqrt(self._squares.sum() / pooled) if pooled else None

    @property
    def is_loose(self) -> bool:
        return self.n_rows >= _FEWEST_JUDGED and (self.relative_distance or 0.0) > _LOOSE

    def __repr__(self) -> str:
        return f"<SiteFit: sizes {self.sizes.tolist()}, {self.n_outliers} outliers>"
