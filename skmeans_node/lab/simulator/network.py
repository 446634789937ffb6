"""Simulated time, and links as the real mesh makes them, with delays and cuts. They carry the real encoded bytes.

When a connection breaks, what is in flight is lost, and each end notices in its own time.
"""

import asyncio
import random
import selectors
from collections import defaultdict, deque
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field

from skmeans_node.crypto.roster import Outline, Roster
from skmeans_node.net.link import PING_SECONDS, SILENT_PINGS
from skmeans_node.net.mesh import Receiver

Tamper = Callable[[str, str, bytes], Sequence[bytes]]  # sender, receiver, frame: the frames to deliver
_REDIAL_SECONDS = 1.0


class Hang(AssertionError):
    """Every task waits, and nothing is left that could wake one."""


class _Skipping(selectors.SelectSelector):
    now_seconds = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise Hang(f"nothing can happen after {self.now_seconds:.3f} s")
        self.now_seconds += timeout
        return []


class VirtualLoop(asyncio.SelectorEventLoop):
    """Its time jumps to the next timer, so that an hour's wait takes no time."""

    def __init__(self) -> None:
        self._skipping = _Skipping()
        super().__init__(self._skipping)

    def time(self) -> float:
        return self._skipping.now_seconds


@dataclass(eq=False)
class _Connection:
    ends: tuple[str, str]
    broken: bool = False
    in_flight: defaultdict[str, deque[bytes]] = field(default_factory=lambda: defaultdict(deque))


class Port:
    """One running node's `Network`."""

    def __init__(self, wires: "Wires", name: str, roster: Roster) -> None:
        self.name = name
        self.roster = roster
        self.receiver: Receiver
        self.connections: dict[str, tuple[_Connection, Outline]] = {}
        self.dialled = roster.dialled_by(name)
        self._wires = wires

    def send(self, peer: str, data: bytes) -> None:
        if peer in self.connections:
            self._wires.carry(self.connections[peer][0], self.name, peer, data)

    def roster_of(self, peer: str) -> Outline | None:
        return self.connections[peer][1] if peer in self.connections else None

    def problem_with(self, peer: str) -> str | None:
        return None

    def also_dial(self, peers: Collection[str]) -> None:
        earlier, self.dialled = self.dialled, [*self.roster.dialled_by(self.name), *sorted(peers)]
        for peer in self.dialled:
            if peer not in earlier:
                self._wires.dial_soon(self.name, peer)


class Wires:
    def __init__(self, rng: random.Random, most_delay_seconds: float, record: bool) -> None:
        self.seen: defaultdict[str, list[tuple[str, bytes]]] = defaultdict(list)  # by receiver: sender, frame
        self.tamper: Tamper = lambda sender, receiver, data: [data]
        self.n_frames = 0
        self._rng = rng
        self._most_delay_seconds = most_delay_seconds
        self._record = record
        self._ports: dict[str, Port] = {}
        self._cut_until: dict[frozenset[str], float] = {}

    def plug(self, port: Port) -> None:
        self._ports[port.name] = port
        for dialler in self._ports.values():
            for peer in dialler.dialled:
                if port.name in (dialler.name, peer):
                    self.dial_soon(dialler.name, peer)

    def dial_soon(self, name: str, peer: str) -> None:
        self._later(self._delay(), self._dial, name, peer)

    def unplug(self, name: str) -> None:
        port = self._ports.pop(name)
        for connection, _ in port.connections.values():
            self._break(connection)
        port.connections.clear()

    def cut(self, pair: Collection[str], seconds: float) -> None:
        one, other = pair
        self._cut_until[frozenset(pair)] = asyncio.get_running_loop().time() + seconds
        for name, peer in ((one, other), (other, one)):
            if name in self._ports and peer in self._ports[name].connections:
                self._break(self._ports[name].connections[peer][0])
        self._later(seconds + _REDIAL_SECONDS, self._redial, one, other)

    def carry(self, connection: _Connection, sender: str, receiver: str, data: bytes) -> None:
        self.n_frames += 1
        for frame in self.tamper(sender, receiver, data):
            connection.in_flight[receiver].append(frame)
            self._later(self._delay(), self._arrive, connection, sender, receiver)

    def _arrive(self, connection: _Connection, sender: str, receiver: str) -> None:
        frame = connection.in_flight[receiver].popleft()  # the oldest, whichever timer this is
        if not connection.broken:
            if self._record:
                self.seen[receiver].append((sender, frame))
            self._ports[receiver].receiver.received(sender, frame)

    def _break(self, connection: _Connection) -> None:
        if not connection.broken:
            connection.broken = True
            for name, peer in (connection.ends, connection.ends[::-1]):
                longest = self._rng.choice([self._most_delay_seconds, SILENT_PINGS * PING_SECONDS])
                self._later(self._rng.uniform(0, longest), self._notice, connection, name, peer)

    def _notice(self, connection: _Connection, name: str, peer: str) -> None:
        port = self._ports.get(name)
        if port is not None and peer in port.connections and port.connections[peer][0] is connection:
            del port.connections[peer]
            port.receiver.link_down(peer)
            self._later(self._rng.uniform(0, _REDIAL_SECONDS), self._redial, name, peer)

    def _redial(self, one: str, other: str) -> None:
        for name, peer in ((one, other), (other, one)):
            if name in self._ports and peer in self._ports[name].dialled:
                self._dial(name, peer)

    def _dial(self, name: str, peer: str) -> None:
        own, theirs = self._ports.get(name), self._ports.get(peer)
        is_cut = self._cut_until.get(frozenset((name, peer)), 0.0) > asyncio.get_running_loop().time()
        if own is None or theirs is None or peer in own.connections or is_cut:
            return
        if name in theirs.connections:
            self._notice(theirs.connections[name][0], peer, name)
        connection = _Connection((name, peer))
        for port, other in ((theirs, own), (own, theirs)):
            port.connections[other.name] = connection, other.roster.outline
            port.receiver.link_up(other.name)

    def _delay(self) -> float:
        return self._rng.uniform(0, self._most_delay_seconds)

    def _later(self, seconds: float, callback: Callable[..., None], *arguments: object) -> None:
        asyncio.get_running_loop().call_later(seconds, callback, *arguments)
