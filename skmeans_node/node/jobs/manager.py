"""A running site's jobs. It hears every link and message, and hands each to this site's role in that job."""

from contextlib import suppress

from skmeans_node.crypto.roster import Roster
from skmeans_node.crypto.signed import JobBody, SignedJob
from skmeans_node.log import log
from skmeans_node.node.collections.holder import Collections
from skmeans_node.node.jobs.coordinator import Coordinator
from skmeans_node.node.jobs.member import Member
from skmeans_node.node.jobs.open_job import OpenJob
from skmeans_node.node.jobs.progress import BEAT_SECONDS
from skmeans_node.node.jobs.role import JobBook
from skmeans_node.node.peers import messages
from skmeans_node.node.peers.links import Links
from skmeans_node.node.peers.messages import Failure, JobNews, failure_from
from skmeans_node.node.peers.questions import Inquiries
from skmeans_node.node.site import Site
from skmeans_node.node.store import StoreError
from skmeans_node.spec.errors import ProtocolError, Refusal, SkmeansError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.wire import decode, encode

# Open jobs were admitted against an allowance and a budget that have since turned out to be spent.
_RESTORED = "its stored state was restored from an older copy; run the job again"


class Jobs:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.book = JobBook(site)
        self.open, self.record = self.book.open, self.book.record
        self.links = Links(site)
        self.inquiries = Inquiries(site, self.links)
        self.collections = Collections(site, self.links)
        self._coordinator = Coordinator(site, self.book, self.inquiries)
        self._member = Member(site, self.book)

    def start(self) -> None:
        """Resume the jobs that were under way."""
        site = self.site
        site.audit.announce(site.roster.fingerprint, site.roster.names)
        has_caught_up = site.checkpoints.start()
        for record in site.store.unsettled_jobs():
            if record.outcome is None:
                self._role_in(record.job).resume(record)
            else:
                self._member.resume_ended(record)
        if has_caught_up:
            self.fail_all(SkmeansError(_RESTORED))
        self.collections.start()
        self._beat()

    def stop(self) -> None:
        for job in list(self.open.values()):
            self.book.close(job)
        self.site.cancel_timers()
        self.inquiries.tasks.cancel()
        self.collections.requests.tasks.cancel()

    def _beat(self) -> None:
        """Show the others that this site still attends to its jobs, and count who has not done the same."""
        self.site.later(BEAT_SECONDS, self._beat)
        self.book.store_unsaved()
        self._coordinator.beat()
        self._member.beat()
        self.links.beat()
        self.site.checkpoints.publish()

    def _role_in(self, job: JobBody) -> Coordinator | Member:
        return self._coordinator if job.sites[0] == self.site.name else self._member

    def signed(self, spec: JobSpec) -> SignedJob:
        """The job as this site would submit it."""
        site = self.site
        spec = with_sites_chosen(spec, site.name, site.roster)
        return SignedJob.create(spec, site.name, site.identity, site.roster, site.machine.random_bytes(6).hex())

    def submit(self, spec: JobSpec, by: str | None = None) -> str:
        signed = self.signed(spec)
        role = self._role_in(signed.job)
        role.announce(role.take_in(signed, by))
        role.review()
        return signed.job.id

    def cancel(self, job: OpenJob, by: str | None = None) -> None:
        job.progress.note(ended_by=by)
        name = self.site.name
        cancelled = Failure(state="cancelled", site=name, message=f"the job was cancelled at {name}")
        self._role_in(job.record.job).end(job, cancelled)

    def deny(self, job: OpenJob, reason: str | None, by: str | None = None) -> None:
        job.progress.note(ended_by=by)
        self.fail(job, Refusal("its steward denied it" + (f": {reason}" if reason else ""), rule="approval"))

    def fail(self, job: OpenJob, error: Exception) -> None:
        self._role_in(job.record.job).fail(job, error)

    def fail_all(self, error: SkmeansError) -> None:
        for job in list(self.open.values()):
            self.fail(job, error)

    def allowance_changed(self) -> None:
        for job in [job for job in self.open.values() if job.is_ready]:
            self._role_in(job.record.job).activity_changed(job)  # P1 may have heard that it covers only a repeat

    def news_of(self, job: OpenJob) -> JobNews | None:
        return self._role_in(job.record.job).news_of(job)

    def link_up(self, peer: str) -> None:
        self.site.checkpoints.link_up(peer)
        self.links.changed(peer)
        self._coordinator.link_up(peer)
        self._member.link_up(peer)

    def link_down(self, peer: str) -> None:
        self.links.changed(peer)
        self._coordinator.link_down(peer)
        self._member.link_down(peer)

    async def answer_probe(self, peer: str) -> list[bytes]:
        """Answer `skmeans check` at that site. A coordinator asks the others for it, since it dials few of them."""
        site = self.site
        asked = [site.name]
        if site.name in site.roster.coordinators:
            asked = [name for name in site.roster.names if name != peer]
        found = await self.inquiries.gather(asked, asker=peer)
        return [
            encode(messages.SiteOffers(number=0, site=name, to=peer, datasets=each)) for name, each in found.items()
        ]

    def received(self, peer: str, data: bytes) -> None:
        try:
            self._handle(peer, decode(data, messages.NODE_MESSAGE), data)
        except ProtocolError as error:
            log("bad message", level="warning", peer=peer, cause=str(error))
            for job in self._stalled_by(peer, data):
                self.fail(job, ProtocolError(f"{peer} broke the protocol: {error}"))
        except StoreError as error:
            log("cannot use the stored state", level="error", cause=str(error))

    def _stalled_by(self, peer: str, data: bytes) -> list[OpenJob]:
        """Find the jobs that may wait in vain for what this bad message was meant to be."""
        shared = [job for job in self.open.values() if peer in job.cohort.positions]
        try:
            heading = decode(data, messages.Heading)
        except ProtocolError:
            return [job for job in shared if job.attempt is not None]
        return [job for job in shared if job.id == heading.job and heading.kind in messages.KINDS]

    def _handle(self, peer: str, message: messages.NodeMessage, data: bytes) -> None:
        match message:
            case messages.Hops() | messages.Overview():
                self.links.hear(peer, message)
            case messages.Inquiry() | messages.SiteOffers():
                self.inquiries.hear(peer, message)
            case messages.Letter():
                self.collections.requests.hear(peer, message)
            case messages.StoreCheckpoint():
                self.site.checkpoints.keep(peer, message)
            case messages.StoredCheckpoint():
                if self.site.checkpoints.compare(peer, message):
                    self.fail_all(SkmeansError(_RESTORED))
            case messages.Invite() | messages.Report():
                self._hear_of_job(peer, message)
            case messages.Ended():
                self._member.hear_end(peer, message)
            case _ if (job := self.open.get(message.job)) and peer in job.cohort.positions:
                self._role_in(job.record.job).handle(peer, job, message, data)

    def _hear_of_job(self, peer: str, message: messages.Invite | messages.Report) -> None:
        site = self.site
        try:
            sites = message.job.readable_job().sites
        except Refusal as error:
            job_id, failure = message.job.heading.id, failure_from(error, site.name)[0]
            with suppress(StoreError):
                site.audit.append("refused", job=job_id, site=site.name, cause=failure.message)
            if isinstance(message, messages.Invite):
                site.send(peer, messages.Report(job=message.job, failure=failure))
            else:
                site.send(peer, messages.Ended(job=job_id, outcome=failure))
            return
        if isinstance(message, messages.Invite) and sites[0] == peer and site.name in sites:
            self._member.consider(message.job)
        elif isinstance(message, messages.Report) and sites[0] == site.name and peer in sites:
            self._coordinator.hear_report(peer, message)


