"""The one kind of round: a query is announced, every site adds its answer, and P1 opens the total to all.

A running hash covers every question and total. It keys the masks and is signed at the end. A site's answer depends
only on its rows and the question, so after a crash P1 replays the totals that it has stored, and the job goes on as
if nothing had happened.
"""

from collections.abc import AsyncIterator
from dataclasses import replace
from typing import Any, TypeVar

from skmeans_node.rounds.host import Host
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.pi_sum import masked, pi_sum
from skmeans_node.rounds.query import PrivacyLevel, PublicState, Query, Reading, packed, unpacked
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, ProtocolError
from skmeans_node.spec.wire import Message, decode, digest, encode

Asked = TypeVar("Asked", bound=Query[Any])

_MOST_VECTOR_BYTES = limits.MAX_FRAME_BYTES - 2**16  # the rest of a frame is its envelope
_MASKED_AT_ONCE_BYTES = 2**18  # vector × sites; below this, a trip to the worker's thread costs more than it saves


class Announcement(Message):
    question: bytes | None  # None ends the questions of P1's choosing
    replayed: bytes | None = None  # the stored totals, if this round has been summed before


class CaughtUp(Message):
    """Paces a replay, which has no trip round the ring to do so."""


class Rounds:
    rows: OwnRows  # as they are clustered, once `settle` has run

    def __init__(self, party: Party, host: Host, level: PrivacyLevel) -> None:
        self.party = party
        self.host = host
        self.level = level
        self.columns = host.columns  # of the table that rows are opened from
        self.known = PublicState(party.n_sites, level.count_noise)
        self.count = 0
        self.transcript_digest = digest("transcript")
        self._n_asked = 0
        self._audited: set[str] = set()

    @property
    def frame(self) -> PooledScale:
        return self.known.settled_frame

    async def settle(self, rows: OwnRows, frame: PooledScale) -> None:
        """Once in a job: these are the rows that are clustered, and this is their scale."""
        self.rows, self.known = rows, replace(self.known, frame=frame)
        await self.host.compute(lambda: rows.prepare(frame))

    async def agreed(self, query: Query[Reading], rows: OwnRows | None = None) -> Reading:
        """At every site, for a query that each has worked out for itself from the job and earlier totals.

        It is about the clustered rows, unless others are given.
        """
        question = encode(query)
        announced = self._announce(question) if self.party.is_p1 else await self._hear()
        if announced.question != question:
            raise ProtocolError("the coordinator asked about other columns or thresholds than were agreed")
        return await self._answer(query, rows or self.rows, question, announced.replayed)

    async def ask(self, query: Query[Reading]) -> Reading:
        """At P1, for a query of its choosing. The other sites `follow`."""
        self._permit(query)
        question = encode(query)
        return await self._answer(query, self.rows, question, self._announce(question).replayed)

    def end(self) -> None:
        """At P1: the other sites stop following."""
        self.party.broadcast(Announcement(question=None))

    async def follow(self, kind: type[Asked]) -> AsyncIterator[tuple[Asked, Any]]:
        """At every other site: each query and its reading, until P1 has no more to ask."""
        while (announced := await self._hear()).question is not None:
            query = decode(announced.question, kind)
            self._permit(query)
            yield query, await self._answer(query, self.rows, announced.question, announced.replayed)

    def _permit(self, query: Query[Any]) -> None:
        """A site consented to the job as signed, so it answers nothing beyond it, whatever P1 says."""
        query.check(self.party.spec, self._n_asked, self.known)
        self._n_asked += 1

    async def _hear(self) -> Announcement:
        return await self.party.receive(self.party.cohort.coordinator, Announcement)

    def _announce(self, question: bytes) -> Announcement:
        record = self.host.journal.recall(self.count)
        announced = Announcement(question=question, replayed=record[1] if record else None)
        self.party.broadcast(announced)
        return announced

    async def _answer(self, query: Query[Reading], rows: OwnRows, question: bytes, replayed: bytes | None) -> Reading:
        host, context = self.host, digest(self.transcript_digest, self.count, question)
        rows.secret = host.noise_secret
        host.report(query.progress, self.count)
        self.level.admit(query)
        host.journal.admit(self.count, context)
        if replayed is None:
            if query.name not in self._audited:
                host.audit("summed", query=query.name)
            opened = await self._sum(query, rows, context)
        else:
            opened = replayed
            await self._catch_up()
        reading = query.read(unpacked(opened), self.known)
        host.journal.record(self.count, question, opened)
        self._audited.add(query.name)
        self.transcript_digest = digest(context, opened)
        self.count += 1
        return reading

    async def _sum(self, query: Query[Any], rows: OwnRows, context: bytes) -> bytes:
        party = self.party
        vector = await self.level.vector(self.count, query, rows)
        if vector.nbytes > _MOST_VECTOR_BYTES:
            raise JobError(
                f"the totals of '{query.name}' are too many for one round; use fewer columns or a lower k",
                option="columns",
            )
        if vector.nbytes * party.n_sites < _MASKED_AT_ONCE_BYTES:
            own = masked(party, vector, context)
        else:
            own = await self.host.compute(lambda: masked(party, vector, context))
        if (total := await pi_sum(party, own, context)) is None:
            return await party.receive_bytes(party.cohort.coordinator)
        opened = packed(query.opened(total))
        for site in party.others:  # line 10 of Algorithm 3
            party.send_bytes(site, opened)
        return opened

    async def _catch_up(self) -> None:
        party = self.party
        if party.is_p1:
            for site in party.others:
                await party.receive(site, CaughtUp)
        else:
            party.send(party.cohort.coordinator, CaughtUp())
