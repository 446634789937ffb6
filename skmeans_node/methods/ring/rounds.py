"""One round: P1 asks, every site answers into a Π-sum, and P1 opens the totals to all.

A running hash covers every question and total. It keys the masks and is signed at the end. A site's
answer depends only on its rows and the question, so after a crash P1 replays the totals that it has
stored, and the job goes on as if nothing had happened.
"""

from collections.abc import Callable, Mapping

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.features.columns import Layout
from skmeans_node.methods.ring.pi_sum import masked, pi_sum
from skmeans_node.methods.ring.questions import Phase, Question, check_within
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.privacy.answers import Answers
from skmeans_node.privacy.frame import Frame, read_moments
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import Message, decode, digest, encode


class Announcement(Message):
    question: bytes | None  # None ends the rounds
    replayed: bytes | None = None  # the stored totals, if this round has been summed before


class CaughtUp(Message):
    """Paces a replay, which has no trip round the ring to do so."""


class Rounds:
    frame: Frame  # these two exist once `standardise` has run
    answers: Answers

    def __init__(self, party: Party, host: Host) -> None:
        self.party = party
        self.host = host
        self.count = 0
        self.transcript_digest = digest("transcript")

    async def standardise(self, layout: Layout) -> None:
        """The first Π-sum, at every site."""
        party, host = self.party, self.host
        host.report("moments", 0)
        question = encode(Question(phase="moments", inputs=layout.inputs))
        answers = await host.compute(lambda: Answers(host, layout, party.spec.privacy))
        announced = (
            self._announce(question) if party.is_p1 else await party.receive(party.cohort.coordinator, Announcement)
        )
        if announced.question != question:
            raise ProtocolError("the coordinator asked about other columns than were agreed")
        opened = await self._sum(question, announced.replayed, answers.moments, read_moments)

        self.frame = Frame.of(layout, opened, party.spec.scale)
        self.frame.require_named_columns(layout, party.spec)
        if self.frame.layout.inputs != layout.inputs:
            answers = await host.compute(lambda: Answers(host, self.frame.layout, party.spec.privacy))
        self.answers = answers
        await host.compute(lambda: answers.prepare(self.frame))
        for warning in answers.warnings(self.frame):
            host.warn(warning)
        host.doubt_units(answers.doubted(self.frame))

    async def ask(self, phase: Phase, models: Mapping[int, Floats]) -> dict[int, Totals]:
        """At P1: lines 3 to 6 and 9 of Algorithm 2, for several models at once."""
        question = encode(Question.about(phase, models))
        return await self._answer(question, self._announce(question).replayed)

    def end(self) -> None:
        self.party.broadcast(Announcement(question=None))

    async def follow(self) -> None:
        """At every other site: answer until P1 has no more to ask."""
        while (announced := await self.party.receive(self.party.cohort.coordinator, Announcement)).question is not None:
            await self._answer(announced.question, announced.replayed)

    def recall(self, round_index: int, key: int) -> Totals:
        """One model's totals in an earlier round, as this site heard them."""
        record = self.host.journal.recall(round_index) if round_index < self.count else None
        models = decode(record[0], Question).models(len(self.frame.counts)) if record else {}
        if record is None or key not in models:
            raise ProtocolError("the coordinator's result is not one of the models that were measured")
        return Totals.split(self.frame, models, np.frombuffer(record[1], "<f8"))[key]

    def context_of(self, question: bytes) -> bytes:
        return digest(self.transcript_digest, self.count, question)

    def _announce(self, question: bytes) -> Announcement:
        record = self.host.journal.recall(self.count)
        announced = Announcement(question=question, replayed=record[1] if record else None)
        self.party.broadcast(announced)
        return announced

    async def _answer(self, question: bytes, replayed: bytes | None) -> dict[int, Totals]:
        spec, asked = self.party.spec, decode(question, Question)
        models = asked.models(len(self.frame.counts))
        check_within(spec, self.count, asked.phase, models)
        self.host.report(asked.phase, self.count)
        opened = await self._sum(question, replayed, lambda: self.answers.tallies(asked.phase, models), words.to_floats)
        totals = Totals.split(self.frame, models, opened)
        for of_model in totals.values():
            of_model.check(self.party.n_sites, exact=spec.privacy == "exact")
        return totals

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
