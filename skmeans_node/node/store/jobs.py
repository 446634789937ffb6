"""The jobs of a site, with their rounds, models and labels."""

from collections.abc import Sequence
from pathlib import Path

from skmeans_node import files
from skmeans_node.node.record import JobRecord
from skmeans_node.node.store.database import Database
from skmeans_node.spec.model import Model
from skmeans_node.spec.wire import decode, encode


class Store:
    def __init__(self, path: Path, labels: Path, *, durable: bool = True) -> None:
        self.db = Database(path, durable=durable)
        self.transaction = self.db.transaction
        self._labels = labels
        for leftover in labels.glob(f".*{files.PARTIAL_SUFFIX}"):
            leftover.unlink()

    def close(self) -> None:
        self.db.close()

    def save(self, record: JobRecord) -> None:
        with self.transaction():
            self.db.run(
                "INSERT INTO jobs VALUES (?, ?, ?) "
                "ON CONFLICT (id) DO UPDATE SET settled = excluded.settled, record = excluded.record",
                *(record.job.id, record.settled, encode(record)),
            )

    def job(self, job_id: str) -> JobRecord | None:
        return next(iter(self._jobs("WHERE id = ?", job_id)), None)

    def unsettled_jobs(self) -> list[JobRecord]:
        return self._jobs("WHERE NOT settled ORDER BY rowid")

    def latest_jobs(self, count: int) -> list[JobRecord]:
        return self._jobs("ORDER BY rowid DESC LIMIT ?", count)[::-1]

    def _jobs(self, clause: str, *parameters: object) -> list[JobRecord]:
        return [
            decode(record, JobRecord) for (record,) in self.db.run(f"SELECT record FROM jobs {clause}", *parameters)
        ]

    def save_context(self, job_id: str, index: int, context: bytes) -> None:
        self.db.run("INSERT INTO contexts VALUES (?, ?, ?)", job_id, index, context)

    def context(self, job_id: str, index: int) -> bytes:
        """Empty if the round was never asked."""
        return self.db.value("SELECT context FROM contexts WHERE job = ? AND round = ?", job_id, index) or b""

    def save_round(self, job_id: str, index: int, question: bytes, totals: bytes) -> None:
        with self.transaction(flush=False):
            self.db.run("INSERT OR REPLACE INTO rounds VALUES (?, ?, ?, ?)", job_id, index, question, totals)

    def round(self, job_id: str, index: int) -> tuple[bytes, bytes] | None:
        query = "SELECT question, totals FROM rounds WHERE job = ? AND round = ?"
        return next(iter(self.db.run(query, job_id, index)), None)

    def count_rounds(self, job_id: str) -> tuple[int, int]:
        """How many this site was asked to answer, and of how many it heard the totals."""
        asked, heard = (
            self.db.value(f"SELECT count(*) FROM {of} WHERE job = ?", job_id) for of in ("contexts", "rounds")
        )
        return asked, heard

    def save_noised(self, job_id: str, index: int, vector: bytes) -> None:
        self.db.run("INSERT INTO noised VALUES (?, ?, ?)", job_id, index, vector)

    def noised(self, job_id: str, index: int) -> bytes:
        return self.db.value("SELECT vector FROM noised WHERE job = ? AND round = ?", job_id, index) or b""

    def save_models(self, job_id: str, models: Sequence[Model]) -> None:
        with self.transaction():
            self.db.run("DELETE FROM models WHERE job = ?", job_id)
            for position, model in enumerate(models):
                self.db.run("INSERT INTO models VALUES (?, ?, ?)", job_id, position, model.model_dump_json())

    def model(self, job_id: str, position: int) -> str | None:
        text: str | None = self.db.value("SELECT model FROM models WHERE job = ? AND position = ?", job_id, position)
        return text

    def labels_file(self, job_id: str) -> Path:
        return self._labels / f"{job_id}.arrow"

    def discard_results(self, job_id: str) -> None:
        self.labels_file(job_id).unlink(missing_ok=True)
        with self.transaction():
            for table in ("contexts", "rounds", "models", "noised"):
                self.db.run(f"DELETE FROM {table} WHERE job = ?", job_id)
