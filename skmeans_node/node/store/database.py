"""The SQLite file: its formats, its transactions, and its failures in words that a steward can act on."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from skmeans_node import files
from skmeans_node.spec.errors import ConfigError, SkmeansError

# Step n takes the file from format n to format n + 1. A released step never changes.
_MIGRATIONS = [
    """
    CREATE TABLE jobs (id TEXT PRIMARY KEY, settled INTEGER NOT NULL, record BLOB NOT NULL);
    CREATE INDEX unsettled_jobs ON jobs (settled) WHERE NOT settled;
    CREATE TABLE contexts (job TEXT, round INTEGER, context BLOB NOT NULL, PRIMARY KEY (job, round))
        WITHOUT ROWID;
    CREATE TABLE rounds (job TEXT, round INTEGER, question BLOB NOT NULL, totals BLOB NOT NULL,
        PRIMARY KEY (job, round));
    CREATE TABLE models (job TEXT, position INTEGER, model TEXT NOT NULL, PRIMARY KEY (job, position));
    CREATE TABLE answered (question BLOB PRIMARY KEY) WITHOUT ROWID;
    CREATE TABLE charges (job TEXT PRIMARY KEY, dataset TEXT NOT NULL, cost INTEGER NOT NULL,
        renewed INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE spending (job TEXT PRIMARY KEY, dataset TEXT NOT NULL, rho REAL NOT NULL, parts INTEGER NOT NULL);
    CREATE TABLE noised (job TEXT, round INTEGER, vector BLOB NOT NULL, PRIMARY KEY (job, round));
    CREATE TABLE audit (number INTEGER PRIMARY KEY, entry TEXT NOT NULL, signature BLOB NOT NULL);
    """
]
FORMAT = len(_MIGRATIONS)


class StoreError(SkmeansError):
    """The stored state cannot be read or written."""


class Database(sqlite3.Connection):
    def __init__(self, path: Path, *, durable: bool = True, read_only: bool = False) -> None:
        """Without `durable` it survives a killed process, but not a power cut."""
        self.path = path
        self._durable = durable
        try:
            if not read_only:
                os.close(os.open(path, os.O_CREAT | os.O_RDWR, files.PRIVATE))
            super().__init__(f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rw'}", uri=True)
            self.isolation_level = None
            self.format: int = self.execute("PRAGMA user_version").fetchone()[0]
            if self.format > FORMAT:
                cause = f"{path} has format {self.format}, and this release reads up to {FORMAT}"
                raise ConfigError(f"{cause}; upgrade skmeans")
            if not read_only:
                self._migrate()
        except sqlite3.Error as error:
            raise ConfigError(f"cannot open the node's state {path}: {error}") from None

    def _migrate(self) -> None:
        self.execute(f"PRAGMA synchronous = {'NORMAL' if self._durable else 'OFF'}")
        self.execute("PRAGMA journal_mode = WAL")
        for version, script in enumerate(_MIGRATIONS[self.format :], self.format + 1):
            self.executescript(f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT;")

    def run(self, statement: str, *parameters: object) -> list[Any]:
        try:
            return self.execute(statement, parameters).fetchall()
        except sqlite3.OperationalError as error:
            full = error.sqlite_errorcode == sqlite3.SQLITE_FULL
            raise StoreError(
                "its disk is full" if full else "it cannot write its state; its disk may be full"
            ) from None

    def value(self, query: str, *parameters: object) -> Any:
        """The first column of the first row, or None."""
        rows = self.run(query, *parameters)
        return rows[0][0] if rows else None

    @contextmanager
    def transaction(self, *, flush: bool = True) -> Iterator[None]:
        """With `flush`, it is on the disk when the block ends. Transactions nest."""
        if self.in_transaction:
            yield
            return
        if self._durable:
            self.run(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
        self.run("BEGIN IMMEDIATE")
        try:
            yield
            self.run("COMMIT")
        finally:
            self.rollback()
