"""The sites that a job is missing. Each has the job's `wait` to come back, counted from when it went."""

import asyncio
from collections.abc import Callable, Collection

from skmeans_node.net.mesh import Network
from skmeans_node.spec.errors import JobError


class Absences:
    def __init__(self, network: Network, wait_seconds: float, give_up: Callable[[JobError], None]) -> None:
        self._network = network
        self._wait_seconds = wait_seconds
        self._give_up = give_up
        self._loop = asyncio.get_running_loop()
        self._deadlines: dict[str, asyncio.TimerHandle] = {}

    def note(self, gone: Collection[str]) -> None:
        for site in [site for site in self._deadlines if site not in gone]:
            self._deadlines.pop(site).cancel()
        for site in gone:
            if site not in self._deadlines:
                self._deadlines[site] = self._loop.call_later(self._wait_seconds, self._expire, site)

    def seconds_left(self) -> dict[str, float]:
        return {site: max(0.0, timer.when() - self._loop.time()) for site, timer in self._deadlines.items()}

    def _expire(self, site: str) -> None:
        gone = ", ".join(other for other, left in self.seconds_left().items() if other == site or left < 0.1)
        problem = self._network.problem_with(site) or "no connection"
        cause = f"{gone} stayed away for {self._wait_seconds:g} s ({problem})"
        self._give_up(JobError(f"{cause}; a job cannot go on without a site"))
