"""The one kind of round: a query is announced, every site adds its answer, and P1 opens the total to all.

A running hash covers every question and total. It keys the masks and is signed at the end. A site's answer depends
only on its rows and the question, so after a crash P1 replays the totals that it has stored, and the job goes on as
if nothing had happened. Queries that do not depend on each other can share a round.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from skmeans_node.crypto.words import Words
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.pi_sum import masked, pi_sum
from skmeans_node.rounds.query import PrivacyLevel, PublicState, Query, Reading, packed, unpacked
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.rounds.sharing import Line, joined, next_round, questions_in, side_by_side, totals_in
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


@dataclass(frozen=True)
class _Question:
    query: Query[Any]
    rows: OwnRows
    encoded: bytes


class Rounds:
    rows: OwnRows  # as they are clustered, once `settle` has run

    def __init__(self, party: Party, host: Host, level: PrivacyLevel, *, are_shared: bool = False) -> None:
        """Unless they `are_shared`, each round has one query, as a privacy budget needs."""
        self.party = party
        self.host = host
        self.level = level
        self.columns = host.columns  # of the table that rows are opened from
        self.known = PublicState(party.n_sites, level.count_noise)
        self.count = 0
        self.transcript_digest = digest("transcript")
        self.are_shared = are_shared
        self._is_in_a_line = False
        self._heard: Announcement | None = None  # of the next round, if `follow` has taken it in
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
        reading: Reading = await self._answer(_Question(query, rows or self.rows, encode(query)))
        return reading

    async def ask(self, query: Query[Reading]) -> Reading:
        """At P1, for a query of its choosing. The other sites `follow`."""
        self._permit(query)
        return await self.agreed(query)

    async def together(self, *lines: Line) -> list[Any]:
        """Run coroutines that ask queries, and give what they return. Only the last may `ask` or `follow`."""
        if not self.are_shared:
            try:
                return [await line for line in lines]
            finally:
                for line in lines:
                    line.close()
        is_nested, self._is_in_a_line = self._is_in_a_line, True
        try:
            return await side_by_side(lines, next_round if is_nested else self._round)
        finally:
            self._is_in_a_line = is_nested

    def end(self) -> None:
        """At P1: the other sites stop following."""
        self.party.broadcast(Announcement(question=None))

    async def follow(self, kind: type[Asked]) -> tuple[Asked, Any] | None:
        """At every other site: P1's next query and its reading, or None once it has no more to ask."""
        if (announced := await self._hear()).question is None:
            return None
        self._heard, question = announced, questions_in(announced.question)[-1]
        query = decode(question, kind)
        self._permit(query)
        return query, await self._answer(_Question(query, self.rows, question))

    def _permit(self, query: Query[Any]) -> None:
        """A site consented to the job as signed, so it answers nothing beyond it, whatever P1 says."""
        query.check(self.party.spec, self._n_asked, self.known)
        self._n_asked += 1

    async def _hear(self) -> Announcement:
        heard, self._heard = self._heard, None
        return heard or await self.party.receive(self.party.cohort.coordinator, Announcement)

    def _announce(self, question: bytes) -> Announcement:
        record = self.host.journal.recall(self.count)
        announced = Announcement(question=question, replayed=record[1] if record else None)
        self.party.broadcast(announced)
        return announced

    async def _answer(self, question: _Question) -> Any:
        return (await (next_round if self._is_in_a_line else self._round)([question]))[0]

    async def _round(self, asked: list[_Question]) -> list[Any]:
        host, question = self.host, joined([each.encoded for each in asked])
        announced = self._announce(question) if self.party.is_p1 else await self._hear()
        if announced.question != question:
            raise ProtocolError("the coordinator asked about other columns or thresholds than were agreed")
        context, names = digest(self.transcript_digest, self.count, question), [each.query.name for each in asked]
        host.report(asked[-1].query.progress, self.count)
        for each in asked:
            each.rows.secret = host.noise_secret
            self.level.admit(each.query)
        host.journal.admit(self.count, context)
        if announced.replayed is None:
            for name in dict.fromkeys(name for name in names if name not in self._audited):
                host.audit("summed", query=name)
            opened = await self._sum(asked, context)
        else:
            opened = announced.replayed
            await self._catch_up()
        parts = zip(asked, totals_in(opened, len(asked)), strict=True)
        readings = [each.query.read(unpacked(totals), self.known) for each, totals in parts]
        host.journal.record(self.count, question, opened)
        self._audited.update(names)
        self.transcript_digest = digest(context, opened)
        self.count += 1
        return readings

    async def _sum(self, asked: Sequence[_Question], context: bytes) -> bytes:
        party, contexts = self.party, [context, *(digest(context, at) for at in range(1, len(asked)))]
        own = [await self._masked(each, its_context) for each, its_context in zip(asked, contexts, strict=True)]
        fit_a_frame = sum(vector.nbytes for vector in own) <= _MOST_VECTOR_BYTES
        totals = []
        for vectors in [own] if fit_a_frame else [[vector] for vector in own]:
            totals += await pi_sum(party, vectors, context) or []
        if not party.is_p1:
            return await party.receive_bytes(party.cohort.coordinator)
        opened = joined([packed(each.query.opened(total)) for each, total in zip(asked, totals, strict=True)])
        for site in party.others:  # line 10 of Algorithm 3
            party.send_bytes(site, opened)
        return opened

    async def _masked(self, question: _Question, context: bytes) -> Words:
        party, vector = self.party, await self.level.vector(self.count, question.query, question.rows)
        if vector.nbytes > _MOST_VECTOR_BYTES:
            raise JobError(
                f"the totals of '{question.query.name}' are too many for one round; use fewer columns or a lower k",
                option="columns",
            )
        if vector.nbytes * party.n_sites < _MASKED_AT_ONCE_BYTES:
            return masked(party, vector, context)
        return await self.host.compute(lambda: masked(party, vector, context))

    async def _catch_up(self) -> None:
        party = self.party
        if party.is_p1:
            for site in party.others:
                await party.receive(site, CaughtUp)
        else:
            party.send(party.cohort.coordinator, CaughtUp())
