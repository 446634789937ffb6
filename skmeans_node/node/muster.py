"""What P1 knows of each site's part in one job, and what it tells them of each other."""

from skmeans_node.node.messages import Activity, Awaited, Begin, Doing, JobNews
from skmeans_node.node.open_job import OpenJob
from skmeans_node.node.site import Site


class SiteReadiness:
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
        """Whether it is more than a sign of life from a site that was not missed."""
        earlier, self._activities[name] = self._activities.get(name), activity
        if activity.doing == "approval":
            self.unapproved_at.add(name)
        elif activity.doing not in (
            "checking",
            "checked",
        ):  # a site that has restarted checks again before it asks again
            self.unapproved_at.discard(name)
        was_missed = self.job.absences.heard(name)
        return was_missed or earlier != activity.model_copy(update={"n_steps": earlier.n_steps if earlier else 0})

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
        return JobNews(
            job=job.id,
            running=job.attempt is not None,
            cleared=self.dealers is not None,
            dealers=self.dealers or [],
            holders=self.holders,
            awaited=[*missed.values(), *(Awaited(site=name, doing=self._doing(name)) for name in busy)],
            n_steps=job.n_steps
            + sum(self._activities[name].n_steps for name in self.members if name in self._activities),
        )

    def tell_news(self) -> None:
        news = self.news()
        gist = news.running, news.cleared, [(each.site, each.doing, each.problem) for each in news.awaited]
        if gist != self.told:
            self.told = gist
            self._site.send_all(self.members, news)
