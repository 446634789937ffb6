"""One attempt's mail: a mailbox for each sender, and a route to each site.

A route, direct or through P1, is fixed at its first use, so messages between two sites stay in order.
"""

import asyncio
from collections import Counter, defaultdict

from skmeans_node.net.mesh import Network
from skmeans_node.node.messages import Envelope
from skmeans_node.rounds.cohort import Cohort
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import encode

_MAX_WAITING_BYTES = 3 * limits.MAX_FRAME_BYTES
_BYTES_PER_MESSAGE = 256  # so that a flood of empty messages counts too
_ENVELOPE_BYTES = 256


class AttemptPost:
    def __init__(self, network: Network, cohort: Cohort, name: str, job_id: str, attempt_id: bytes) -> None:
        self._network = network
        self._cohort = cohort
        self._position = cohort.positions[name]
        self._job_id = job_id
        self._attempt_id = attempt_id
        self._next_hops: dict[int, str] = {}
        self._mailboxes: defaultdict[int, asyncio.Queue[bytes]] = defaultdict(asyncio.Queue)
        self._waiting_bytes: Counter[int] = Counter()
        self.bytes_sent = 0
        self.n_messages = 0

    def send(self, to: int, data: bytes) -> None:
        if len(data) + _ENVELOPE_BYTES > limits.MAX_FRAME_BYTES:
            raise ProtocolError(f"a message would be over the limit of {limits.MAX_FRAME_BYTES:,} bytes")
        if to not in self._next_hops:
            peer = self._cohort.names[to]
            self._next_hops[to] = peer if self._network.roster_of(peer) is not None else self._cohort.coordinator_name
        envelope = Envelope(job=self._job_id, attempt=self._attempt_id, sender=self._position, to=to, data=data)
        self._network.send(self._next_hops[to], encode(envelope))
        self.bytes_sent += len(data)
        self.n_messages += 1

    async def receive(self, sender: int) -> bytes:
        data = await self._mailboxes[sender].get()
        self._waiting_bytes[sender] -= len(data) + _BYTES_PER_MESSAGE
        return data

    def deliver(self, sender: int, data: bytes) -> None:
        self._waiting_bytes[sender] += len(data) + _BYTES_PER_MESSAGE
        if self._waiting_bytes[sender] > _MAX_WAITING_BYTES:
            raise ProtocolError(f"{self._cohort.names[sender]} sends more than the protocol has use for")
        self._mailboxes[sender].put_nowait(data)
