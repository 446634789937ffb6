"""The rows of a query on SQLite or PostgreSQL, streamed through a connection that cannot write.

A driver's error may quote a cell or the password, so messages give only the name of its kind.
"""

import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np
from sqlalchemy import URL, Engine, NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.grid import Batch, CellGrid, array_of
from skmeans_node.tables.source import TableSource

BATCH_CELLS = 2**18
_CONNECT_SECONDS = 10
_LABEL = "the query's result"
_CONNECTION_FAULTS = {
    "no password supplied": "it needs a password; set password_env or password_file",
    "authentication failed": "it refused the user or the password",
    "does not exist": "it has no such database or user",
    "pg_hba.conf": "it does not admit this user from this machine",
}
_SQLITE_FAULTS = re.compile(r"no such (table|column|function)|syntax error|one statement|Could not decode")


@contextmanager
def open_query(source: TableSource, base: Path) -> Iterator[CellGrid]:
    assert source.database is not None and source.query is not None
    query = source.query.strip().rstrip(";")
    engine = _engine(source.database, source, base)
    try:
        connection = engine.connect()
    except (SQLAlchemyError, UnicodeError) as error:
        known = (fault for sign, fault in _CONNECTION_FAULTS.items() if sign in str(error))
        cause = next(known, "check the URL, and that the database is up and this user may read it")
        raise TableError(f"cannot open the database: {cause}", public="it cannot reach its database") from None

    with _answered(), connection:
        # Without `no_parameters`, a % in the query would be taken for a placeholder.
        connection.execution_options(stream_results=True, no_parameters=True)
        unread = [connection.exec_driver_sql(query)]
        if not unread[0].returns_rows:
            raise TableError("the query returns no columns; it must be a SELECT", public="its query failed")
        names = list(unread[0].keys())

        def batches(positions: Sequence[int]) -> Iterator[Batch]:
            line = 1
            with closing(unread.pop() if unread else connection.exec_driver_sql(query)) as result:
                for rows in result.partitions(max(1, BATCH_CELLS // len(names))):
                    by_column = list(zip(*rows, strict=True))
                    columns = {at: array_of(by_column[at]) for at in positions}
                    yield Batch(columns, np.arange(line, line + len(rows)))
                    line += len(rows)

        yield CellGrid(_LABEL, names, batches, lambda line: f"{_LABEL}, row {line}", [f"a {engine.name} query"])


@contextmanager
def _answered() -> Iterator[None]:
    try:
        yield
    except SQLAlchemyError as error:
        cause = getattr(error, "orig", None) or error
        kind = type(cause).__name__  # psycopg has a class for each kind, such as UndefinedTable
        if isinstance(cause, sqlite3.Error):
            sign = _SQLITE_FAULTS.search(str(cause))
            kind = sign[0] if sign else getattr(cause, "sqlite_errorname", kind)
        raise TableError(
            f"the query failed ({kind}). It must be one SELECT that writes nothing; run it in the database's "
            "own client for the details",
            public="its query failed",
        ) from None


def _engine(database: str, source: TableSource, base: Path) -> Engine:
    try:
        url = make_url(database)
    except (ArgumentError, ValueError):
        raise TableError('database is not a URL such as "sqlite:///site.db" or "postgresql://user@host/name"') from None
    if url.get_backend_name() == "sqlite":
        return _sqlite(base / Path(url.database or "").expanduser())
    if url.get_backend_name() in ("postgresql", "postgres"):
        return _postgresql(url, _password(source, base))
    raise TableError("database must be a sqlite or postgresql URL; export other databases to Parquet or CSV")


def _sqlite(path: Path) -> Engine:
    if not path.is_file():
        raise TableError(f"the SQLite database {path} does not exist", public="it cannot reach its database")

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(f"{path.resolve().as_uri()}?mode=ro", uri=True)
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # or ATTACH and VACUUM INTO could make files
        return connection

    return create_engine("sqlite://", creator=connect, poolclass=NullPool)


def _postgresql(url: URL, password: str | None) -> Engine:
    arguments = {} if "connect_timeout" in url.query else {"connect_timeout": str(_CONNECT_SECONDS)}
    if password is not None:
        arguments["password"] = password
    return create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args=arguments,
        poolclass=NullPool,
        isolation_level="REPEATABLE READ",  # a second pass sees the same rows
        execution_options={"postgresql_readonly": True},
    )


def _password(source: TableSource, base: Path) -> str | None:
    public = "it has no password for its database"
    # Neither setting is repeated in a message, in case the password itself was put there.
    if source.password_env is not None:
        if source.password_env not in os.environ:
            raise TableError("the environment variable that password_env names is not set", public=public)
        return os.environ[source.password_env]
    if source.password_file is None:
        return None
    try:
        return (base / Path(source.password_file).expanduser()).read_text("utf-8-sig").rstrip("\r\n")
    except (OSError, UnicodeError):
        raise TableError("the file that password_file names cannot be read as text", public=public) from None