def with_sites_chosen(spec: JobSpec, own: str, roster: Roster) -> JobSpec:
    """A job that is submitted here takes a cohort of the roster, or under privacy dp any sites that it names."""
    if spec.sites is not None:
        return spec.model_copy(update={"sites": _coordinator_first(spec.sites, own, roster)})
    ours = [name for name in roster.groups_of(own) if name is not None]
    if spec.cohort in ours or not (roster.cohorts or spec.cohort):
        return spec
    if spec.cohort is None and len(ours) == 1:
        return spec.model_copy(update={"cohort": ours[0]})
    choices = f"{own} is in {', '.join(ours) or 'none'}"
    if spec.cohort is None:
        raise SkmeansError(f"the roster names cohorts, so choose one with --cohort; {choices}", option="cohort")
    if not roster.cohorts:
        raise SkmeansError(
            "the roster names no cohorts, so every job takes all its sites; leave --cohort out", option="cohort"
        )
    if spec.cohort not in roster.cohorts:
        raise SkmeansError(f"the roster has no cohort named '{spec.cohort}'; {choices}", option="cohort")
    raise SkmeansError(f"only a site of '{spec.cohort}' can submit to it; {choices}", option="cohort")


def _coordinator_first(sites: list[str], own: str, roster: Roster) -> list[str]:
    """The first that all others can be linked to coordinates. A site with no address has only links that it dials."""
    if unknown := [name for name in sites if name not in roster.positions]:
        raise SkmeansError(f"the roster has no site named '{unknown[0]}'; `skmeans status` lists them", option="sites")
    if own not in sites:
        raise SkmeansError(f"a job is submitted by one of its sites, so name {own} in --sites too", option="sites")
    dial_out = [name for name in sites if name != own and roster.card(name).address is None]
    for name in sites:
        if roster.card(name).address is not None and all(name in roster.dialled_by(other) for other in dial_out):
            return [name, *(other for other in sites if other != name)]
    raise SkmeansError(
        f"no site of --sites can be reached by all the others, since {', '.join(dial_out)} cannot be dialled; "
        f"name a coordinator too ({', '.join(roster.coordinators)})",
        option="sites",
    )
