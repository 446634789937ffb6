"""Tables in Arrow's memory format: a data frame, or an Arrow or Feather file. Every row is data, also one of nulls."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.grid import CellBatch, CellGrid, array_of
from skmeans_node.tables.names import column_key
from skmeans_node.tables.source import TableSource

BATCH_CELLS = 2**20
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def batch_rows(width: int) -> int:
    return min(2**17, max(1024, BATCH_CELLS // max(1, width)))


def range_indexes(schema: pa.Schema, n_rows: int, source: TableSource) -> dict[str, range]:
    """pandas stores a RangeIndex only as its start and step. It is a column here if a setting names it."""
    named = {column_key(name) for names in (source.rename, *source.named_columns.values()) for name in names}
    named -= set(map(column_key, schema.names))
    indexes = {
        str(index["name"]): range(index["start"], index["stop"], index["step"])
        for index in (schema.pandas_metadata or {}).get("index_columns", [])
        if isinstance(index, dict) and column_key(str(index["name"])) in named
    }
    # A table that was filtered after it left pandas still carries the old range.
    return {name: index for name, index in indexes.items() if len(index) == n_rows}


def array_of_range(index: range) -> pa.Array:
    return pa.array(np.arange(index.start, index.stop, index.step))


def open_frame(data: Any, source: TableSource) -> CellGrid:
    """A pandas frame, or anything that Arrow can take: polars, PyArrow, a dict of columns."""
    try:
        table = _from_pandas(data) if hasattr(data, "iloc") else pa.table(data)
    except (pa.ArrowException, TypeError, ValueError, AttributeError):
        raise TableError(f"cannot read a {type(data).__name__} as a table; pass a data frame") from None
    return _grid("the data frame", table.schema, table.to_batches, source, [])


def open_arrow(path: Path, source: TableSource, *, is_stream: bool) -> CellGrid:
    @contextmanager
    def opened() -> Iterator[Any]:
        try:
            with pa.OSFile(str(path)) as stream:
                yield stream, pa.ipc.open_stream(stream) if is_stream else pa.ipc.open_file(stream)
        except (pa.ArrowException, OSError, UnicodeError):
            raise TableError(f"{path} is an Arrow file that is damaged or cut short; copy it again") from None

    def stored() -> Iterator[pa.RecordBatch]:
        with opened() as (stream, reader):
            for rows in reader if is_stream else map(reader.get_batch, range(reader.num_record_batches)):
                rows.validate(full=True)  # the reader trusts the file's offsets
                yield rows
            if is_stream:
                _require_ended(stream, path)

    with opened() as (_, reader):
        schema = reader.schema
    return _grid(str(path), schema, stored, source, ["Arrow file"])


def _require_ended(stream: pa.NativeFile, path: Path) -> None:
    """Arrow takes a stream that was cut between two batches for a whole one, and stops at the first of several."""
    if stream.tell() < stream.size():
        raise TableError(f"{path} goes on after the end of its Arrow stream; save one table to a file")
    if stream.read_at(len(_END_OF_STREAM), stream.size() - len(_END_OF_STREAM)) != _END_OF_STREAM:
        raise TableError(f"{path} is an Arrow stream with no end mark, so it was cut short; copy or export it again")


def _grid(
    label: str, schema: pa.Schema, stored: Callable[[], Iterable[pa.RecordBatch]], source: TableSource, notes: list[str]
) -> CellGrid:
    indexes = range_indexes(schema, sum(map(len, stored())), source) if schema.pandas_metadata else {}

    def batches(positions: Sequence[int]) -> Iterator[CellBatch]:
        n_read, step = 0, batch_rows(len(schema))
        for whole in stored():
            for rows in (whole.slice(start, step) for start in range(0, len(whole), step)):
                end = n_read + len(rows)
                columns = [*rows.columns, *(array_of_range(index[n_read:end]) for index in indexes.values())]
                yield CellBatch({at: columns[at] for at in positions}, np.arange(n_read + 1, end + 1))
                n_read = end

    return CellGrid(label, [*schema.names, *indexes], batches, lambda line: f"{label}, row {line}", notes)


def _from_pandas(frame: Any) -> pa.Table:
    """Column by column, since Arrow refuses a whole frame for one column that mixes numbers and text."""
    series = [(name, frame.index.get_level_values(name)) for name in frame.index.names if name is not None]
    series = [(name, cells) for name, cells in series if name not in frame.columns] + list(frame.items())
    arrays = []
    for _, cells in series:
        if cells.dtype == object:
            arrays.append(array_of([None if gap else cell for cell, gap in zip(cells, cells.isna(), strict=True)]))
        else:
            arrays.append(pa.array(cells, from_pandas=True))
    return pa.Table.from_arrays(arrays, [str(name) for name, _ in series])
