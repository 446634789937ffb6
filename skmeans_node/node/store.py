"""A node's stored state: one SQLite file, so that a change and its audit entry land together or not at all."""

import os
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from skmeans_node import files
from skmeans_node.node.record import JobRecord
from skmeans_node.spec.errors import ConfigError
from skmeans_node.spec.model import Model
from skmeans_node.spec.wire import decode, encode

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


class Store:
    def __init__(self, path: Path, labels: Path, *, durable: bool = True) -> None:
        """Without `durable` it survives a killed process, but not a power cut."""
        self._labels = labels
        self._durable = durable
        os.close(os.open(path, os.O_CREAT | os.O_RDWR, files.PRIVATE))
        try:
            self.db = sqlite3.connect(path, isolation_level=None)
            self.db.execute(f"PRAGMA synchronous = {'NORMAL' if durable else 'OFF'}")
            self.db.execute("PRAGMA journal_mode = WAL")
            found = check_format(self.db, path)
            for version, script in enumerate(_MIGRATIONS[found:], found + 1):
                self.db.executescript(f"BEGIN; {script} PRAGMA user_version = {version}; COMMIT;")
        except sqlite3.Error as error:
            raise ConfigError(f"cannot open the node's state {path}: {error}") from None
        for leftover in labels.glob(f".*{files.PARTIAL_SUFFIX}"):
            leftover.unlink()

    def close(self) -> None:
        self.db.close()

    @contextmanager
    def transaction(self, *, flush: bool = True) -> Iterator[None]:
        """With `flush`, it is on the disk when the block ends. Transactions nest."""
        if self.db.in_transaction:
            yield
            return
        if self._durable:
            self.db.execute(f"PRAGMA synchronous = {'FULL' if flush else 'NORMAL'}")
        self.db.execute("BEGIN IMMEDIATE")
        try:
            yield
            self.db.commit()
        finally:
            self.db.rollback()

    def save(self, record: JobRecord) -> None:
        with self.transaction():
            self.db.execute(
                "INSERT INTO jobs VALUES (?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET settled = excluded.settled, record = excluded.record",
                (record.job.id, record.settled, encode(record)),
            )

    def job(self, job_id: str) -> JobRecord | None:
        return next(iter(self._jobs("WHERE id = ?", job_id)), None)

    def unsettled_jobs(self) -> list[JobRecord]:
        return self._jobs("WHERE NOT settled ORDER BY rowid")

    def latest_jobs(self, count: int) -> list[JobRecord]:
        return self._jobs("ORDER BY rowid DESC LIMIT ?", count)[::-1]

    def _jobs(self, clause: str, *parameters: object) -> list[JobRecord]:
        rows = self.db.execute(f"SELECT record FROM jobs {clause}", parameters)
        return [decode(record, JobRecord) for (record,) in rows]

    def round(self, job_id: str, index: int) -> tuple[bytes, bytes] | None:
        query = "SELECT question, totals FROM rounds WHERE job = ? AND round = ?"
        return self.db.execute(query, (job_id, index)).fetchone()  # type: ignore[no-any-return]

    def count_rounds(self, job_id: str) -> tuple[int, int]:
        """How many this site was asked to answer, and of how many it heard the totals."""
        asked, heard = (
            self.db.execute(f"SELECT count(*) FROM {table} WHERE job = ?", (job_id,)).fetchone()[0]
            for table in ("contexts", "rounds")
        )
        return asked, heard

    def save_models(self, job_id: str, models: Sequence[Model]) -> None:
        with self.transaction():
            self.db.execute("DELETE FROM models WHERE job = ?", (job_id,))
            rows = [(job_id, position, model.model_dump_json()) for position, model in enumerate(models)]
            self.db.executemany("INSERT INTO models VALUES (?, ?, ?)", rows)

    def model(self, job_id: str, position: int) -> str | None:
        query = "SELECT model FROM models WHERE job = ? AND position = ?"
        row = self.db.execute(query, (job_id, position)).fetchone()
        return row[0] if row else None

    def labels_file(self, job_id: str) -> Path:
        return self._labels / f"{job_id}.arrow"

    def discard_results(self, job_id: str) -> None:
        """Of a job that gave no model."""
        self.labels_file(job_id).unlink(missing_ok=True)
        with self.transaction():
            for table in ("contexts", "rounds", "models", "noised"):
                self.db.execute(f"DELETE FROM {table} WHERE job = ?", (job_id,))


def check_format(db: sqlite3.Connection, path: Path) -> int:
    found: int = db.execute("PRAGMA user_version").fetchone()[0]
    if found > FORMAT:
        raise ConfigError(f"{path} has format {found}, and this release reads up to {FORMAT}; upgrade skmeans")
    return found
