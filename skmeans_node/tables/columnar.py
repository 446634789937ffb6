"""A Parquet file, or a folder of them.

Every row is data, also one of nulls. The files of a folder are matched by column name, never by position.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.files import parquet_files
from skmeans_node.tables.frames import array_of_range, batch_rows, range_indexes
from skmeans_node.tables.grid import CellBatch, CellGrid
from skmeans_node.tables.names import column_key
from skmeans_node.tables.source import TableSource

_READ_BUFFER_BYTES = 2**16  # per column; without it Arrow reads a whole row group at once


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
    parts = [_describe(file, path, source) for file in (parquet_files(path) if is_folder else [path])]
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
            yield from _read(part, wanted, end - part.n_rows + 1)

    return CellGrid(str(path), names, batches, place, [f"{len(parts):,} Parquet files" if is_folder else "Parquet"])


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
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


def _describe(file: Path, root: Path, source: TableSource) -> _Part:
    with _opened(file) as parquet:
        stored, n_rows = parquet.schema_arrow.names, parquet.metadata.num_rows
        indexes = range_indexes(parquet.schema_arrow, n_rows, source)
    pairs = [folder.split("=", 1) for folder in file.relative_to(root).parts[:-1] if "=" in folder]
    from_path = {
        unquote(name): "" if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, value in pairs
        if unquote(name) not in stored
    }
    return _Part(file, n_rows, stored, from_path, indexes)


def _read(part: _Part, wanted: dict[int, str], line: int) -> Iterator[CellBatch]:
    stored = [name for name in dict.fromkeys(wanted.values()) if name in part.stored]
    first, end = line, line + part.n_rows
    with _opened(part.path) as parquet:
        for rows in parquet.iter_batches(batch_rows(len(wanted)), columns=stored, use_threads=False):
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
        return array_of_range(part.indexes[name][n_before : n_before + len(rows)])
    return rows.column(rows.schema.get_all_field_indices(name)[0])
