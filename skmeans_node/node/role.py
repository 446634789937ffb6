"""What a site does in the jobs where it has one role. A node may coordinate one job and be a member of the next.

Every change is stored before it is announced.
"""

from abc import ABC, abstractmethod

from skmeans_node.crypto.signed import SignedJob
from skmeans_node.log import log, timestamp
from skmeans_node.node.book import JobBook
from skmeans_node.node.failures import failure_from
from skmeans_node.node.messages import Envelope, Failure, JobNews
from skmeans_node.node.open_job import OpenJob
from skmeans_node.node.record import JobRecord
from skmeans_node.node.site import Site
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, Refusal, SkmeansError
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.release import PROTOCOL, RELEASE


class Role(ABC):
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
    def beat(self) -> None:
        """Show the others that this site still attends to its jobs, and count who has not done the same."""

    @abstractmethod
    def news_of(self, job: OpenJob) -> JobNews | None: ...

    @abstractmethod
    def activity_changed(self, job: OpenJob) -> None: ...

    @abstractmethod
    def signed_by_all(self, job: OpenJob, attestation: Attestation) -> None: ...

    @abstractmethod
    def announce(self, record: JobRecord) -> None:
        """Tell the others of a job that was submitted or has ended here."""

    @abstractmethod
    def _has_room(self, coordinator: str) -> bool: ...

    def take_in(self, signed: SignedJob, by: str | None = None) -> JobRecord:
        """The record that it returns has ended already if the job cannot be taken."""
        record = JobRecord(signed=signed, created=timestamp())
        try:
            self.book.enter(record, by)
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
