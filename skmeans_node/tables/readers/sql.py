"""The rows of a query on SQLite or PostgreSQL, streamed through a connection that cannot write.

A driver's error may quote a cell or the password, so messages give only the name of its kind.
"""

import os
import re
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np
from sqlalchemy import URL, Engine, NullPool, create_engine, event, make_url
from sqlalchemy.exc import ArgumentError, SQLAlchemyError

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.readers.files import changed_while_read, fingerprint, unreadable
from skmeans_node.tables.readers.grid import CellBatch, CellGrid, array_of
from skmeans_node.tables.source import TableSource

BATCH_CELLS = 2**18
_CONNECT_SECONDS = 10
_LABEL = "the query's result"
_CONNECTION_FAULTS = {
    "no password supplied": "it needs a password; set password_env or password_file",
    "authentication failed": "it refused the user or the password",
    "does not exist": "it has no such database or user",
    "client_encoding": "it does not know the encoding that the settings name",
    "pg_hba.conf": "it does not admit this user from this machine",
}
_ADVICE = {
    **dict.fromkeys(
        ("CharacterNotInRepertoire", "UntranslatableCharacter"),
        'Its text is not in the expected encoding; set encoding, for instance encoding = "cp1252"',
    ),
    "SQLITE_CANTOPEN": "This user must be able to read the database's -wal and -shm files too",
    "SQLITE_BUSY": "Another program has locked the database; try again",
}
_SQLITE_FAULTS = re.compile(r"no such (table|column|function)|syntax error|one statement|Could not decode")


@contextmanager
def open_query(source: TableSource, base: Path) -> Iterator[CellGrid]:
    assert source.database is not None and source.query is not None
    query = source.query.strip().rstrip(";")
    with _engine(source.database, source, base) as engine, _result(engine, query) as grid:
        yield grid


@contextmanager
def _result(engine: Engine, query: str) -> Iterator[CellGrid]:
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

        def batches(positions: Sequence[int]) -> Iterator[CellBatch]:
            line = 1
            with closing(unread.pop() if unread else connection.exec_driver_sql(query)) as result:
                for rows in result.partitions(max(1, BATCH_CELLS // len(names))):
                    by_column = list(zip(*rows, strict=True))
                    columns = {at: array_of(by_column[at]) for at in positions}
                    yield CellBatch(columns, np.arange(line, line + len(rows)))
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
        advice = _ADVICE.get(kind, "It must be one SELECT that writes nothing; run it in the database's own client")
        raise TableError(f"the query failed ({kind}). {advice}", public="its query failed") from None


def _engine(database: str, source: TableSource, base: Path) -> AbstractContextManager[Engine]:
    try:
        url = make_url(database)
    except (ArgumentError, ValueError):
        raise TableError('database is not a URL such as "sqlite:///site.db" or "postgresql://user@host/name"') from None
    if url.get_backend_name() == "sqlite":
        return _sqlite(base / Path(url.database or "").expanduser())
    if url.get_backend_name() in ("postgresql", "postgres"):
        return nullcontext(_postgresql(url, _password(source, base), source.encoding))
    raise TableError("database must be a sqlite or postgresql URL; export other databases to Parquet or CSV")


@contextmanager
def _sqlite(path: Path) -> Iterator[Engine]:
    """In WAL mode even a reader creates `-wal` and `-shm` files, which the database's owner then cannot write.

    Where they are absent, nobody has the database open. It is then read without locks, and must not change meanwhile.
    """
    if not path.is_file():
        raise TableError(f"the SQLite database {path} does not exist", public="it cannot reach its database")
    path = path.resolve()
    log, index = (path.with_name(path.name + suffix) for suffix in ("-wal", "-shm"))
    try:
        with path.open("rb") as file:
            is_unshared = file.read(20)[18:] == b"\2\2" and not (log.exists() and index.exists())
    except OSError as error:
        raise unreadable(path, error) from None
    has_log = is_unshared and log.exists()  # a copy, or the remains of a crash
    options = "vfs=unix-none" if has_log else "immutable=1" if is_unshared else "readonly_shm=1"

    def connect() -> sqlite3.Connection:
        connection = sqlite3.connect(f"{path.as_uri()}?mode=ro&{options}", uri=True)
        connection.setlimit(sqlite3.SQLITE_LIMIT_ATTACHED, 0)  # or ATTACH and VACUUM INTO could make files
        if has_log:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")  # keeps the log's index in memory
        return connection

    before = fingerprint(path)
    yield create_engine("sqlite://", creator=connect, poolclass=NullPool)
    if is_unshared and fingerprint(path) != before:
        raise changed_while_read(path)


def _postgresql(url: URL, password: str | None, encoding: str | None) -> Engine:
    """A SQL_ASCII database does not know the encoding of its text, and takes the client's word for it."""
    defaults = {"connect_timeout": str(_CONNECT_SECONDS), "client_encoding": re.sub("^cp", "win", encoding or "utf8")}
    arguments = {name: value for name, value in defaults.items() if name not in url.query}
    if password is not None:
        arguments["password"] = password
    engine = create_engine(
        url.set(drivername="postgresql+psycopg"),
        connect_args=arguments,
        poolclass=NullPool,
        isolation_level="REPEATABLE READ",  # a second pass sees the same rows
        execution_options={"postgresql_readonly": True},
    )
    event.listen(engine, "connect", _take_times_as_text)
    return engine


def _take_times_as_text(connection: Any, _record: object) -> None:
    """Python has no date for `infinity`, and the driver parses only some styles. None of them is a number anyway."""
    from psycopg.types.string import TextLoader

    class TimeLoader(TextLoader):
        def load(self, data: Any) -> str:
            return str(super().load(data)).replace("infinity", "endless")  # which would be read as a number

    for kind in ("date", "time", "timetz", "timestamp", "timestamptz", "interval"):
        connection.adapters.register_loader(kind, TimeLoader)
    connection.execute("SET DateStyle = ISO; SET IntervalStyle = iso_8601; SET extra_float_digits = 3")
    connection.commit()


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
