"""The parts of a running node that every job shares."""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, TypeVar

from skmeans_node.crypto.identity import Identity
from skmeans_node.crypto.roster import Roster
from skmeans_node.crypto.signed import signing_roster
from skmeans_node.net.mesh import Network
from skmeans_node.node.accounts.audit import AuditLog
from skmeans_node.node.accounts.checkpoints import Checkpoints
from skmeans_node.node.machine import Machine
from skmeans_node.node.rows import Rows
from skmeans_node.node.settings.config import Dataset
from skmeans_node.node.store import Store
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.wire import Message, encode
from skmeans_node.tables.column import Column
from skmeans_node.tables.source import TableSource

T = TypeVar("T")

NEWS_DELAY_SECONDS = 0.1


class Tasks(set[asyncio.Task[None]]):
    """Background tasks that are under way."""

    def spawn(self, step: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(step)
        self.add(task)
        task.add_done_callback(self.discard)
        return task

    def cancel(self) -> None:
        for task in self:
            task.cancel()


class SeenTable(NamedTuple):
    source: TableSource
    columns: Sequence[Column]
    when: float


@dataclass
class Site:
    name: str
    identity: Identity
    roster: Roster
    network: Network
    store: Store
    machine: Machine

    def __post_init__(self) -> None:
        self.audit = AuditLog(self.store, self.identity)
        self.checkpoints = Checkpoints(self.name, self.roster, self.store, self.audit, self.machine, self.send)
        self.holds: dict[str, tuple[str, int]] = {}  # by job, its dataset and cost; a resumed job takes its hold again
        self.seen_tables: dict[str, SeenTable] = {}  # by dataset, as it was last read
        self._needed: dict[str, list[str]] = {}
        self._timers: dict[Callable[[], None], asyncio.TimerHandle] = {}
        self._differences: dict[str, tuple[object, str | None]] = {}

    def later(self, seconds: float, action: Callable[[], None]) -> None:
        """Schedule the action, unless it is scheduled already. So changes that come in a burst share one message."""

        def act() -> None:
            del self._timers[action]
            action()

        if action not in self._timers:
            self._timers[action] = asyncio.get_running_loop().call_later(seconds, act)

    def cancel_timers(self) -> None:
        for timer in self._timers.values():
            timer.cancel()

    def send(self, peer: str, message: Message) -> None:
        self.network.send(peer, encode(message))

    def send_all(self, sites: Iterable[str], message: Message) -> None:
        data = encode(message)
        for peer in sites:
            if peer != self.name:
                self.network.send(peer, data)

    def need_links(self, job_id: str, peers: Iterable[str]) -> None:
        """A job among sites of its own choice may need links that the roster's cohorts do not give."""
        self._needed[job_id] = [peer for peer in peers if self.roster.is_dialled_on_demand(self.name, peer)]
        if not self._needed[job_id]:
            del self._needed[job_id]
        self.network.also_dial({peer for needed in self._needed.values() for peer in needed})

    def note_table(self, name: str, dataset: Dataset, columns: Sequence[Column]) -> None:
        self.seen_tables[name] = SeenTable(dataset.source, columns, asyncio.get_running_loop().time())

    async def with_rows(self, name: str, dataset: Dataset, work: Callable[[Rows], T]) -> T:
        """Load the dataset's table as it is now, outside any job, and do some work on it away from the loop."""

        def load_and_work() -> T:
            with closing(self.machine.load(name, dataset, lambda _: None)) as rows:
                return work(rows)

        with closing(self.machine.worker()) as worker:
            return await worker.run(load_and_work)

    def verifies_models(self, spec: JobSpec) -> bool:
        """Whether each model that the job brings was signed by sites of a roster that this one knows."""
        try:
            for text in spec.model_texts:
                signing_roster(text, chain([self.roster], self.machine.kept_rosters()))
        except SkmeansError:
            return False
        return True

    def cost_of(self, spec: JobSpec) -> int:
        return spec.cost if self.verifies_models(spec) else spec.unverified_cost

    def is_up(self, peer: str) -> bool:
        return self.network.roster_of(peer) is not None

    def roster_difference(self, peer: str) -> str | None:
        """It is worked out once for each link, since P1 asks about every site at every change."""
        if (theirs := self.network.roster_of(peer)) is None:
            return None
        if peer not in self._differences or self._differences[peer][0] is not theirs:
            self._differences[peer] = theirs, self.roster.outline.difference(theirs, self.name, peer)
        return self._differences[peer][1]
