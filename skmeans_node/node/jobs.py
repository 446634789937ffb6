"""A site's jobs, from their arrival to their end. `Coordinator` and `Member` add what P1 and the others do.

Every change is stored before it is announced. A site whose disk is full still ends the job and says
so; it then holds that end in memory, and hears it again from the others after a restart.
"""

from abc import ABC, abstractmethod

from skmeans_node.crypto.signed import SignedJob
from skmeans_node.log import log, timestamp
from skmeans_node.methods.registry import method_of
from skmeans_node.node.failures import failure_from
from skmeans_node.node.messages import NODE_MESSAGE, Envelope, Failure, NodeMessage, Overview
from skmeans_node.node.open_job import OpenJob
from skmeans_node.node.record import JobRecord
from skmeans_node.node.site import Site
from skmeans_node.node.store import StoreError
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError, Refusal, SkmeansError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.policy import refusal
from skmeans_node.spec.release import PROTOCOL, RELEASE
from skmeans_node.spec.wire import decode

_MAX_UNSAVED = 1_000


class Jobs(ABC):
    def __init__(self, site: Site) -> None:
        self.site = site
        self.open: dict[str, OpenJob] = {}
        self._unsaved: dict[str, JobRecord] = {}

    def start(self) -> None:
        """Resume the jobs that were under way."""
        self.site.audit.announce(self.site.roster.fingerprint, self.site.roster.names)
        for record in self.site.store.unsettled_jobs():
            if record.outcome is None and record.job.protocol != PROTOCOL:
                cause = f"it was upgraded from {record.job.release} to {RELEASE} while the job was open; run it again"
                self._conclude(record, *failure_from(SkmeansError(cause), self.site.name))
            elif record.outcome is None:
                log("job resumed", job=record.job.id)
                self.open[record.job.id] = OpenJob(self.site, self, record)
        self.review()

    def stop(self) -> None:
        while self.open:
            self.open.popitem()[1].close()
        self.site.changes.note()

    @abstractmethod
    def review(self) -> None:
        """Bring deadlines and attempts in line with the links as they are now."""

    @abstractmethod
    def overview(self) -> Overview: ...

    @abstractmethod
    def activity_changed(self, job: OpenJob) -> None: ...

    @abstractmethod
    def signed_by_all(self, job: OpenJob, attestation: Attestation) -> None: ...

    @abstractmethod
    def link_up(self, peer: str) -> None: ...

    @abstractmethod
    def link_down(self, peer: str) -> None: ...

    @abstractmethod
    def _handle(self, peer: str, message: NodeMessage, data: bytes) -> None: ...

    @abstractmethod
    def _announce(self, record: JobRecord) -> None:
        """Tell the others of a job that was submitted or has ended here."""

    def record(self, job_id: str) -> JobRecord | None:
        if job_id in self.open:
            return self.open[job_id].record
        return self._unsaved.get(job_id) or self.site.store.job(job_id)

    def submit(self, spec: JobSpec, by: str | None = None) -> str:
        site = self.site
        signed = SignedJob.create(spec, site.name, site.identity, site.roster, site.machine.random_bytes(6).hex())
        self._announce(self._take_in(signed, by))
        self.review()
        return signed.job.id

    def cancel(self, job: OpenJob, by: str | None = None) -> None:
        job.progress.note(ended_by=by)
        name = self.site.name
        self._end(job, Failure(state="cancelled", site=name, message=f"the job was cancelled at {name}"))

    def deny(self, job: OpenJob, reason: str | None, by: str | None = None) -> None:
        job.progress.note(ended_by=by)
        self.fail(job, refusal("approval", "its steward denied it" + (f": {reason}" if reason else "")))

    def allowance_changed(self) -> None:
        for job in [job for job in self.open.values() if job.is_ready]:
            self.activity_changed(job)  # P1 may have heard that the allowance covers only a repeat

    def fail(self, job: OpenJob, error: Exception) -> None:
        self._end(job, *failure_from(error, self.site.name))

    def received(self, peer: str, data: bytes) -> None:
        try:
            self._handle(peer, decode(data, NODE_MESSAGE), data)
        except ProtocolError as error:
            # Whatever it was meant to be, some job now waits for it in vain.
            log("bad message", level="warning", peer=peer, cause=str(error))
            for job in [job for job in self.open.values() if job.attempt is not None]:
                self.fail(job, ProtocolError(f"{peer} broke the protocol: {error}"))

    def _deliver(self, envelope: Envelope) -> None:
        job = self.open.get(envelope.job)
        if job is not None and job.attempt is not None and job.attempt.id == envelope.attempt:
            job.attempt.post.deliver(envelope.sender, envelope.data)

    def _has_room(self) -> bool:
        """Only P1 knows which jobs wait for some steward, so the other sites bound just the total."""
        return len(self.open) < limits.MAX_OPEN_JOBS

    def _take_in(self, signed: SignedJob, by: str | None = None) -> JobRecord:
        """The record that it returns has ended already if the job cannot be taken."""
        job, site = signed.job, self.site
        record = JobRecord(signed=signed, created=timestamp())
        log("job received", job=job.id, submitter=job.submitter, dataset=job.spec.dataset)
        try:
            with site.store.transaction():
                asked = job.spec.model_dump(exclude={"init"}) | {"init": job.spec.init is not None}
                site.audit.append("asked", job=job.id, submitter=job.submitter, by=by, **asked)
                site.store.save(record)
            if not self._has_room():
                raise Refusal(f"its queue is full, at {limits.MAX_QUEUED_JOBS} jobs; try again when one has ended")
        except SkmeansError as error:
            return self._conclude(record, *failure_from(error, site.name))
        self.open[job.id] = OpenJob(site, self, record)
        return record

    def _end(self, job: OpenJob, failure: Failure, detail: str | None = None) -> None:
        if job.id in self.open:
            self._close(job)
            self._announce(self._conclude(job.record, failure, detail, job.bytes_sent))
            self.review()

    def _close(self, job: OpenJob) -> None:
        del self.open[job.id]
        job.close()

    def _conclude(
        self,
        record: JobRecord,
        outcome: Failure | Attestation,
        detail: str | None = None,
        bytes_sent: int = 0,
        *,
        settled: bool = False,
    ) -> JobRecord:
        ended = record.but(outcome=outcome, detail=detail, ended=timestamp(), settled=settled or self.site.is_p1)
        try:
            self._store_end(ended, bytes_sent)
        except (StoreError, OSError):
            log("cannot store the end of a job", level="error", job=record.job.id)
            self._unsaved[record.job.id] = ended
            if len(self._unsaved) > _MAX_UNSAVED:
                del self._unsaved[next(iter(self._unsaved))]
        self.site.changes.note()
        return ended

    def _store_end(self, record: JobRecord, bytes_sent: int) -> None:
        store, job_id, outcome = self.site.store, record.job.id, record.outcome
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
            self.site.audit.append(record.state, bytes_sent=bytes_sent, **facts)
            store.save(record)
            if record.settled and isinstance(outcome, Failure):
                store.discard_results(job_id)
        self._unsaved.pop(job_id, None)
        log(
            f"job {record.state}",
            level="info",
            **facts | ({"detail": record.detail} if record.detail else {}),
        )
