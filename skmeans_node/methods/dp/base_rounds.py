"""One round: P1 asks, every site answers into a Π-sum, and P1 opens the totals to all.

A running hash covers every question and total. It keys the masks and is signed at the end. A site's
answer depends only on its rows and the question, so after a crash P1 replays the totals that it has
stored, and the job goes on as if nothing had happened.
"""

from collections.abc import Callable

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.crypto.words import Words
from skmeans_node.methods.ring.pi_sum import pi_sum
from skmeans_node.privacy.frame import Frame
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.masks import masked
from skmeans_node.rounds.party import Party
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import Message, digest


class Announcement(Message):
    question: bytes | None  # None ends the rounds
    replayed: bytes | None = None  # the stored totals, if this round has been summed before


class CaughtUp(Message):
    """Paces a replay, which has no trip round the ring to do so."""


class Rounds:
    frame: Frame

    def __init__(self, party: Party, host: Host) -> None:
        self.party = party
        self.host = host
        self.count = 0
        self.transcript_digest = digest("transcript")

    def end(self) -> None:
        self.party.broadcast(Announcement(question=None))

    def context_of(self, question: bytes) -> bytes:
        return digest(self.transcript_digest, self.count, question)

    def _announce(self, question: bytes) -> Announcement:
        record = self.host.journal.recall(self.count)
        announced = Announcement(question=question, replayed=record[1] if record else None)
        self.party.broadcast(announced)
        return announced

    async def _sum(
        self, question: bytes, replayed: bytes | None, answer: Callable[[], Words], read: Callable[[Words], Floats]
    ) -> Floats:
        party, journal = self.party, self.host.journal
        context = self.context_of(question)
        journal.admit(self.count, context)
        if replayed is not None:
            opened = replayed
            await self._catch_up()
        else:
            own = await self.host.compute(lambda: masked(party, answer(), context))
            total = await pi_sum(party, own, context)
            opened = await self._open(None if total is None else read(total).astype("<f8").tobytes())
        if len(opened) % 8:
            raise ProtocolError("the totals cannot be true: they are cut short")
        journal.record(self.count, question, opened)
        self.transcript_digest = digest(context, opened)
        self.count += 1
        return np.frombuffer(opened, "<f8")

    async def _open(self, totals: bytes | None) -> bytes:
        """Line 10 of Algorithm 3. Only P1 comes with totals."""
        if totals is None:
            totals = await self.party.receive_bytes(self.party.cohort.coordinator)
        else:
            for site in self.party.others:
                self.party.send_bytes(site, totals)
        return totals

    async def _catch_up(self) -> None:
        party = self.party
        if party.is_p1:
            for site in party.others:
                await party.receive(site, CaughtUp)
        else:
            party.send(party.cohort.coordinator, CaughtUp())
