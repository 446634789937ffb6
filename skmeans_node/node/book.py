"""The record of a site's jobs: each is entered when it arrives and when it ends, with its audit entry.

A site whose disk is full still ends the job and says so. It holds that end in memory and keeps trying to store it;
after a restart it hears the end again from the others.
"""

from skmeans_node.log import log, timestamp
from skmeans_node.methods.registry import method_of
from skmeans_node.node.messages import Failure
from skmeans_node.node.open_job import OpenJob
from skmeans_node.node.record import JobRecord
from skmeans_node.node.site import Site
from skmeans_node.node.store import StoreError, accounts
from skmeans_node.spec.model import Attestation

_MAX_UNSAVED = 1_000


class JobBook:
    def __init__(self, site: Site) -> None:
        self.open: dict[str, OpenJob] = {}
        self._site = site
        self._unsaved: dict[str, tuple[JobRecord, int]] = {}

    def record(self, job_id: str) -> JobRecord | None:
        if job_id in self.open:
            return self.open[job_id].record
        return self._unsaved[job_id][0] if job_id in self._unsaved else self._site.store.job(job_id)

    def is_used_up(self, job_id: str) -> bool:
        """Of an id with no record: the job was deleted, or lost in a restore. Run again, it would not be charged."""
        store = self._site.store
        is_paid = accounts.is_charged(store, job_id) or bool(accounts.spending_of(store, job_id))
        return is_paid or store.deleted_outcome(job_id) is not None

    def enter(self, record: JobRecord, by: str | None) -> None:
        job, site = record.job, self._site
        log("job received", job=job.id, submitter=job.submitter, dataset=job.spec.dataset)
        with site.store.transaction():
            site.audit.append("asked", job=job.id, submitter=job.submitter, by=by, **job.spec.in_brief())
            site.store.save(record)

    def close(self, job: OpenJob) -> None:
        del self.open[job.id]
        job.close()

    def conclude(
        self, record: JobRecord, outcome: Failure | Attestation, detail: str | None, bytes_sent: int, *, settled: bool
    ) -> JobRecord:
        ended = record.but(outcome=outcome, detail=detail, ended=timestamp(), settled=settled)
        try:
            self.store_end(ended, bytes_sent)
        except (StoreError, OSError):
            log("cannot store the end of a job", level="error", job=record.job.id)
            self._unsaved[record.job.id] = ended, bytes_sent
            if len(self._unsaved) > _MAX_UNSAVED:
                del self._unsaved[next(iter(self._unsaved))]
        self._site.changes.note()
        return ended

    def settle(self, record: JobRecord) -> None:
        """P1 has confirmed the end of a job that had failed here already. The site keeps its own account of why."""
        job_id, store = record.job.id, self._site.store
        if job_id in self._unsaved:
            self._unsaved[job_id] = record.but(settled=True), self._unsaved[job_id][1]
            return
        try:
            with store.transaction():
                store.save(record.but(settled=True))
                store.discard_results(job_id)
        except (StoreError, OSError):
            log("cannot store the end of a job", level="error", job=job_id)

    def store_unsaved(self) -> None:
        for record, bytes_sent in list(self._unsaved.values()):
            try:
                self.store_end(record, bytes_sent)
            except (StoreError, OSError):
                return

    def store_end(self, record: JobRecord, bytes_sent: int) -> None:
        store, job_id, outcome = self._site.store, record.job.id, record.outcome
        sums_sent, totals_learned = store.count_rounds(job_id)
        facts: dict[str, object] = {"job": job_id}
        if method_of(record.job.spec).stores_rounds:
            facts |= {"sums_sent": sums_sent, "totals_learned": totals_learned}
        if isinstance(outcome, Failure):
            facts |= {"site": outcome.site, "cause": outcome.message, "by": record.ended_by}
        elif outcome is not None:
            facts |= {"transcript": outcome.transcript, "models": outcome.models}
        with store.transaction():
            store.free_room(job_id)
            self._site.audit.append(record.state, bytes_sent=bytes_sent, **facts)
            store.save(record)
            if record.settled and isinstance(outcome, Failure):
                store.discard_results(job_id)
        self._unsaved.pop(job_id, None)
        # Only the first line, since those after it can show suspected codes, which are cells.
        facts |= {"detail": record.detail.partition("\n")[0]} if record.detail else {}
        log(f"job {record.state}", level="info", **facts)
        self._site.checkpoints.publish(record.job.sites)
