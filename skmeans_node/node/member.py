"""The part in jobs of every site but P1.

It takes word about jobs from P1 alone, and a result only with every site's signature. On each new link
it reports the jobs whose end P1 has not confirmed, so neither side can miss one.
"""

import asyncio
from contextlib import suppress

from skmeans_node.crypto.signed import SignedJob, verify_attestation
from skmeans_node.node import messages
from skmeans_node.node.failures import failure_from
from skmeans_node.node.jobs import Jobs
from skmeans_node.node.messages import Awaited, Failure, JobNews, NodeMessage, Overview, SiteNews
from skmeans_node.node.open_job import OpenJob
from skmeans_node.node.record import JobRecord
from skmeans_node.node.site import Site
from skmeans_node.node.store import StoreError
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.wire import Message


class Member(Jobs):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._p1 = site.roster.p1
        self._heard: tuple[Overview, float] | None = None

    def _tell_p1(self, message: Message) -> None:
        self.site.send(self._p1, message)

    def link_up(self, peer: str) -> None:
        if peer == self._p1:
            for stored in self.site.store.unsettled_jobs():
                self._announce(self.record(stored.job.id) or stored)
        self._links_changed()

    def link_down(self, peer: str) -> None:
        for job in self.open.values():
            if job.attempt is not None:
                self._tell_p1(messages.Broken(job=job.id, attempt=job.attempt.id))
                job.drop_attempt()
        if peer == self._p1:
            self._heard = None
        self._links_changed()

    def _links_changed(self) -> None:
        self._tell_p1(messages.Hop(direct=self.site.is_up(self.site.roster.successor(self.site.name))))
        self.review()

    def review(self) -> None:
        self.site.changes.note()
        for job in list(self.open.values()):
            if difference := self.site.roster_difference(self._p1):
                self.fail(job, JobError(difference))
            else:
                job.absences.note([] if self.site.is_up(self._p1) else [self._p1])

    def activity_changed(self, job: OpenJob) -> None:
        self._tell_p1(job.activity())

    def signed_by_all(self, job: OpenJob, attestation: Attestation) -> None:
        self._settle(job.id, attestation)

    def _announce(self, record: JobRecord) -> None:
        failure = record.outcome if isinstance(record.outcome, Failure) else None
        self._tell_p1(messages.Report(job=record.signed, failure=failure))

    def _handle(self, peer: str, message: NodeMessage, data: bytes) -> None:
        positions = self.site.roster.positions
        match message:
            case messages.Envelope():
                from_sender = message.sender == positions[peer] or peer == self._p1
                if not from_sender or message.sender >= len(positions) or message.to != positions[self.site.name]:
                    raise ProtocolError("it sent a message in another site's name")
                self._deliver(message)
            case _ if peer != self._p1:
                pass
            case messages.Invite():
                self._consider(message.job)
            case messages.Begin() if (job := self.open.get(message.job)) and job.is_ready:
                self._begin(job, message)
            case messages.Ended():
                self._settle(message.job, message.outcome)
            case messages.Overview():
                self._heard = message, asyncio.get_running_loop().time()
                for news in message.jobs:
                    if not news.running and news.job in self.open:
                        self.open[news.job].drop_attempt()
                self.site.changes.note()

    def _begin(self, job: OpenJob, begin: messages.Begin) -> None:
        if job.activity().only_repeats and self.site.name not in begin.only_repeating:
            # Other jobs have used the allowance since this one was ready, and the other sites must hear that first.
            job.drop_attempt()
            self.activity_changed(job)
            self._tell_p1(messages.Broken(job=job.id, attempt=begin.attempt))
        else:
            job.begin(begin)

    def _consider(self, signed: SignedJob) -> None:
        is_deleted = self.site.store.deleted_outcome(signed.job.id) is not None
        record = None if is_deleted else self.record(signed.job.id) or self._take_in(signed)
        if record is None or record.signed.body != signed.body or record.state == "done":
            failure, _ = failure_from(ProtocolError("it was sent a job under an id that is taken"), self.site.name)
            self._tell_p1(messages.Report(job=signed, failure=failure))
        elif record.outcome is not None:
            self._announce(record)
        else:
            self.activity_changed(self.open[signed.job.id])
            self.review()

    def _settle(self, job_id: str, outcome: Failure | Attestation) -> None:
        record, job, detail = self.record(job_id), self.open.get(job_id), None
        if record is None or record.settled:
            return
        if isinstance(outcome, Attestation):
            try:
                if record.staged is None or record.staged.content != outcome.content:
                    raise ProtocolError("the coordinator announced a result that this site did not sign")
                verify_attestation(outcome, self.site.roster.sites)
            except ProtocolError as error:
                outcome, detail = failure_from(error, self.site.name)
        if job is not None:
            self._close(job)
        if isinstance(outcome, Failure) and record.outcome is not None:
            # It had failed here already. The site keeps its own account of why.
            with suppress(StoreError, OSError), self.site.store.transaction():
                self.site.store.save(record.but(settled=True))
                self.site.store.discard_results(job_id)
        else:
            # A site that gave up on P1 after signing still has the result, and takes it now.
            self._conclude(record, outcome, detail, job.bytes_sent if job else 0, settled=True)

    def overview(self) -> Overview:
        site = self.site
        if self._heard is None or site.roster_difference(self._p1):
            problem = site.roster_difference(self._p1) or site.network.problem_with(self._p1)
            direct = site.is_up(site.roster.successor(site.name))
            sites = [
                SiteNews(name=self._p1, up=site.is_up(self._p1), direct=False, problem=problem),
                SiteNews(name=site.name, up=True, direct=direct, problem=None),
            ]
            return Overview(sites=sites, jobs=[self._news_without_p1(job) for job in self.open.values()])
        overview, when = self._heard
        age = asyncio.get_running_loop().time() - when
        return overview.model_copy(update={"jobs": [_aged(news, age) for news in overview.jobs]})

    def _news_without_p1(self, job: OpenJob) -> JobNews:
        gone = [
            Awaited(site=name, doing="gone", seconds_left=left) for name, left in job.absences.seconds_left().items()
        ]
        return JobNews(job=job.id, running=job.attempt is not None, awaited=gone)


def _aged(news: JobNews, seconds: float) -> JobNews:
    awaited = [
        each.model_copy(update={"seconds_left": max(0.0, each.seconds_left - seconds)}) if each.seconds_left else each
        for each in news.awaited
    ]
    return news.model_copy(update={"awaited": awaited})
