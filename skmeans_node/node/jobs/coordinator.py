"""P1's role in a job: it invites the sites, queues the job, begins each attempt and declares the end.

An attempt begins only when every site of the cohort is linked and ready. Any lost link ends it, and the next one
replays the stored rounds. P1 also passes on the sealed messages of sites that have no link of their own. It tells
nothing of a job to a site outside the cohort.
"""

from skmeans_node.log import timestamp
from skmeans_node.methods.registry import method_of
from skmeans_node.node.jobs.open_job import OpenJob
from skmeans_node.node.jobs.role import JobBook, Role
from skmeans_node.node.peers import messages
from skmeans_node.node.peers.messages import Activity, Awaited, Begin, Doing, Failure, JobNews
from skmeans_node.node.peers.questions import Inquiries
from skmeans_node.node.site import NEWS_DELAY_SECONDS, Site
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError, Refusal
from skmeans_node.spec.model import Attestation


class SiteReadiness:
    """What P1 knows of each site's part in one job, and what it tells them of each other."""

    def __init__(self, site: Site, job: OpenJob) -> None:
        self.job = job
        self.members = job.cohort.names[1:]
        self.unapproved_at: set[str] = set()  # it is kept when a link goes down
        self.is_clearing = False
        self.dealers: list[str] | None = None  # known once the job is cleared
        self.holders: list[str] = []  # of a collection; likewise
        self.told: object = None
        self._site = site
        self._activities: dict[str, Activity] = {}  # of the sites that are linked

    def hear(self, name: str, activity: Activity) -> bool:
        """Return whether it is more than a sign of life from a site that was not missed."""
        earlier, self._activities[name] = self._activities.get(name), activity
        if activity.doing == "approval":
            self.unapproved_at.add(name)
        elif activity.doing not in ("checking", "checked"):  # after a restart, a site checks before it asks again
            self.unapproved_at.discard(name)
        was_missed = self.job.absences.heard(name)
        return was_missed or earlier is None or earlier != activity.model_copy(update={"n_steps": earlier.n_steps})

    def forget(self, name: str) -> None:
        self._activities.pop(name, None)

    def _doing(self, name: str) -> Doing:
        return self._activities[name].doing if name in self._activities else "checking"

    def all_are_ready(self) -> bool:
        return all(self._doing(name) in ("ready", "computing") for name in self.job.cohort.names)

    def is_due_clearing(self) -> bool:
        """A site that needs no steward has loaded its table by then, so that its faults are known too."""
        doings = set(map(self._doing, self.job.cohort.names))
        is_due = "checked" in doings and doings.isdisjoint(("checking", "loading"))
        return is_due and self.dealers is None and not self.is_clearing

    def next_attempt(self) -> Begin:
        of_all = self._activities | {self._site.name: self.job.activity()}
        return Begin(
            job=self.job.id,
            attempt=self._site.machine.random_bytes(8),
            only_repeating=[name for name, activity in of_all.items() if activity.only_repeats],
            only_dealing=[name for name, activity in of_all.items() if activity.only_deals],
            holders=[name for name, activity in of_all.items() if activity.holds_collection],
        )

    def news(self) -> JobNews:
        job, missed = self.job, {each.site: each for each in self.job.absences.awaited()}
        busy = [name for name in job.cohort.names if name not in missed and self._doing(name) != "ready"]
        n_steps = sum(self._activities[name].n_steps for name in self.members if name in self._activities)
        return JobNews(
            job=job.id,
            running=job.attempt is not None,
            cleared=self.dealers is not None,
            dealers=self.dealers or [],
            holders=self.holders,
            awaited=[*missed.values(), *(Awaited(site=name, doing=self._doing(name)) for name in busy)],
            n_steps=job.n_steps + n_steps,
        )

    def tell_news(self) -> None:
        news = self.news()
        gist = news.running, news.cleared, [(each.site, each.doing, each.problem) for each in news.awaited]
        if gist != self.told:
            self.told = gist
            self._site.send_all(self.members, news)


