"""sk-means under differential privacy, from the declared columns to a site's labels.

After the declarations, everything that any site sends, decides or publishes follows from noised totals.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from skmeans_node.analyses.context import Budget, Fit
from skmeans_node.analyses.registry import budget_shares
from skmeans_node.features.agreement import columns_beside, filtered_inputs
from skmeans_node.methods.dp.declared import agree_on, declare, prepared_domain
from skmeans_node.methods.dp.estimates import ColumnEstimates
from skmeans_node.methods.dp.questions import BoundedRows
from skmeans_node.methods.dp.result import (
    HeardSteps,
    ScoredMerge,
    ScoredMerges,
    check_scores,
    fit_of,
    pooled_shares,
    scored_ks,
)
from skmeans_node.methods.dp.scaling import NoiseFeasibility, Scaling
from skmeans_node.methods.dp.search import NoisedCells, Search
from skmeans_node.methods.dp.step import ClippedStep, Probe, ProbeReading, Step
from skmeans_node.methods.driver import Fitting, check_size
from skmeans_node.methods.merge import merge
from skmeans_node.methods.scores import recommended_k, with_elbows
from skmeans_node.privacy import accounting
from skmeans_node.privacy.dp import PARTS, DpLevel
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.model import Score


class DpFitting(Fitting):
    """It publishes no time, since a time grows with the rows."""

    async def agree(self) -> None:
        party, host, spec = self.party, self.host, self.spec
        rho = await host.compute(lambda: accounting.rho_of(*spec.epsilon_delta))
        declaration = declare(
            host.columns,
            host.columns_are_declared,
            host.policy.bounds,
            spec.columns,
            rho,
            repeated_ids=host.repeated_ids,
            beside=columns_beside(spec),
            filtered=filtered_inputs(spec, host.columns),
        )
        self.domain = domain = prepared_domain(agree_on(await party.meet(declaration), party.cohort.names), spec)
        check_size(spec, len(domain.low))
        self._given = None if spec.init is None else domain.layout.align(spec.init)
        self.level = DpLevel(host, party.n_sites, domain.rho)
        self.rounds = Rounds(party, host, self.level)
        self._heard = HeardSteps()

    async def plan(self) -> PooledScale:
        host, domain, rounds = self.host, self.domain, self.rounds
        features = domain.layout.features_in(host.columns)
        clipped = await host.compute(lambda: host.open_clipped(features, domain.low, domain.high))
        rows = await host.compute(lambda: BoundedRows(domain.layout, host.columns, host.open(features), clipped))
        columns = ColumnEstimates(domain, self.level.count_noise, sets_scales=self.spec.scale != "none")
        self._feasibility = NoiseFeasibility(self.spec, self.party.n_sites, self.level, columns)
        await Scaling(
            partial(rounds.agreed, rows=rows),
            self._feasibility.require_rows,
            columns,
            self.spec.scale,
            not self.spec.finds_clusters,
        ).run()
        frame = columns.frame(self.spec.scale, self.spec.fill)
        self._feasibility.require_spread(frame)
        await rounds.settle(rows, frame)
        self.budget = Budget(self.level, budget_shares(self.spec), domain.ranges, *columns.within_bounds(frame))
        return frame

    async def fit(self) -> Sequence[Fit]:
        merges = await (self._lead if self.party.is_p1 else self._follow)(self._new_search())
        scores = self._scores(merges)
        fit = fit_of(self.spec, self.rounds.frame, self.domain.rho, self._heard, scores)
        return [replace(fit, notes=[*self._feasibility.cautions(), *fit.notes])]

    def _new_search(self) -> Search:
        spec, frame, domain = self.spec, self.rounds.frame, self.domain
        held_back = PARTS * sum(list(budget_shares(spec).values())[1:]) // 100  # for the analyses
        return Search(
            ask=self._ask,
            confine=lambda points: frame.scaled(domain.confine(frame.plan.unscaled(points))),
            rng=np.random.default_rng(spec.seed),
            low=frame.scaled(domain.low),
            high=frame.scaled(domain.high),
            deviations=frame.plan.std / frame.plan.scale,
            shares=pooled_shares(frame),
            n_rows=frame.n_rows,
            whole_noise=self.level.count_noise,
            parts_left=self.level.parts_left - held_back,
        )

    async def _lead(self, search: Search) -> list[ScoredMerge]:
        spec, merges = self.spec, list[ScoredMerge]()
        if self._given is None:
            cells = await search.find_cells(spec.k_max)
            starts, merges = await self.host.compute(lambda: self._starts(search, cells))
        else:
            starts = [search.around(self.rounds.frame.scaled(self.domain.confine(self._given)))]
        await search.descend(starts, spec.max_iter, given=self._given is not None)
        self.rounds.end()
        self.party.broadcast(ScoredMerges(by_k=merges))
        return merges

    def _starts(self, search: Search, cells: NoisedCells) -> tuple[list[NoisedCells], list[ScoredMerge]]:
        """The cells are paid for, so they score every k for nothing, and the rest of the budget goes to one k."""
        by_k = {k: merge(cells.centers, cells.counts, k, self.spec.n_starts, search.rng) for k in scored_ks(self.spec)}
        merges = [
            ScoredMerge(centers=packed(first), score=search.merged(cells, first, k).score())
            for k, (first, *_) in by_k.items()
        ]
        k = recommended_k(self._scores(merges))
        return [search.merged(cells, centers, k) for centers in by_k[k]], merges if len(merges) > 1 else []

    def _scores(self, merges: Sequence[ScoredMerge]) -> list[Score]:
        inertias = {each.score.k: np.array([each.score.inertia]) for each in merges}
        asked = [each.score for each in merges if each.score.k in self.spec.ks]
        return with_elbows(asked, inertias, self.rounds.frame.n_effective_columns)

    async def _ask(self, step: Step, probes: Sequence[Probe], parts: int) -> list[ProbeReading]:
        readings = await self.rounds.ask(ClippedStep.about(self.rounds.frame, step, probes, parts))
        self._heard.add(step, readings)
        return readings

    async def _follow(self, search: Search) -> list[ScoredMerge]:
        while asked := await self.rounds.follow(ClippedStep):
            query, readings = asked
            self._heard.add(query.step, readings)
        spec, merges = self.spec, (await self.party.receive(self.party.cohort.coordinator, ScoredMerges)).by_k
        if len(spec.ks) == 1:
            return []
        cells = await self._heard.cells(search, spec.k_max)
        await self.host.compute(lambda: check_scores(search, cells, scored_ks(spec), merges))
        return merges
