"""The jobs of a site, with their rounds, models and labels."""

import datetime
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from skmeans_node import files
from skmeans_node.crypto.signed import JobBody, SignedJob
from skmeans_node.node.peers.messages import Ended, Failure
from skmeans_node.node.store.database import Database, StoreError, checksum_of
from skmeans_node.node.store.migrations import stored_warning
from skmeans_node.spec import limits
from skmeans_node.spec.errors import Kind, SiteWarning
from skmeans_node.spec.model import Attestation, Model
from skmeans_node.spec.wire import Message, decode, encode

State = Literal["open", "done", "failed", "refused", "cancelled"]
_ROUND = "WHERE job = ? AND round = ?"


class JobRecord(Message):
    """What a site keeps about a job, beside its rounds, models and labels."""

    signed: SignedJob
    created: str
    ended: str | None = None
    submitted_by: str | None = None  # a person of this site, like the next two
    approved_by: str | None = None
    ended_by: str | None = None  # who denied or cancelled it
    cleared: bool = False  # by every site's checks, so that the steward may be asked
    accepted: bool = False  # by the policy and, where it asks for one, a steward
    data_digest: bytes | None = None
    doubted: list[str] = Field(default_factory=list)  # columns whose units the job is held for
    labels_checksum: int | None = None
    staged: Attestation | None = None  # what this site stored and signed
    outcome: Failure | Attestation | None = None
    settled: bool = False  # P1 has confirmed the end
    detail: str | None = None  # the cause in full, where it arose here; it never leaves the site
    kind: Kind | None = None  # of that cause
    warnings: list[Annotated[SiteWarning, BeforeValidator(stored_warning)]] = Field(default_factory=list)

    @property
    def job(self) -> JobBody:
        return self.signed.job

    @property
    def state(self) -> State:
        if self.outcome is None:
            return "open"
        return self.outcome.state if isinstance(self.outcome, Failure) else "done"

    def but(self, **changes: object) -> "JobRecord":
        return self.model_copy(update=changes)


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
        row = record.job.id, int(record.settled), encode(record)
        with self.transaction():
            # An update keeps the job's place in the order of arrival.
            self.db.run(
                "INSERT INTO jobs VALUES (?1, ?2, ?3, ?4) "
                "ON CONFLICT (id) DO UPDATE SET settled = ?2, record = ?3, checksum = ?4",
                *row,
                checksum_of(*row),
            )

    def job(self, job_id: str) -> JobRecord | None:
        return next(iter(self._jobs("WHERE id = ?", job_id)), None)

    def ids_starting(self, prefix: str, most: int) -> list[str]:
        return [each.job.id for each in self._jobs("WHERE id >= ?1 AND id < ?1 || 'g' LIMIT ?2", prefix, most)]

    def unsettled_jobs(self) -> list[JobRecord]:
        return self._jobs("WHERE NOT settled ORDER BY rowid")

    def latest_jobs(self, count: int) -> list[JobRecord]:
        return self._jobs("ORDER BY rowid DESC LIMIT ?", count)[::-1]

    def ended_before(self, cutoff: datetime.datetime, most: int) -> list[str]:
        """It looks at the oldest jobs. A long one that came early holds back none for more than its own length."""
        oldest = self._jobs("WHERE settled ORDER BY rowid LIMIT ?", most)
        return [each.job.id for each in oldest if datetime.datetime.fromisoformat(each.ended or each.created) < cutoff]

    def _jobs(self, clause: str, *parameters: object) -> list[JobRecord]:
        return [decode(record, JobRecord) for _, _, record in self.db.get("jobs", clause, *parameters)]

    def keep_room(self, job_id: str, n_bytes: int) -> None:
        """Reserve space, so that the job's end still fits if the disk fills before it."""
        self.db.run("INSERT OR REPLACE INTO room VALUES (?, zeroblob(?))", job_id, n_bytes)

    def free_room(self, job_id: str) -> None:
        self.db.run("DELETE FROM room WHERE job = ?", job_id)

    def write_problem(self) -> str | None:
        """After a write has failed, or when the disk is nearly full, it tries one as large as an upload."""
        if self.db.has_failed_to_write or shutil.disk_usage(self.db.path.parent).free < limits.MAX_UPLOAD_BYTES:
            try:
                with self.transaction():
                    self.keep_room("trial", limits.MAX_UPLOAD_BYTES)
                self.free_room("trial")
            except StoreError as error:
                return str(error)
            self.db.has_failed_to_write = False
        return None

    def delete(self, record: JobRecord) -> None:
        """Its outcome stays, for a site that was down at the end, and so that the id is never taken again."""
        assert record.outcome is not None
        with self.transaction():
            self.db.put("deleted", record.job.id, encode(Ended(job=record.job.id, outcome=record.outcome)))
            self.db.run("DELETE FROM jobs WHERE id = ?", record.job.id)
            self.discard_results(record.job.id)

    def deleted_outcome(self, job_id: str) -> Ended | None:
        return next((decode(ended, Ended) for _, ended in self.db.get("deleted", "WHERE job = ?", job_id)), None)

    def save_context(self, job_id: str, index: int, context: bytes) -> None:
        self.db.run("INSERT INTO contexts VALUES (?, ?, ?)", job_id, index, context)

    def context(self, job_id: str, index: int) -> bytes:
        """It is empty if the round was never asked."""
        return self.db.value("SELECT context FROM contexts WHERE job = ? AND round = ?", job_id, index) or b""

    def save_round(self, job_id: str, index: int, question: bytes, totals: bytes) -> None:
        with self.transaction(flush=False):
            self.db.put("rounds", job_id, index, question, totals)

    def round(self, job_id: str, index: int) -> tuple[bytes, bytes] | None:
        return next((row[2:] for row in self.db.get("rounds", _ROUND, job_id, index)), None)

    def count_rounds(self, job_id: str) -> tuple[int, int]:
        """Count the rounds that this site was asked to answer, and those whose totals it heard."""
        asked = self.db.value("SELECT count(*) FROM contexts WHERE job = ?", job_id)
        return asked, self.db.value("SELECT count(*) FROM rounds WHERE job = ?", job_id)

    def save_noised(self, job_id: str, index: int, vector: bytes) -> None:
        self.db.put("noised", job_id, index, vector)

    def noised(self, job_id: str, index: int) -> bytes:
        return next((row[2] for row in self.db.get("noised", _ROUND, job_id, index)), b"")

    def save_models(self, job_id: str, models: Sequence[Model]) -> None:
        with self.transaction():
            self.db.run("DELETE FROM models WHERE job = ?", job_id)
            for position, model in enumerate(models):
                self.db.put("models", job_id, position, model.model_dump_json())

    def models(self, job_id: str) -> list[str]:
        """Each is JSON, and the recommended one comes first."""
        return [row[2] for row in self.db.get("models", "WHERE job = ? ORDER BY position", job_id)]

    def ks(self, job_id: str) -> list[int]:
        query = "SELECT json_extract(model, '$.k') FROM models WHERE job = ? ORDER BY position"
        return [k for (k,) in self.db.run(query, job_id)]

    def labels_file(self, job_id: str) -> Path:
        return self._labels / f"{job_id}.arrow"

    def discard_results(self, job_id: str) -> None:
        self.labels_file(job_id).unlink(missing_ok=True)
        with self.transaction():
            for table in ("contexts", "rounds", "models", "noised"):
                self.db.run(f"DELETE FROM {table} WHERE job = ?", job_id)
