"""The way in: a source's settings to a `Table`.

Readers are imported only to convert, so mapping a cached table does not wait for PyArrow.
"""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.cache import cached_table
from skmeans_node.tables.files import changed_while_read, fingerprint
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.store import TableWriter
from skmeans_node.tables.table import Table

if TYPE_CHECKING:
    from skmeans_node.tables.grid import CellGrid

_CLOCK_TICK_SECONDS = 0.02  # file times advance in steps of up to 16 ms


def load_table(
    source: TableSource,
    base: Path,
    cache: Path | None = None,
    progress: Callable[[int], None] | None = None,
    *,
    durable: bool = True,
) -> Table:
    """Read a table, with relative paths taken from `base`.

    `cache` is a folder for this dataset alone. `progress` gets the rows read so far, from 0 again if a second
    pass is needed, and may raise to abort. A cache that is not `durable` must not be used after a power cut.
    """
    report = progress or _ignore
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
            return convert(grid, source, store, report)

    with _without_library_errors():
        if cache is None:
            return build(TableWriter(io.BytesIO(), io.BytesIO()))
        return cached_table(cache, identity, build, waiting=lambda: report(0), durable=durable)


def table_from_frame(data: object, source: TableSource) -> Table:
    """A pandas, polars or PyArrow frame, read by the same rules as a file."""
    from skmeans_node.tables.convert import convert
    from skmeans_node.tables.formats import with_own_names
    from skmeans_node.tables.frames import open_frame

    with _without_library_errors():
        grid = with_own_names(open_frame(data, source), source)
        return convert(grid, source, TableWriter(io.BytesIO(), io.BytesIO()), _ignore)


def _outwait_last_change(path: Path) -> None:
    """Or a write within the same tick of the clock would never be noticed."""
    changed_at = max(ctime_ns for *_, ctime_ns in fingerprint(path)) / 1e9
    if abs(time.time() - changed_at) < _CLOCK_TICK_SECONDS:
        time.sleep(_CLOCK_TICK_SECONDS)


@contextmanager
def open_grid(source: TableSource, base: Path) -> Iterator["CellGrid"]:
    from skmeans_node.tables.formats import open_file, with_own_names

    if source.path is not None:
        path = base / Path(source.path).expanduser()
        before = fingerprint(path)
        yield open_file(path, source)
        if fingerprint(path) != before:
            raise changed_while_read(path)
        return
    if source.database is None:
        raise TableError("the dataset names no table; set path, or database and query")
    try:
        from skmeans_node.tables.sql import open_query

        with open_query(source, base) as grid:
            yield with_own_names(grid, source)
    except ModuleNotFoundError as error:
        if error.name not in ("sqlalchemy", "psycopg"):
            raise
        raise TableError("reading a database needs an extra; in the checkout: pip install '.[sql]'") from None


@contextmanager
def _without_library_errors() -> Iterator[None]:
    """`from None` only hides the library's error, which may quote a cell. This lets go of it."""
    try:
        yield
    except TableError as error:
        error.__context__ = None
        raise


def _ignore(_n_rows: int) -> None:
    """Progress that nobody follows."""
