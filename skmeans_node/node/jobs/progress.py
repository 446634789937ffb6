"""Where an open job stands at this site: what the site is doing for it, and which other sites it is missing."""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Literal

from skmeans_node.net.mesh import Network
from skmeans_node.node.peers.messages import Awaited, Doing
from skmeans_node.node.site import Site
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, SiteWarning

_MORE = SiteWarning(f"there are further warnings; a job keeps the first {limits.MAX_WARNINGS}")
BEAT_SECONDS = 10.0
SILENT_BEATS = 4  # counted, not timed, so that a pause of our own is not blamed on the peer


@dataclass
class Progress:
    site: Site
    record: JobRecord
    on_doing: Callable[[], None]
    doing: Doing = "checking"
    rows_read: int = 0
    forecast: str | None = None
    phase: str = "keys"
    round_index: int = 0
    n_computed: int = 0
    has_ended: bool = False

    def update(self, **changes: object) -> None:
        record = self.record.but(**changes)
        self.site.store.save(record)
        self.record = record

    def note(self, **changes: object) -> None:
        """These changes are stored with the record's next change."""
        self.record = self.record.but(**changes)

    def now_doing(self, doing: Doing) -> None:
        if doing != self.doing and not self.has_ended:
            self.doing = doing
            self.on_doing()

    def report(self, phase: str, round_index: int) -> None:
        self.phase, self.round_index = phase, round_index

    def warn(self, warning: SiteWarning) -> None:
        """A replay warns again, so it need not be stored at once."""
        self._keep([*self.record.warnings, warning])

    def warn_first(self, warnings: list[SiteWarning]) -> None:
        self._keep([*warnings, *self.record.warnings])

    def _keep(self, warnings: list[SiteWarning]) -> None:
        kept = [warning for warning in dict.fromkeys(warnings) if warning != _MORE]
        if len(kept) > limits.MAX_WARNINGS or _MORE in warnings:
            kept = [*kept[: limits.MAX_WARNINGS], _MORE]
        self.note(warnings=kept)


class Absences:
    """The sites that a job is missing. Each has the job's `wait` to come back, counted from when it was missed.

    A site is missed when its link is down, and also when it is linked but has stopped attending to the job.
    """

    def __init__(self, network: Network, wait_seconds: float, give_up: Callable[[JobError], None]) -> None:
        self._network = network
        self._wait_seconds = wait_seconds
        self._give_up = give_up
        self._loop = asyncio.get_running_loop()
        self._deadlines: dict[str, asyncio.TimerHandle] = {}
        self._silent_beats: Counter[str] = Counter()

    def beat(self, sites: Collection[str]) -> None:
        self._silent_beats.update(sites)

    def heard(self, site: str) -> bool:
        """Note a sign of life, and return whether the site was missed."""
        del self._silent_beats[site]
        return site in self._deadlines

    def watch(self, sites: Collection[str]) -> None:
        missed = [site for site in sites if self._silent_beats[site] >= SILENT_BEATS or self._how(site) == "gone"]
        for site in self._deadlines.keys() - missed:
            self._deadlines.pop(site).cancel()
        for site in missed:
            if site not in self._deadlines:
                self._deadlines[site] = self._loop.call_later(self._wait_seconds, self._expire, site)

    def awaited(self) -> list[Awaited]:
        left = {site: max(0.0, deadline.when() - self._loop.time()) for site, deadline in self._deadlines.items()}
        return [
            Awaited(site=site, doing=self._how(site), seconds_left=seconds, problem=self._network.problem_with(site))
            for site, seconds in left.items()
        ]

    def _how(self, site: str) -> Literal["gone", "silent"]:
        return "gone" if self._network.roster_of(site) is None else "silent"

    def _expire(self, site: str) -> None:
        wait = f"{self._wait_seconds:g} s"
        if self._how(site) == "silent":
            self._give_up(JobError(f"{site} is connected, but did not move the job on for {wait}; see its node's log"))
            return
        late = (each for each in self.awaited() if each.doing == "gone" and (each.seconds_left or 0) < 0.1)
        gone = ", ".join(each.site for each in late) or site
        problem = self._network.problem_with(site) or "no connection"
        self._give_up(JobError(f"{gone} stayed away for {wait} ({problem}); a job cannot go on without a site"))
