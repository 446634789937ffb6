"""The role in a job of every site but P1.

It takes word about a job from that job's P1 alone, and a result only with every site's signature. On each new link
it reports the jobs whose end P1 has not confirmed, so neither side can miss one.
"""

import asyncio

from skmeans_node.crypto.signed import SignedJob, verify_attestation
from skmeans_node.node.jobs.open_job import OpenJob
from skmeans_node.node.jobs.role import JobBook, Role
from skmeans_node.node.peers import messages
from skmeans_node.node.peers.messages import Failure, JobNews, failure_from
from skmeans_node.node.site import Site
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.model import Attestation


class Member(Role):
    coordinates = False

    def __init__(self, site: Site, book: JobBook) -> None:
        super().__init__(site, book)
        self._heard: dict[str, tuple[JobNews, float]] = {}  # by job, with the time

    def resume_ended(self, record: JobRecord) -> None:
        """Its end is not confirmed. A P1 that has left the roster never will, and its budget would stay reserved."""
        if record.job.sites[0] in self.site.roster.positions:
            self.site.need_links(record.job.id, record.job.sites[:1])
        else:
            self.book.settle(record)

    def link_up(self, peer: str) -> None:
        for stored in self.site.store.unsettled_jobs():
            if stored.job.sites[0] == peer:
                self.announce(self.book.record(stored.job.id) or stored)
        for job in self.jobs:
            job.absences.heard(peer)
        self.review()

    def link_down(self, peer: str) -> None:
        for job in self.jobs:
            if job.attempt is not None and peer in job.cohort.positions:
                self.site.send(job.cohort.coordinator_name, messages.Broken(job=job.id, attempt=job.attempt.id))
                job.drop_attempt()
            if peer == job.cohort.coordinator_name:
                self._heard.pop(job.id, None)
        self.review()

    def review(self) -> None:
        for job in self.jobs:
            if difference := self.site.roster_difference(job.cohort.coordinator_name):
                self.fail(job, JobError(difference))
            elif job.id in self.book.open:
                job.absences.watch([job.cohort.coordinator_name])
        self._heard = {job_id: news for job_id, news in self._heard.items() if job_id in self.book.open}

    def beat(self) -> None:
        for job in self.jobs:
            job.absences.beat([job.cohort.coordinator_name])
            self.activity_changed(job)
        self.review()

    def activity_changed(self, job: OpenJob) -> None:
        self.site.send(job.cohort.coordinator_name, job.activity())

    def signed_by_all(self, job: OpenJob, attestation: Attestation) -> None:
        self._settle(job.record, attestation)

    def announce(self, record: JobRecord) -> None:
        failure = record.outcome if isinstance(record.outcome, Failure) else None
        self.site.send(record.job.sites[0], messages.Report(job=record.signed, failure=failure))

    def _has_room(self, coordinator: str) -> bool:
        """Only P1 knows which jobs wait for some steward, so the other sites bound just its total."""
        return sum(job.cohort.coordinator_name == coordinator for job in self.jobs) < limits.MAX_OPEN_JOBS

    def handle(self, peer: str, job: OpenJob, message: messages.NodeMessage, data: bytes) -> None:
        """Handle a message from a site of the job's cohort."""
        positions, is_p1 = job.cohort.positions, peer == job.cohort.coordinator_name
        match message:
            case messages.Envelope():
                from_sender = message.sender == positions[peer] or is_p1
                if not from_sender or message.sender >= len(positions) or message.to != positions[self.site.name]:
                    raise ProtocolError("it sent a message in another site's name")
                self._deliver(job, message)
            case messages.Begin() if is_p1 and job.is_ready:
                self._begin(job, message)
            case JobNews() if is_p1:
                self._hear_news(job, message)

    def _begin(self, job: OpenJob, begin: messages.Begin) -> None:
        if job.activity().only_repeats and self.site.name not in begin.only_repeating:
            # Other jobs have used the allowance since this one was ready, and the other sites must hear that first.
            job.drop_attempt()
            self.activity_changed(job)
            self.site.send(job.cohort.coordinator_name, messages.Broken(job=job.id, attempt=begin.attempt))
        else:
            job.begin(begin)

    def _hear_news(self, job: OpenJob, news: JobNews) -> None:
        """News of a job that is said to run, waits for nobody and has not moved is no sign of life."""
        earlier = self._heard.get(job.id)
        self._heard[job.id] = news, asyncio.get_running_loop().time()
        if news.cleared:
            job.preparation.clear(news.dealers, news.holders)
        if not news.running:
            job.drop_attempt()
        if not news.running or news.awaited or earlier is None or earlier[0].n_steps != news.n_steps:
            job.absences.heard(job.cohort.coordinator_name)
        self.review()

    def news_of(self, job: OpenJob) -> JobNews | None:
        if missed := job.absences.awaited():
            return JobNews(job=job.id, running=False, awaited=missed)
        if job.id not in self._heard:
            return None
        news, when = self._heard[job.id]
        return news.aged(asyncio.get_running_loop().time() - when)

    def consider(self, signed: SignedJob) -> None:
        """Answer an invitation from the job's P1."""
        job, record = signed.job, self.book.record(signed.job.id)
        if record is None and not self.book.is_used_up(job.id):
            record = self.take_in(signed)
        if record is None or record.signed.body != signed.body or record.state == "done":
            failure, _ = failure_from(ProtocolError("it was sent a job under an id that is taken"), self.site.name)
            self.site.send(job.sites[0], messages.Report(job=signed, failure=failure))
        elif record.outcome is not None:
            self.announce(record)
        else:
            self.activity_changed(self.book.open[job.id])
            self.review()

    def hear_end(self, peer: str, ended: messages.Ended) -> None:
        record = self.book.record(ended.job)
        if record is not None and not record.settled and record.job.sites[0] == peer:
            self._settle(record, ended.outcome)

    def _settle(self, record: JobRecord, outcome: Failure | Attestation) -> None:
        job, detail, roster = self.book.open.get(record.job.id), None, self.site.roster
        if isinstance(outcome, Attestation):
            try:
                if record.staged is None or record.staged.content != outcome.content:
                    raise ProtocolError("the coordinator announced a result that this site did not sign")
                verify_attestation(
                    outcome, [roster.card(name) for name in record.job.sites if name in roster.positions]
                )
            except ProtocolError as error:
                outcome, detail = failure_from(error, self.site.name)
        if job is not None:
            self.book.close(job)
        if isinstance(outcome, Failure) and record.outcome is not None:
            self.book.settle(record)
        else:
            # A site that gave up on P1 after signing still has the result, and takes it now.
            self.book.conclude(record, outcome, detail, job.bytes_sent if job else 0, settled=True)
        self.site.need_links(record.job.id, [])
