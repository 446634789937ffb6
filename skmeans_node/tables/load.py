"""The way in: a source's settings to a `Table`.

Readers are imported only to convert, so mapping a cached table does not wait for PyArrow.
"""

import io
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.cache import cached_table
from skmeans_node.tables.files import fingerprint
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.store import TableWriter
from skmeans_node.tables.table import Table

_CLOCK_TICK_SECONDS = 0.02  # file times advance in steps of up to 16 ms


def load_table(
    source: TableSource,
    base: Path,
    cache: Path | None = None,
    progress: Callable[[int], None] | None = None,
) -> Table:
    """Read a table, with relative paths taken from `base`.

    `cache` is a folder for this dataset alone. `progress` gets the rows read so far, from 0 again if a second
    pass is needed, and may raise to abort.
    """
    report = progress or _ignore
    path = None if source.path is None else base / Path(source.path).expanduser()

    def identity() -> object:
        if path is None:
            return None  # nothing tells whether a database has changed
        settings = source.model_dump(include=set(TableSource.model_fields))  # without a subclass's policy
        return [settings, fingerprint(path)]

    def build(store: TableWriter) -> Table:
        if path is not None:
            return _convert_file(path, source, store, report, will_be_kept=cache is not None)
        return _convert_query(source, base, store, report)

    with _without_library_errors():
        if cache is None:
            return build(TableWriter(io.BytesIO(), io.BytesIO()))
        return cached_table(cache, identity, build, waiting=lambda: report(0))


def table_from_frame(data: object, source: TableSource) -> Table:
    """A pandas, polars or PyArrow frame, read by the same rules as a file."""
    from skmeans_node.tables.columnar import open_frame
    from skmeans_node.tables.convert import convert
    from skmeans_node.tables.formats import with_own_names

    with _without_library_errors():
        grid = with_own_names(open_frame(data), source)
        return convert(grid, source, TableWriter(io.BytesIO(), io.BytesIO()), _ignore)


def _convert_file(
    path: Path, source: TableSource, store: TableWriter, progress: Callable[[int], None], *, will_be_kept: bool
) -> Table:
    before = fingerprint(path)
    changed_at = max(ctime_ns for *_, ctime_ns in before) / 1e9
    if will_be_kept and abs(time.time() - changed_at) < _CLOCK_TICK_SECONDS:
        time.sleep(_CLOCK_TICK_SECONDS)  # or a write within the same tick would never be noticed

    from skmeans_node.tables.convert import convert
    from skmeans_node.tables.formats import open_file

    table = convert(open_file(path, source), source, store, progress)
    if fingerprint(path) != before:
        raise TableError(
            f"{path} changed while it was being read; try again once it is written",
            public="its table changed while it was being read",
        )
    return table


def _convert_query(source: TableSource, base: Path, store: TableWriter, progress: Callable[[int], None]) -> Table:
    if source.database is None:
        raise TableError("the dataset names no table; set path, or database and query")
    from skmeans_node.tables.convert import convert
    from skmeans_node.tables.formats import with_own_names

    try:
        from skmeans_node.tables.sql import open_query

        with open_query(source, base) as grid:
            return convert(with_own_names(grid, source), source, store, progress)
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
