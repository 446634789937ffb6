"""The SQLite file: its transactions, its checks, and its failures in words that a steward can act on.

SQLite checks its own structure but not what it holds, so the rows that results and budgets rest on carry a checksum.
"""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from skmeans_node import files
from skmeans_node.node.store.migrations import FIRST_FORMAT_WITH_CHECKSUMS, FORMAT, MIGRATIONS
from skmeans_node.spec.errors import ConfigError, SkmeansError
from skmeans_node.spec.wire import pack

WAY_BACK = (
    "Stop the node and restore the site's newest backup. With no backup, `skmeans node --start-over` begins with no "
    "stored jobs, and keeps what the datasets have spent"
)
_CANNOT_WRITE = ("SQLITE_IOERR", "SQLITE_READONLY", "SQLITE_CANTOPEN", "SQLITE_BUSY", "SQLITE_PERM")


class StoreError(SkmeansError):
    """The stored state cannot be read or written."""


class LostState(StoreError):
    """It is damaged or missing, which no retry will mend."""


def checksum_of(*values: object) -> int:
    return zlib.crc32(pack(values))


class Database(sqlite3.Connection):
    def __init__(self, path: Path, *, durable: bool = True, read_only: bool = False) -> None:
        """Without `durable` it survives a killed process, but not a power cut."""
        self.path = path
        self.has_failed_to_write = False  # until a trial shows that there is room again
        self._durable = durable
        if not read_only:
            os.close(os.open(path, os.O_CREAT | os.O_RDWR, files.PRIVATE))
        with self._explained():
            super().__init__(f"{path.resolve().as_uri()}?mode={'ro' if read_only else 'rw'}", uri=True)
        self.isolation_level = None
        try:
            self._check()
            if not read_only:
                self._migrate()
        except BaseException:
            self.close()
            raise

    def _check(self) -> None:
        if (found := self.value("PRAGMA user_version")) > FORMAT:
            raise ConfigError(f"{self.path} has format {found}, and this release reads up to {FORMAT}; upgrade skmeans")
        journal = Path(f"{self.path}-wal")
        is_whole_file = not (journal.exists() and journal.stat().st_size)  # else the journal may hold the last page
        if is_whole_file and self.path.stat().st_size % self.value("PRAGMA page_size"):
            raise self.damaged("it is cut short")
        if self.value("PRAGMA integrity_check(1)") != "ok":
            raise self.damaged("its pages do not fit together")

    def _migrate(self) -> None:
        self.run(f"PRAGMA synchronous = {'NORMAL' if self._durable else 'OFF'}")
        self.run("PRAGMA fullfsync = ON")  # on macOS, plain fsync stops at the drive's cache
        self.run("PRAGMA journal_mode = WAL")
        self.run("PRAGMA secure_delete = ON")
        self.create_function("checksum_of", -1, checksum_of)
        found = self.value("PRAGMA user_version")
        for version, script in enumerate(MIGRATIONS[found:], found + 1):
            with self._explained():
                self.executescript(f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT;")

    def damaged(self, sign: str) -> LostState:
        return LostState(f"{self.path} is damaged: {sign}. {WAY_BACK}", public="its stored state is damaged")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.IntegrityError, sqlite3.ProgrammingError):
            raise
        except sqlite3.DatabaseError as error:
            name = getattr(error, "sqlite_errorname", "")  # text that is not UTF-8 gives an error with none
            self.has_failed_to_write |= name.startswith(("SQLITE_FULL", *_CANNOT_WRITE))
            if name == "SQLITE_FULL":
                raise StoreError("its disk is full") from None
            if name.startswith(_CANNOT_WRITE):
                public = "it cannot write its state; its disk may be full"
                raise StoreError(f"cannot use {self.path}: {error}", public=public) from None
            raise self.damaged("it cannot be read") from None

    def run(self, statement: str, *parameters: object) -> list[Any]:
        with self._explained():
            return self.execute(statement, parameters).fetchall()

    def put(self, table: str, *values: object) -> None:
        """Store a row with its checksum, in place of any with the same key."""
        self.run(f"INSERT OR REPLACE INTO {table} VALUES ({'?, ' * len(values)}?)", *values, checksum_of(*values))

    def get(self, table: str, clause: str, *parameters: object) -> list[Any]:
        """Check whole rows, and return them without their checksums."""
        rows = self.run(f"SELECT * FROM {table} {clause}", *parameters)
        if any(checksum_of(*row[:-1]) != row[-1] for row in rows):
            raise self.damaged(f"one of its {table} has changed")
        return [row[:-1] for row in rows]

    def check_rows(self) -> None:
        """Check every row that has a checksum. It takes as long as reading the file."""
        for table in ("jobs", "rounds", "models", "noised", "spending", "deleted", "collections", "uploads"):
            for (row,) in self.run(f"SELECT rowid FROM {table}"):
                self.get(table, "WHERE rowid = ?", row)
        if self.value("SELECT 1 FROM audit WHERE NOT json_valid(entry)"):
            raise self.damaged("an entry of its audit log cannot be read")

    def copy_to(self, path: Path) -> None:
        """Copy the state of one moment, while others go on writing. Damaged state is not passed off as a backup."""
        with self._explained():
            self.execute("BEGIN")
            if self.value("PRAGMA user_version") >= FIRST_FORMAT_WITH_CHECKSUMS:
                self.check_rows()
            files.create(path, b"")
            with closing(sqlite3.connect(path)) as copy:
                self.backup(copy)
            self.rollback()

    def forget(self) -> None:
        """Deleted rows are overwritten in the file, and this empties the journal, which still holds them."""
        self.run("PRAGMA wal_checkpoint(TRUNCATE)")

    def value(self, query: str, *parameters: object) -> Any:
        """Return the first column of the first row, or None."""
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
