"""The sites that a job is missing. Each has the job's `wait` to come back, counted from when it was missed.

A site is missed when its link is down, and also when it is linked but has stopped attending to the job.
"""

import asyncio
from collections import Counter
from collections.abc import Callable, Collection
from typing import Literal

from skmeans_node.net.mesh import Network
from skmeans_node.node.messages import Awaited
from skmeans_node.spec.errors import JobError

BEAT_SECONDS = 10.0
SILENT_BEATS = 4  # counted, not timed, so that a pause of our own is not blamed on the peer


class Absences:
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
        """Whether it was missed."""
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
        now, problem_with = self._loop.time(), self._network.problem_with
        return [
            Awaited(
                site=site, doing=self._how(site), seconds_left=max(0.0, at.when() - now), problem=problem_with(site)
            )
            for site, at in self._deadlines.items()
        ]

    def _how(self, site: str) -> Literal["gone", "silent"]:
        return "gone" if self._network.roster_of(site) is None else "silent"

    def _expire(self, site: str) -> None:
        wait = f"{self._wait_seconds:g} s"
        if self._how(site) == "silent":
            self._give_up(JobError(f"{site} is connected, but did not move the job on for {wait}; see its node's log"))
            return
        late = (each for each in self.awaited() if each.doing == "gone" and (each.seconds_left or 0) < 0.1)
        gone, problem = (
            ", ".join(each.site for each in late) or site,
            self._network.problem_with(site) or "no connection",
        )
        self._give_up(JobError(f"{gone} stayed away for {wait} ({problem}); a job cannot go on without a site"))
