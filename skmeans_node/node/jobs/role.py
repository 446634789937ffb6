"""What a site does in a job whether or not it coordinates: it enters the job, opens it, and stores its end.

Every change is stored, with its audit entry, before it is announced. A site whose disk is full still ends the job and
says so. It holds that end in memory and keeps trying to store it; after a restart it hears it again from the others.
"""

from abc import abstractmethod

from skmeans_node.crypto.signed import SignedJob
from skmeans_node.log import log, timestamp
from skmeans_node.methods.registry import method_of
from skmeans_node.node.jobs.open_job import OpenJob, Owner
from skmeans_node.node.peers.messages import Envelope, Failure, failure_from
from skmeans_node.node.site import Site
from skmeans_node.node.store import StoreError, accounts
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, Refusal, SkmeansError
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.release import PROTOCOL, RELEASE

_MAX_UNSAVED = 1_000


class JobBook:
    """The site's open jobs, and the records of all its jobs."""

    def __init__(self, site: Site) -> None:
        self.open: dict[str, OpenJob] = {}
        self._site = site
        self._unsaved: dict[str, tuple[JobRecord, int]] = {}

    def record(self, job_id: str) -> JobRecord | None:
        if job_id in self.open:
            return self.open[job_id].record
        return self._unsaved[job_id][0] if job_id in self._unsaved else self._site.store.job(job_id)

    def is_used_up(self, job_id: str) -> bool:
        """An id with no record is if its job was deleted, or lost in a restore. Run again, it would not be charged."""
        store = self._site.store
        is_paid = accounts.is_charged(store, job_id) or bool(accounts.spending_of(store, job_id))
        return is_paid or store.deleted_outcome(job_id) is not None

    def enter(self, record: JobRecord) -> None:
        job, site = record.job, self._site
        log("job received", job=job.id, submitter=job.submitter, dataset=job.spec.dataset)
        with site.store.transaction():
            options = job.spec.in_brief()
            options["by_column"] = options.pop("by")  # in the log, `by` names the person who acted
            site.audit.append("asked", job=job.id, submitter=job.submitter, by=record.submitted_by, **options)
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
        if method_of(record.job.spec).has_transcript:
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
        if record.detail:
            # Only the first line, since those after it can show suspected codes, which are cells.
            facts["detail"] = record.detail.partition("\n")[0]
        log(f"job {record.state}", level="info", **facts)
        self._site.checkpoints.publish(record.job.sites)


class Role(Owner):
    """The jobs in which the site has one role. A node may coordinate one job and be a member of the next."""

    coordinates: bool

    def __init__(self, site: Site, book: JobBook) -> None:
        self.site = site
        self.book = book

    @property
    def jobs(self) -> list[OpenJob]:
        own = self.site.name
        return [job for job in self.book.open.values() if (job.cohort.coordinator_name == own) == self.coordinates]

    @abstractmethod
    def review(self) -> None:
        """Bring deadlines and attempts in line with the links as they are now."""

    @abstractmethod
    def announce(self, record: JobRecord) -> None:
        """Tell the others of a job that was submitted or has ended here."""

    @abstractmethod
    def _has_room(self, coordinator: str) -> bool: ...

    def take_in(self, signed: SignedJob, by: str | None = None) -> JobRecord:
        """The record that it returns has ended already if the job cannot be taken."""
        record = JobRecord(signed=signed, created=timestamp(), submitted_by=by)
        try:
            self.book.enter(record)
            if not self._has_room(record.job.sites[0]):
                raise Refusal(f"its queue is full, at {limits.MAX_QUEUED_JOBS} jobs; try again when one has ended")
            self._open(record)
        except SkmeansError as error:
            return self._conclude(record, *failure_from(error, self.site.name))
        return record

    def resume(self, record: JobRecord) -> None:
        log("job resumed", job=record.job.id)
        try:
            if record.job.protocol != PROTOCOL:
                upgrade = f"from {record.job.release} to {RELEASE}"
                raise SkmeansError(f"it was upgraded {upgrade} while the job was open; run it again")
            self._open(record)
        except SkmeansError as error:
            self._conclude(record, *failure_from(error, self.site.name))

    def _open(self, record: JobRecord) -> None:
        job, site = record.job, self.site
        if difference := site.roster.outline.difference(job.roster, site.name, f"the job of {job.submitter}"):
            raise JobError(difference)
        record.signed.verify(site.roster)
        self.book.open[job.id] = OpenJob(site, self, record)
        site.need_links(job.id, job.sites if self.coordinates else job.sites[:1])

    def fail(self, job: OpenJob, error: Exception) -> None:
        job.progress.note(kind=error.kind if isinstance(error, SkmeansError) else None)
        self.end(job, *failure_from(error, self.site.name))

    def end(self, job: OpenJob, failure: Failure, detail: str | None = None) -> None:
        if job.id in self.book.open:
            self.book.close(job)
            self.announce(self._conclude(job.record, failure, detail, job.bytes_sent))
            self.review()

    def _conclude(self, record: JobRecord, failure: Failure, detail: str | None, bytes_sent: int = 0) -> JobRecord:
        """A member keeps its link to P1 until P1 has confirmed the end."""
        self.site.need_links(record.job.id, [] if self.coordinates else record.job.sites[:1])
        return self.book.conclude(record, failure, detail, bytes_sent, settled=self.coordinates)

    @staticmethod
    def _deliver(job: OpenJob, envelope: Envelope) -> None:
        if job.attempt is not None and job.attempt.id == envelope.attempt:
            job.attempt.post.deliver(envelope.sender, envelope.data)
