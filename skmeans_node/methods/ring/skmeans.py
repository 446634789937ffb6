"""sk-means, Algorithm 2 of Gheid and Challal (2016), from the agreed columns to a site's labels."""

from collections.abc import Mapping, Sequence

import numpy as np

from skmeans_node.analyses.context import Fit
from skmeans_node.arrays import Floats
from skmeans_node.features.agreement import agree, columns_beside, filtered_inputs, make_offer, offer_beside, prepared
from skmeans_node.features.columns import Layout
from skmeans_node.methods.driver import Fitting, check_k, check_size
from skmeans_node.methods.merge import merge
from skmeans_node.methods.ring.choice import Conclusion, EndedDescent, Heard, choose
from skmeans_node.methods.ring.race import Race, affordable_starts
from skmeans_node.methods.ring.split import split_into_cells
from skmeans_node.methods.ring.step import LloydStep
from skmeans_node.methods.ring.totals import Totals
from skmeans_node.planning.plan import plan_features, usable_columns
from skmeans_node.privacy.blurred import level_at
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.model import Seconds


class RingFitting(Fitting):
    def __init__(self, party: Party, host: Host) -> None:
        super().__init__(party, host)
        self.rounds = Rounds(party, host, level_at(self.spec.privacy, host, party.n_sites), are_shared=True)
        self._heard = Heard()
        self._began = host.now_seconds()

    async def agree(self) -> None:
        host, spec = self.host, self.spec
        choice = host.columns_are_declared, spec.columns, host.policy.min_sites
        offer = offer_beside(
            host.columns,
            columns_beside(spec),
            lambda rest: make_offer(rest, *choice, repeated_ids=host.repeated_ids),
            spec.held_out_columns,
            filtered_inputs(spec, host.columns),
        )
        offers = await self.party.meet(offer)
        layout = prepared(agree(offers, self.party.cohort.names), spec)
        check_size(spec, len(layout.names))
        self._given = None if spec.init is None else layout.align(spec.init)
        self._layout, self._plain_rows = await usable_columns(self.rounds, layout, self.open_rows)

    @property
    def layout(self) -> Layout:
        return self._layout

    async def plan(self) -> PooledScale:
        frame = await plan_features(self.rounds, self._layout, self._plain_rows, self.open_rows)
        check_k(self.spec, frame.n_rows, self.rounds.level.fewest_rows)
        return frame

    async def fit(self) -> Sequence[Fit]:
        conclusion = await (self._sk_means() if self.party.is_p1 else self._follow())
        self.seconds = conclusion.seconds
        return await self.host.compute(lambda: choose(self.spec, self.rounds.level, self._heard, conclusion.ended))

    async def _sk_means(self) -> Conclusion:
        """Algorithm 2, at P1."""
        starts = await self._start() if self._given is None else [(len(self._given), self._given)]  # line 1
        started = self.host.now_seconds()
        race = Race(self.spec, self.rounds.level, starts)
        await race.run(self._step)  # lines 2 to 10
        ended = [
            EndedDescent(key=each.key, k=each.k, n_iter=each.n_iter, converged=each.converged)
            for each in race.descents
            if each.has_result
        ]
        seconds = Seconds(
            load=self.host.load_seconds, init=started - self._began, lloyd=self.host.now_seconds() - started
        )
        conclusion = Conclusion(ended=ended, seconds=seconds)
        self.rounds.end()
        self.party.broadcast(conclusion)
        return conclusion

    async def _step(self, models: Mapping[int, Floats]) -> dict[int, Totals]:
        """Lines 3 to 6 and 9, for several models at once."""
        totals = await self.rounds.ask(LloydStep.about("lloyd", models))
        self._heard.add(totals)
        return totals

    async def _follow(self) -> Conclusion:
        while asked := await self.rounds.follow(LloydStep):
            step, totals = asked
            if step.name == "lloyd":
                self._heard.add(totals)
            else:
                (self._heard.cells,) = totals.values()
        return await self.party.receive(self.party.cohort.coordinator, Conclusion)

    async def _start(self) -> list[tuple[int, Floats]]:
        """Where the paper draws k rows at random, split the pooled data into cells and merge those."""
        spec, rounds, plan = self.spec, self.rounds, self.rounds.frame.plan
        rng, n_starts = np.random.default_rng(spec.seed), affordable_starts(spec, rounds.frame)

        async def measure(cells: Floats) -> Totals:
            self._heard.cells = (await rounds.ask(LloydStep.about("init", {0: cells})))[0]
            return self._heard.cells

        cells, weights = await split_into_cells(measure, rounds.frame, spec.k_max, rounds.level.fewest_rows, rng)
        self._cells = plan.scaled(cells), weights

        def merge_for_every_k() -> list[tuple[int, Floats]]:
            merges = ((k, merge(plan.scaled(cells), weights, k, n_starts, rng)) for k in spec.ks)
            return [(k, plan.unscaled(centers)) for k, starts in merges for centers in starts]

        return await self.host.compute(merge_for_every_k)

    def restart(self, k: int, rng: np.random.Generator) -> Floats:
        """It merges the same cells, with their sizes varied as resampling would."""
        if self._given is not None:
            return self._given
        cells, weights = self._cells
        sizes = np.maximum(weights.max(axis=1, keepdims=True), 1.0)
        return self.rounds.frame.plan.unscaled(merge(cells, weights * rng.gamma(sizes) / sizes, k, 1, rng)[0])
