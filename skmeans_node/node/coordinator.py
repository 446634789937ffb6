"""P1's part in jobs: it invites the sites, queues the jobs, begins each attempt and declares the end.

An attempt begins only when every site is linked and ready. Any lost link ends it, and the next one
replays the stored rounds. P1 also passes on the sealed messages of sites that have no link of their own.
"""

import asyncio

from skmeans_node.log import timestamp
from skmeans_node.node import messages
from skmeans_node.node.jobs import Jobs
from skmeans_node.node.messages import Awaited, Doing, Failure, JobNews, NodeMessage, Overview, SiteNews
from skmeans_node.node.open_job import OpenJob
from skmeans_node.node.record import JobRecord
from skmeans_node.node.site import Site
from skmeans_node.rounds.cohort import Cohort
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError, Refusal
from skmeans_node.spec.model import Attestation

_NEWS_DELAY_SECONDS = 0.1  # changes that come in a burst share one overview


class Coordinator(Jobs):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self._direct: dict[str, bool] = {}
        self._differences: dict[str, str] = {}
        self._news: asyncio.TimerHandle | None = None

    def stop(self) -> None:
        super().stop()
        if self._news is not None:
            self._news.cancel()

    def link_up(self, peer: str) -> None:
        if difference := self.site.roster_difference(peer):
            self._differences[peer] = difference
        else:
            for job in self.open.values():
                self.site.send(peer, messages.Invite(job=job.record.signed))
        self.review()

    def link_down(self, peer: str) -> None:
        self._direct.pop(peer, None)
        self._differences.pop(peer, None)
        for job in self.open.values():
            job.others.pop(peer, None)
            job.drop_attempt()
        self.review()

    def review(self) -> None:
        site = self.site
        gone = [peer for peer in site.others if not site.is_up(peer)] if self.open else []
        for job in list(self.open.values()):
            if self._differences:
                self.fail(job, JobError(next(iter(self._differences.values()))))
                continue
            job.absences.note(gone)
            if not self._all_are_ready(job):
                job.drop_attempt()  # a site holds it for its steward
            n_running = sum(other.attempt is not None for other in self.open.values())
            if job.attempt is None and n_running < limits.MAX_RUNNING_JOBS and self._all_are_ready(job):
                self._begin(job)
        site.changes.note()
        if self._news is None:
            self._news = asyncio.get_running_loop().call_later(_NEWS_DELAY_SECONDS, self._spread_news)

    def _all_are_ready(self, job: OpenJob) -> bool:
        return job.is_ready and all(self._doing(job, peer) in ("ready", "computing") for peer in self.site.others)

    def _doing(self, job: OpenJob, name: str) -> Doing:
        if name == self.site.name:
            return job.progress.doing
        return job.others[name].doing if name in job.others else "checking"

    def _begin(self, job: OpenJob) -> None:
        of_all = {self.site.name: job.activity()} | job.others
        begin = messages.Begin(
            job=job.id,
            attempt=self.site.machine.random_bytes(8),
            only_repeating=[name for name, activity in of_all.items() if activity.only_repeats],
            only_dealing=[name for name, activity in of_all.items() if activity.only_deals],
        )
        self.site.broadcast(begin)
        job.begin(begin)

    def activity_changed(self, job: OpenJob) -> None:
        self._note_approval(job, self.site.name)
        self.review()

    def _note_approval(self, job: OpenJob, name: str) -> None:
        doing = self._doing(job, name)
        if doing == "approval":
            is_over = not job.unapproved_at and self._n_unapproved() >= limits.MAX_AWAITING_APPROVAL
            job.unapproved_at.add(name)
            if is_over:
                cause = f"{limits.MAX_AWAITING_APPROVAL} jobs wait for a steward's approval already"
                self.fail(job, Refusal(f"{cause}; try again when one has been decided or cancelled"))
        elif doing != "checking":  # a site that has restarted checks again before it asks again
            job.unapproved_at.discard(name)

    def _n_unapproved(self) -> int:
        return sum(bool(job.unapproved_at) for job in self.open.values())

    def _has_room(self) -> bool:
        return super()._has_room() and len(self.open) - self._n_unapproved() < limits.MAX_QUEUED_JOBS

    def signed_by_all(self, job: OpenJob, attestation: Attestation) -> None:
        record = job.record.but(outcome=attestation, ended=timestamp(), settled=True)
        # If this cannot be stored the job fails, since after a restart P1 would not know that it had ended.
        self._store_end(record, job.bytes_sent + (job.attempt.post.bytes_sent if job.attempt else 0))
        self._close(job)
        self._announce(record)
        self.review()

    def _announce(self, record: JobRecord) -> None:
        if record.outcome is None:
            self.site.broadcast(messages.Invite(job=record.signed))
        else:
            self.site.broadcast(messages.Ended(job=record.job.id, outcome=record.outcome))

    def _handle(self, peer: str, message: NodeMessage, data: bytes) -> None:
        match message:
            case messages.Envelope():
                self._route(peer, message, data)
                return
            case messages.Report():
                self._hear(peer, message)
            case messages.Activity() if job := self.open.get(message.job):
                job.others[peer] = message
                self._note_approval(job, peer)
            case messages.Broken() if job := self.open.get(message.job):
                if job.attempt is not None and job.attempt.id == message.attempt:
                    job.drop_attempt()
            case messages.Hop():
                self._direct[peer] = message.direct
        self.review()

    def _route(self, peer: str, envelope: messages.Envelope, data: bytes) -> None:
        roster = self.site.roster
        if envelope.sender != roster.positions[peer] or envelope.to >= len(roster.names):
            raise ProtocolError("it sent a message in another site's name")
        if envelope.to == Cohort.coordinator:
            self._deliver(envelope)
        elif envelope.job in self.open:
            self.site.network.send(roster.names[envelope.to], data)

    def _hear(self, peer: str, report: messages.Report) -> None:
        job_id, failure = report.job.job.id, report.failure
        record = self.record(job_id)
        if deleted := self.site.store.deleted_outcome(job_id):
            self.site.send(peer, deleted)
        elif record is None and failure is None and report.job.job.submitter == peer:
            self._announce(self._take_in(report.job))
        elif record is None or record.signed.body != report.job.body:
            unknown = Failure(state="failed", site=self.site.name, message=f"{self.site.name} does not know the job")
            self.site.send(peer, messages.Ended(job=job_id, outcome=failure or unknown))
        elif record.outcome is not None:
            self.site.send(peer, messages.Ended(job=job_id, outcome=record.outcome))
        elif failure is not None:
            self._end(self.open[job_id], failure.model_copy(update={"site": peer}))

    def _spread_news(self) -> None:
        self._news = None
        self.site.broadcast(self.overview())

    def overview(self) -> Overview:
        site = self.site
        sites = [SiteNews(name=site.name, up=True, direct=site.is_up(site.others[0]), problem=None)]
        for peer in site.others:
            problem = self._differences.get(peer) or site.network.problem_with(peer)
            sites.append(
                SiteNews(name=peer, up=site.is_up(peer), direct=self._direct.get(peer, False), problem=problem)
            )
        return Overview(sites=sites, jobs=[self._news_of(job) for job in self.open.values()])

    def _news_of(self, job: OpenJob) -> JobNews:
        gone = job.absences.seconds_left()
        awaited = [Awaited(site=name, doing="gone", seconds_left=left) for name, left in gone.items()]
        for name in self.site.roster.names:
            doing = self._doing(job, name)
            if doing != "ready" and name not in gone:
                awaited.append(Awaited(site=name, doing=doing))
        return JobNews(job=job.id, running=job.attempt is not None, awaited=awaited)
