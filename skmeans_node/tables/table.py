"""A site's rows as checked numbers: a frozen snapshot, whatever later happens to the source.

Equal tables are equal bit for bit: there is one NaN and no negative zero.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

from skmeans_node.arrays import Floats
from skmeans_node.spec.errors import TableError
from skmeans_node.spec.limits import MAX_MAGNITUDE, MIN_SPREAD
from skmeans_node.tables.distinct import count_buckets, count_repeats, in_bucket, number_keys
from skmeans_node.tables.extremes import Extremes
from skmeans_node.tables.names import looks_like_id

if TYPE_CHECKING:
    import pyarrow as pa

_SLICE_CELLS = 2**20
_SURVEY_ROWS = 2**15


@dataclass(frozen=True)
class Column:
    name: str
    index: int  # into `Table.values`; -1 for a text column
    levels: tuple[str, ...] = ()
    is_text: bool = False  # words or dates, not declared categorical
    n_missing: int = 0
    problem: TableError | None = None  # to raise if a job uses the column
    reading: str = "numbers"
    is_row_number: bool = False  # counts the rows: usable, but only worth using when a job names it
    is_identifier: bool = False  # named like an id, and filled like one: the same, even if the steward lists it
    may_identify: bool = False  # named like an id, with whole numbers only
    extremes: Extremes = field(default_factory=Extremes)

    @property
    def job_problem(self) -> TableError | None:
        """Clustering asks more of a column than labelling does: it must measure the column's spread."""
        values = self.extremes.values
        if self.problem is None and values and 0 < (values[-1] - values[0] or abs(values[0])) < MIN_SPREAD:
            return TableError(
                f"column {self.name!r}: its numbers, or all their differences, are below {MIN_SPREAD:g}, which is too "
                "small to measure; write them in a smaller unit or as logarithms, or leave the column out (--columns)",
                public=f"its column {self.name!r} holds numbers that are too small",
            )
        return self.problem

    def with_repeats(self, n_repeats: int, n_rows: int) -> Column:
        """A few people who appear twice do not turn their ids into a measurement."""
        n_filled = n_rows - self.n_missing
        return replace(self, is_identifier=self.may_identify and n_filled > 1 and 2 * n_repeats <= n_filled)


@dataclass(frozen=True, eq=False)
class Table:
    columns: tuple[Column, ...]
    values: Floats = field(repr=False)  # (n_rows, columns that are not text); NaN is missing
    digest: bytes
    id_name: str | None = None
    notes: tuple[str, ...] = ()
    read_ids: Callable[[], pa.ChunkedArray] | None = field(default=None, repr=False)

    @property
    def n_rows(self) -> int:
        return len(self.values)

    def ids(self) -> pa.ChunkedArray | None:
        return None if self.read_ids is None else self.read_ids()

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
            problem = out_of_range(f"row {rows[0] + 1}", name) if len(rows) else None
            columns.append(Column(name, index, n_missing=int(n_missing[index]), problem=problem))
        array[unusable] = np.nan
        make_canonical(array)
        columns = surveyed(columns, array)
        array.flags.writeable = False
        if ids is None:
            return cls(tuple(columns), array, digest_of(array, None))
        import pyarrow as pa

        texts = pa.chunked_array([pa.array(ids, pa.string())])
        return cls(tuple(columns), array, digest_of(array, texts), "id", read_ids=lambda: texts)


def surveyed(columns: Sequence[Column], values: Floats) -> list[Column]:
    """With what only all of a column's numbers together can show."""
    measured = [column for column in columns if not (column.is_text or column.levels)]
    extremes = {column.index: Extremes() for column in measured}
    whole = {column.index for column in measured if looks_like_id(column.name)}
    for start in range(0, len(values), _SURVEY_ROWS):
        rows = values[start : start + _SURVEY_ROWS]
        extremes = {index: known.including(rows[:, index].copy()) for index, known in extremes.items()}
        whole = {index for index in whole if not (rows[:, index] > np.floor(rows[:, index])).any()}

    def survey(column: Column) -> Column:
        column = replace(column, extremes=extremes[column.index], may_identify=column.index in whole)
        if not column.may_identify:
            return column
        n_buckets = count_buckets(len(values))
        n_repeats = sum(
            count_repeats(in_bucket(number_keys(rows[:, column.index]), at, n_buckets) for rows in row_slices(values))
            for at in range(n_buckets)
        )
        return column.with_repeats(n_repeats, len(values))

    return [survey(column) if column.index in extremes else column for column in columns]


def cell_error(place: str, name: str, message: str, kind: str) -> TableError:
    """Only the column's name and the kind of fault leave the site."""
    return TableError(f"{place}, column {name!r}: {message}", public=f"its column {name!r} {kind}")


def out_of_range(place: str, name: str) -> TableError:
    message = f"the number is infinite or beyond ±{MAX_MAGNITUDE:g}; correct it, or leave the cell empty"
    return cell_error(place, name, message, "holds a number that is infinite or too large")


def make_canonical(values: Floats) -> None:
    values[np.isnan(values)] = np.nan
    values += 0.0  # turns -0.0 into 0.0


def row_slices(values: Floats) -> Iterator[Floats]:
    """Views small enough to copy, so that a pass over a mapped table stays in bounded memory."""
    step = max(1, _SLICE_CELLS // max(1, values.shape[1]))
    return (values[start : start + step] for start in range(0, len(values), step))


def string_parts(texts: pa.Array) -> tuple[NDArray[np.int32], memoryview]:
    """The offsets and the bytes of an Arrow string array, which may be a slice of a longer one."""
    if not len(texts):
        return np.zeros(1, np.int32), memoryview(b"")
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, count=len(texts) + 1, offset=4 * texts.offset)
    return ends, memoryview(data or b"")[ends[0] : ends[-1]]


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
