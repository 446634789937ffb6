"""Tables that Arrow reads: a data frame, an Arrow or Feather file, a Parquet file, or a folder of Parquet files.

Every row is data, also one of nulls. The files of a folder are matched by column name, never by position.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.names import column_key
from skmeans_node.tables.readers.files import parquet_files
from skmeans_node.tables.readers.grid import CellBatch, CellGrid, array_of
from skmeans_node.tables.source import TableSource

BATCH_CELLS = 2**20
_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"

_READ_BUFFER_BYTES = 2**16  # per column; without it Arrow reads a whole row group at once


def _batch_rows(width: int) -> int:
    """More rows are no quicker, and each new page of memory takes time."""
    return min(2**14, max(1024, BATCH_CELLS // max(1, width)))


def _range_indexes(schema: pa.Schema, n_rows: int, source: TableSource) -> dict[str, range]:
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


def _array_of_range(index: range) -> pa.Array:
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
    indexes = _range_indexes(schema, sum(map(len, stored())), source) if schema.pandas_metadata else {}

    def batches(positions: Sequence[int]) -> Iterator[CellBatch]:
        n_read, step = 0, _batch_rows(len(schema))
        for whole in stored():
            for rows in (whole.slice(start, step) for start in range(0, len(whole), step)):
                end = n_read + len(rows)
                columns = [*rows.columns, *(_array_of_range(index[n_read:end]) for index in indexes.values())]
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


@dataclass(frozen=True)
class _Part:
    path: Path
    n_rows: int
    stored: list[str]
    from_path: dict[str, str]  # the columns of a folder such as year=2024/
    indexes: dict[str, range]

    @property
    def names(self) -> list[str]:
        return [*self.stored, *self.from_path, *self.indexes]


def open_parquet(path: Path, source: TableSource) -> CellGrid:
    is_folder = path.is_dir()
    parts = [_describe_part(file, path, source) for file in (parquet_files(path) if is_folder else [path])]
    names = parts[0].names
    for part in parts[1:]:
        if sorted(map(column_key, part.names)) != sorted(map(column_key, names)):
            raise TableError(
                f"{part.path} and {parts[0].path} have different columns; a folder must hold one table",
                public="the files of its table have different columns",
            )
    ends = list(accumulate(part.n_rows for part in parts))

    def place(line: int) -> str:
        at = bisect_left(ends, line)
        return f"{parts[at].path}, row {line - ends[at] + parts[at].n_rows}"

    def batches(positions: Sequence[int]) -> Iterator[CellBatch]:
        for part, end in zip(parts, ends, strict=True):
            own = {column_key(name): name for name in part.names}
            wanted = {at: names[at] if names[at] in part.names else own[column_key(names[at])] for at in positions}
            yield from _read_part(part, wanted, end - part.n_rows + 1)

    return CellGrid(str(path), names, batches, place, [f"{len(parts):,} Parquet files" if is_folder else "Parquet"])


@contextmanager
def _opened_parquet(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        # Given a name, Arrow would also accept the address of a remote store.
        with pa.OSFile(str(path)) as stream:
            yield pq.ParquetFile(
                stream, pre_buffer=False, buffer_size=_READ_BUFFER_BYTES, page_checksum_verification=True
            )
    except PermissionError:
        raise TableError(f"cannot read {path}: permission denied") from None
    except (pa.ArrowException, OSError, UnicodeError):
        raise _damaged(path) from None


def _damaged(path: Path) -> TableError:
    return TableError(f"{path} is not a Parquet file, or is damaged or cut short")


def _describe_part(file: Path, root: Path, source: TableSource) -> _Part:
    with _opened_parquet(file) as parquet:
        stored, n_rows = parquet.schema_arrow.names, parquet.metadata.num_rows
        indexes = _range_indexes(parquet.schema_arrow, n_rows, source)
    pairs = [folder.split("=", 1) for folder in file.relative_to(root).parts[:-1] if "=" in folder]
    from_path = {
        unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in pairs
        if unquote(name) not in stored
    }
    return _Part(file, n_rows, stored, from_path, indexes)


def _read_part(part: _Part, wanted: dict[int, str], line: int) -> Iterator[CellBatch]:
    stored = [name for name in dict.fromkeys(wanted.values()) if name in part.stored]
    first, end = line, line + part.n_rows
    with _opened_parquet(part.path) as parquet:
        for rows in parquet.iter_batches(_batch_rows(len(wanted)), columns=stored, use_threads=False):
            rows.validate(full=True)  # the reader does not check that text is UTF-8
            columns = {at: _column(part, name, rows, line - first) for at, name in wanted.items()}
            yield CellBatch(columns, np.arange(line, line + len(rows)))
            line += len(rows)
    if line != end:
        raise _damaged(part.path)


def _column(part: _Part, name: str, rows: pa.RecordBatch, n_before: int) -> pa.Array:
    if name in part.from_path:
        return pa.repeat(part.from_path[name], len(rows))
    if name in part.indexes:
        return _array_of_range(part.indexes[name][n_before : n_before + len(rows)])
    return rows.column(rows.schema.get_all_field_indices(name)[0])
