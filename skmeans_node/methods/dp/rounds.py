"""The rounds of a private job: the Π-sum, journal and transcript of any job, with another answer.

Noise is fresh, so a round's vector is stored with its charge before it is sent, and that same vector is sent
if the round is asked again. Every check here reads only declared bounds, questions and noised totals.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.methods.dp.base_rounds import Announcement, Rounds
from skmeans_node.methods.dp.declared import Domain
from skmeans_node.methods.dp.questions import AskedProbe, Probes, Windows, packed
from skmeans_node.methods.dp.readings import PARTS, Probe, Reading, Step, n_terms, read_all
from skmeans_node.methods.dp.release import WORD_BITS, Releaser, overdrawn
from skmeans_node.methods.dp.scaling import Scaling
from skmeans_node.methods.dp.search import CELLS_PER_CLUSTER, MOST_SCOUTS
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import decode, encode

_LARGEST_TOTAL = 2.0**80


class PrivateRounds(Rounds):
    def __init__(self, party: Party, host: Host, domain: Domain) -> None:
        super().__init__(party, host)
        self.domain = domain
        self.features = domain.layout.features_in(host.columns)
        self.whole_noise = math.sqrt(party.n_sites / (2 * domain.rho))  # in a total, had it the whole budget
        self.parts_left = PARTS
        self.latest: list[Reading] = []
        self._releaser = Releaser(host.open_clipped(self.features, domain.low, domain.high), domain.rho)

    async def measure_columns(self, scaling: Scaling) -> None:
        """One round of scaling, at every site."""
        party, centers, radii, asked, parts = self.party, scaling.centers, scaling.radii, scaling.asked, scaling.parts
        self.host.report("moments", self.count)
        question = encode(
            Windows(
                inputs=self.domain.layout.inputs,
                asked=asked.tolist(),
                centers=packed(centers),
                radii=packed(radii),
                parts=parts,
                whole_noise=self.whole_noise,
            )
        )
        announced = (
            self._announce(question) if party.is_p1 else await party.receive(party.cohort.coordinator, Announcement)
        )
        if announced.question != question:
            raise ProtocolError("the coordinator asked about other columns than were agreed")

        def answer() -> Words:
            return self._releaser.marginals(centers, radii, asked, parts)

        scaling.absorb(await self._release(question, announced.replayed, parts, 1 + 3 * int(asked.sum()), answer))

    async def probe(self, step: Step, probes: Sequence[Probe]) -> list[Reading]:
        """At P1."""
        grid, asked = self.frame.grid, [AskedProbe.of(probe) for probe in probes]
        question = encode(Probes(step=step, mean=packed(grid.mean), scale=packed(grid.scale), asked=asked))
        return await self._answer_probes(question, self._announce(question).replayed)

    async def follow(self) -> None:
        while (announced := await self.party.receive(self.party.cohort.coordinator, Announcement)).question is not None:
            await self._answer_probes(announced.question, announced.replayed)

    async def _answer_probes(self, question: bytes, replayed: bytes | None) -> list[Reading]:
        asked, grid = decode(question, Probes), self.frame.grid
        if (asked.mean, asked.scale) != (packed(grid.mean), packed(grid.scale)):
            raise ProtocolError("the coordinator asked in another scale than the totals give")
        probes = [each.probe(len(grid.mean)) for each in asked.asked]
        self._check_within(asked.step, probes)
        self.host.report("init" if asked.step == "init" else "lloyd", self.count)

        def answer() -> Words:
            return self._releaser.clusters(asked.step, grid.mean, grid.scale, probes)

        parts, length = sum(probe.parts for probe in probes), sum(n_terms(asked.step, probe) for probe in probes)
        opened = await self._release(question, replayed, parts, length, answer)
        self.latest = read_all(asked.step, probes, opened, self.whole_noise)
        return self.latest

    def _check_within(self, step: Step, probes: Sequence[Probe]) -> None:
        spec, low, high = self.party.spec, self.frame.scaled(self.domain.low), self.frame.scaled(self.domain.high)
        most_models, most_centers = spec.n_starts, spec.k_max
        if step == "init":
            most_models, most_centers = int(spec.init is None), CELLS_PER_CLUSTER * spec.k_max + MOST_SCOUTS
        if self.count >= spec.max_rounds:
            raise ProtocolError("the coordinator asked for more rounds than the job allows")
        too_long = sum(probe.centers.size for probe in probes) > 2 * limits.MAX_ROUND_VALUES
        if too_long or len(probes) > most_models or any(len(probe.radii) > most_centers for probe in probes):
            raise ProtocolError("the coordinator asked about more models or centres than the job allows")
        for probe in probes:
            inside = ((probe.centers >= low) & (probe.centers <= high)).all()
            if not (inside and ((probe.radii > 0) & (probe.radii <= (high - low).sum() * 2)).all()):
                raise ProtocolError("a centre or its radius lies outside the declared bounds")

    async def _release(
        self, question: bytes, replayed: bytes | None, parts: int, length: int, answer: Callable[[], Words]
    ) -> Floats:
        if parts > self.parts_left:
            raise overdrawn()
        self.parts_left -= parts
        # The journal lets a round have one question only, so a stored vector is the answer to this one.
        self.host.journal.admit(self.count, self.context_of(question))
        ledger, vector = self.host.ledger, b""
        if replayed is None and not (vector := ledger.stored(self.count)):
            vector = (await self.host.compute(answer)).tobytes()
            ledger.charge(self.count, parts, vector)
        own = np.frombuffer(vector, "<u4").reshape(-1, WORD_BITS // 32)
        opened = await self._sum(question, replayed, lambda: own, words.to_floats)
        if len(opened) != length or not (np.abs(opened) < _LARGEST_TOTAL).all():
            raise ProtocolError("the totals cannot be true: they do not fit the question")
        return opened
