"""A site's rows as checked numbers: a frozen snapshot, whatever later happens to the source.

Equal tables are equal bit for bit: there is one NaN and no negative zero.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from skmeans_node.arrays import Floats, Ints
from skmeans_node.spec.errors import TableError
from skmeans_node.spec.limits import MAX_MAGNITUDE
from skmeans_node.tables.cells.extremes import Extremes, ExtremesTally
from skmeans_node.tables.cells.meanings import added_counts, count_ages, is_age, no_quantity
from skmeans_node.tables.column import OUT_OF_RANGE, cell_error
from skmeans_node.tables.column import Column as Column
from skmeans_node.tables.names import looks_like_id
from skmeans_node.tables.store.repeats import find_repeats, joined_ids, number_keys, string_parts

if TYPE_CHECKING:
    import pyarrow as pa

BadCells = list[tuple[str, Ints]]  # what is wrong, and in which rows

_SLICE_CELLS = 2**18  # each thread's allocator keeps several copies of a slice
_SURVEY_ROWS = 2**15


@dataclass(frozen=True, eq=False)
class Table:
    columns: tuple[Column, ...]
    values: Floats = field(repr=False)  # (n_rows, columns that are not text); NaN is missing
    digest: bytes
    id_columns: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    read_carried: Callable[[], pa.Table] | None = field(default=None, repr=False)
    cautions: tuple[str, ...] = ()  # for this site's eyes, with every job

    @property
    def n_rows(self) -> int:
        return len(self.values)

    @property
    def n_id_columns(self) -> int:
        return len(self.id_columns)

    @property
    def id_name(self) -> str | None:
        return ", ".join(self.id_columns) or None

    def carried(self) -> pa.Table | None:
        """What goes into the site's own labels, as text: the id's columns, then those that `keep` names."""
        return None if self.read_carried is None else self.read_carried()

    def ids(self) -> pa.ChunkedArray | None:
        """One text for each row, however many columns the id has."""
        if self.read_carried is None or not self.id_columns:
            return None
        return joined_ids(self.read_carried().columns[: self.n_id_columns])

    @classmethod
    def from_array(cls, values: ArrayLike, names: Sequence[str], ids: Sequence[str] | None = None) -> Table:
        array = np.array(values, dtype=np.float64, order="C")
        if array.ndim != 2 or array.shape[1] != len(names):
            raise TableError(f"expected rows of {len(names)} columns, got an array of shape {array.shape}")
        if ids is not None and len(ids) != len(array):
            raise TableError(f"there are {len(ids)} ids for {len(array)} rows")
        unusable = np.abs(array) > MAX_MAGNITUDE
        n_missing = np.isnan(array).sum(axis=0)
        columns = []
        for index, name in enumerate(names):
            rows = np.flatnonzero(unusable[:, index])
            problem = cell_error(f"row {rows[0] + 1}", name, *OUT_OF_RANGE) if len(rows) else None
            columns.append(Column(name, index, n_missing=int(n_missing[index]), problem=problem))
        array[unusable] = np.nan
        make_canonical(array, out=array)
        columns = [examined(replace(c, extremes=_extremes_of(array[:, c.index])), array) for c in columns]
        array.flags.writeable = False
        if ids is None:
            return cls(tuple(columns), array, digest_of(array, None))
        import pyarrow as pa

        carried = pa.table({"id": pa.array(ids, pa.string())})
        return cls(tuple(columns), array, digest_of(array, carried["id"]), ("id",), read_carried=lambda: carried)


def _extremes_of(cells: Floats) -> Extremes:
    tally = ExtremesTally()
    for start in range(0, len(cells), _SURVEY_ROWS):
        tally.add(cells[start : start + _SURVEY_ROWS])
    return tally.result()


def examined(column: Column, values: Floats) -> Column:
    """Add what its numbers mean. Only a column that is named like an age or an id costs a pass over them."""
    if column.is_text or column.levels:
        return column
    column = replace(column, no_quantity=no_quantity(column.name, column.extremes.values))
    if column.seeks_codes and column.factor == 1 and is_age(column.name, column.unit) and len(values):
        column = replace(column, ages=added_counts(count_ages(rows[:, column.index]) for rows in row_slices(values)))
    if not looks_like_id(column.name):
        return column
    if any((rows[:, column.index] > np.floor(rows[:, column.index])).any() for rows in row_slices(values)):
        return column
    n_repeats, _ = find_repeats(number_keys(rows[:, column.index]) for rows in row_slices(values))
    return replace(column, may_identify=True).with_repeats(n_repeats, len(values))


def make_canonical(values: Floats, out: Floats) -> None:
    np.add(values, 0.0, out=out)  # turns -0.0 into 0.0
    if (gaps := np.isnan(out)).any():
        out[gaps] = np.nan


def row_slices(values: Floats) -> Iterator[Floats]:
    """Views small enough to copy, so that a pass over a mapped table stays in bounded memory."""
    step = max(1, _SLICE_CELLS // max(1, values.shape[1]))
    return (values[start : start + step] for start in range(0, len(values), step))


def digest_of(values: Floats, ids: pa.ChunkedArray | None) -> bytes:
    """The same for the same rows, whatever the file's format and however it was cut into batches."""
    digest = hashlib.sha256(repr(values.shape).encode())
    digest.update(values.reshape(-1).view(np.uint8).data)
    if ids is not None:
        lengths, texts = hashlib.sha256(), hashlib.sha256()
        for ends, data in map(string_parts, ids.chunks):
            lengths.update(np.diff(ends).tobytes())
            texts.update(data)
        digest.update(lengths.digest() + texts.digest())
    return digest.digest()
