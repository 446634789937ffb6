"""The way in: a source's settings to a `Table`. A file is known by its first bytes, so its extension may be anything.

Readers are imported only to convert, so mapping a cached table does not wait for PyArrow.
"""

import io
import re
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.names import numbered_names
from skmeans_node.tables.readers.files import changed_while_read, fingerprint, unreadable
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.store.cache import cached_table
from skmeans_node.tables.store.writer import TableWriter
from skmeans_node.tables.table import BadCells, Table

if TYPE_CHECKING:
    from skmeans_node.tables.readers.grid import CellGrid


_CLOCK_TICK_SECONDS = 0.02  # file times advance in steps of up to 16 ms

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_STATISTICAL = {
    "SPSS": rb"\$FL[23]",
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",  # before Stata 13: version, byte order, 1
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_LAYOUT_SETTINGS = ("skip_rows", "skip_under_header", "skip_last_rows", "units_row")


def load_table(
    source: TableSource,
    base: Path,
    cache: Path | None = None,
    progress: Callable[[int], None] | None = None,
    *,
    durable: bool = True,
    bad_cells: BadCells | None = None,
) -> Table:
    """Read a table, with relative paths taken from `base`.

    `cache` is a folder for this dataset alone. `progress` gets the rows read so far, from 0 again if a second
    pass is needed, and may raise to abort. A cache that is not `durable` must not be used after a power cut.
    With no cache, `bad_cells` collects the cells that cannot be read, which then count as missing.
    """
    report = progress or (lambda n_rows: None)
    path = None if source.path is None else base / Path(source.path).expanduser()

    def identity() -> object:
        if path is None:
            return None  # nothing tells whether a database has changed
        settings = source.model_dump(include=set(TableSource.model_fields))  # without a subclass's policy
        return [settings, fingerprint(path)]

    def build(store: TableWriter) -> Table:
        from skmeans_node.tables.convert import convert

        if path is not None and cache is not None:
            _outwait_last_change(path)
        with open_grid(source, base) as grid:
            return convert(grid, source, store, report, bad_cells)

    with _without_library_errors():
        if cache is None:
            return build(TableWriter(io.BytesIO(), io.BytesIO()))
        return cached_table(cache, identity, build, waiting=lambda: report(0), durable=durable)


def table_from_frame(data: object, source: TableSource, bad_cells: BadCells | None = None) -> Table:
    """A pandas, polars or PyArrow frame, read by the same rules as a file."""
    from skmeans_node.tables.convert import convert
    from skmeans_node.tables.readers.arrow import open_frame

    with _without_library_errors():
        grid = _with_own_names(open_frame(data, source), source)
        return convert(grid, source, TableWriter(io.BytesIO(), io.BytesIO()), lambda n_rows: None, bad_cells)


@contextmanager
def open_grid(source: TableSource, base: Path) -> Iterator["CellGrid"]:
    if source.path is not None:
        path = base / Path(source.path).expanduser()
        before = fingerprint(path)
        yield _open_file(path, source)
        if fingerprint(path) != before:
            raise changed_while_read(path)
        return
    if source.database is None:
        raise TableError("the dataset names no table; set path, or database and query")
    try:
        from skmeans_node.tables.readers.sql import open_query

        with open_query(source, base) as grid:
            yield _with_own_names(grid, source)
    except ModuleNotFoundError as error:
        if error.name not in ("sqlalchemy", "psycopg"):
            raise
        raise TableError("reading a database needs an extra; in the checkout: pip install '.[sql]'") from None


def _open_file(path: Path, source: TableSource) -> "CellGrid":
    from skmeans_node.tables.readers.arrow import open_arrow, open_parquet
    from skmeans_node.tables.readers.delimited import open_delimited

    try:
        if path.is_dir():
            return _with_own_names(open_parquet(path, source), source)
        with path.open("rb") as stream:
            start = stream.read(32)
    except OSError as error:
        raise unreadable(path, error) from None

    if start.startswith(b"PAR1\x15"):  # the fifth byte tells it from a header that starts with PAR1
        return _with_own_names(open_parquet(path, source), source)
    if start.startswith(_WORKBOOK):
        from skmeans_node.tables.readers.workbook import open_workbook

        return open_workbook(path, source)
    if start.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")):
        return _with_own_names(open_arrow(path, source, is_stream=start[0] == 0xFF), source)
    if start.startswith(b"FEA1\0"):
        raise TableError(f"{path} is in Feather's first format, which Arrow has given up; save it as version 2")
    if kind := next((kind for kind, sign in _STATISTICAL.items() if re.match(sign, start)), None):
        from skmeans_node.tables.readers.statistical import open_statistical

        return _with_own_names(open_statistical(path, kind, source), source)
    if start.startswith(b"SQLite format 3"):
        raise TableError(f'{path} is a SQLite database; set database = "sqlite:///FILE" and query, not path')

    return open_delimited(path, source)


def _with_own_names(grid: "CellGrid", source: TableSource) -> "CellGrid":
    """This source's names are not a row. Ignoring `skip_last_rows` there would keep the rows."""
    for setting in _LAYOUT_SETTINGS:
        if getattr(source, setting):
            raise TableError(f"{grid.label}: {setting} applies only to text files and workbooks; remove it")
    return grid if source.header else replace(grid, names=numbered_names(len(grid.names)))


def _outwait_last_change(path: Path) -> None:
    """Otherwise a write within the same tick of the clock would never be noticed."""
    changed_at = max(ctime_ns for *_, ctime_ns in fingerprint(path)) / 1e9
    if abs(time.time() - changed_at) < _CLOCK_TICK_SECONDS:
        time.sleep(_CLOCK_TICK_SECONDS)


@contextmanager
def _without_library_errors() -> Iterator[None]:
    """`from None` only hides the library's error, which may quote a cell. This lets go of it."""
    try:
        yield
    except TableError as error:
        error.__context__ = None
        raise