class Coordinator(Role):
    coordinates = True

    def __init__(self, site: Site, book: JobBook, inquiries: Inquiries) -> None:
        super().__init__(site, book)
        self._inquiries = inquiries
        self._readiness: dict[str, SiteReadiness] = {}

    def _open(self, record: JobRecord) -> None:
        super()._open(record)
        self._readiness[record.job.id] = SiteReadiness(self.site, self.book.open[record.job.id])

    def link_up(self, peer: str) -> None:
        for job in self.jobs:
            if peer in job.cohort.positions and not self.site.roster_difference(peer):
                job.absences.heard(peer)
                self.site.send(peer, messages.Invite(job=job.record.signed))
        self.review()

    def link_down(self, peer: str) -> None:
        for job in self.jobs:
            if peer in job.cohort.positions:
                self._readiness[job.id].forget(peer)
                job.drop_attempt()
        self.review()

    def review(self) -> None:
        self._readiness = {job_id: each for job_id, each in self._readiness.items() if job_id in self.book.open}
        for job in self.jobs:
            if job.id in self.book.open:
                self._review(job, self._readiness[job.id])
        if self._readiness:
            self.site.later(NEWS_DELAY_SECONDS, self._spread_news)

    def _review(self, job: OpenJob, readiness: SiteReadiness) -> None:
        if difference := next(filter(None, map(self.site.roster_difference, readiness.members)), None):
            self.fail(job, JobError(difference))
            return
        job.absences.watch(readiness.members)
        if readiness.is_due_clearing():
            readiness.is_clearing = True
            job.spawn(self._clear(job, readiness))
        if not readiness.all_are_ready():
            job.drop_attempt()  # a site holds it for its steward
        elif job.attempt is None and sum(each.attempt is not None for each in self.jobs) < limits.MAX_RUNNING_JOBS:
            begin = readiness.next_attempt()
            self.site.send_all(readiness.members, begin)
            job.begin(begin)

    async def _clear(self, job: OpenJob, readiness: SiteReadiness) -> None:
        """No steward is asked about a job that the sites' settings already rule out."""
        spec = job.record.job.spec
        heard = await self._inquiries.gather(job.cohort.names, spec.dataset)
        offers = {site: offer for site, datasets in heard.items() for offer in datasets}
        if len(heard) == len(job.cohort.names):  # else the next beat asks again
            method_of(spec).check_offers(spec, {site: offer for site, offer in offers.items() if not offer.dealer})
            readiness.dealers = [site for site, offer in offers.items() if offer.dealer]
            readiness.holders = [site for site, offer in offers.items() if offer.is_collection]
            job.preparation.clear(readiness.dealers, readiness.holders)
            self.review()
        readiness.is_clearing = False

    def beat(self) -> None:
        for readiness in self._readiness.values():
            readiness.job.absences.beat(readiness.members)
            readiness.told = None
        self.review()

    def _spread_news(self) -> None:
        for readiness in self._readiness.values():
            readiness.tell_news()

    def news_of(self, job: OpenJob) -> JobNews:
        return self._readiness[job.id].news()

    def activity_changed(self, job: OpenJob) -> None:
        self._hear_activity(job, self.site.name, job.activity())

    def _hear_activity(self, job: OpenJob, name: str, activity: messages.Activity) -> None:
        readiness = self._readiness[job.id]
        was_unapproved, had_changed = bool(readiness.unapproved_at), readiness.hear(name, activity)
        if readiness.unapproved_at and not was_unapproved and self._n_unapproved() > limits.MAX_AWAITING_APPROVAL:
            cause = f"{limits.MAX_AWAITING_APPROVAL} jobs wait for a steward's approval already"
            self.fail(job, Refusal(f"{cause}; try again when one has been decided or cancelled"))
        elif had_changed:
            self.review()

    def _n_unapproved(self) -> int:
        return sum(bool(self._readiness[job.id].unapproved_at) for job in self.jobs)

    def _has_room(self, coordinator: str) -> bool:
        n_open = len(self.jobs)
        return n_open < limits.MAX_OPEN_JOBS and n_open - self._n_unapproved() < limits.MAX_QUEUED_JOBS

    def signed_by_all(self, job: OpenJob, attestation: Attestation) -> None:
        record = job.record.but(outcome=attestation, ended=timestamp(), settled=True)
        # If this cannot be stored the job fails, since after a restart P1 would not know that it had ended.
        self.book.store_end(record, job.bytes_sent + (job.attempt.post.bytes_sent if job.attempt else 0))
        self.book.close(job)
        self.announce(record)
        self.site.need_links(job.id, [])
        self.review()

    def announce(self, record: JobRecord) -> None:
        if record.outcome is None:
            self.site.send_all(record.job.sites, messages.Invite(job=record.signed))
        else:
            self.site.send_all(record.job.sites, messages.Ended(job=record.job.id, outcome=record.outcome))

    def handle(self, peer: str, job: OpenJob, message: messages.NodeMessage, data: bytes) -> None:
        """Handle a message from a site of the job's cohort."""
        match message:
            case messages.Envelope():
                if message.sender != job.cohort.positions[peer] or message.to >= len(job.cohort.names):
                    raise ProtocolError("it sent a message in another site's name")
                if message.to == job.cohort.coordinator:
                    self._deliver(job, message)
                else:
                    self.site.network.send(job.cohort.names[message.to], data)
            case messages.Activity():
                self._hear_activity(job, peer, message)
            case messages.Broken() if job.attempt is not None and job.attempt.id == message.attempt:
                job.drop_attempt()
                self.review()

    def hear_report(self, peer: str, report: messages.Report) -> None:
        job, failure, site = report.job.job, report.failure, self.site
        record = self.book.record(job.id)
        if record is None and failure is None and job.submitter == peer and not self.book.is_used_up(job.id):
            self.announce(self.take_in(report.job))
            self.review()
        elif record is None or record.signed.body != report.job.body:
            unknown = Failure(state="failed", site=site.name, message=f"{site.name} does not know the job")
            site.send(
                peer, site.store.deleted_outcome(job.id) or messages.Ended(job=job.id, outcome=failure or unknown)
            )
        elif record.outcome is not None:
            site.send(peer, messages.Ended(job=job.id, outcome=record.outcome))
        elif failure is not None:
            self.end(self.book.open[job.id], failure.model_copy(update={"site": peer}))
