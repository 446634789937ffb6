"""The rounds that find each column's mean and variance, from nothing but its declared bounds.

Noise grows with the window in which a column is measured. So the first round looks at the bounds, cheap rounds
then close in on every column whose spread may be chance, one round looks for rows that this has left outside,
and the last ones measure. Every site works these questions out for itself, with correctly rounded operations.
"""

import math
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from skmeans_node.arrays import Bools, Floats
from skmeans_node.methods.dp.estimates import ColumnEstimates
from skmeans_node.methods.dp.questions import DistanceCounts, PricedQuery, WindowSums
from skmeans_node.methods.dp.step import MOST_SCALING_ROUNDS
from skmeans_node.privacy.dp import PARTS, DpLevel
from skmeans_node.rounds.query import packed
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import JobSpec
from skmeans_node.tables.names import first_few

_FIRST_PARTS = PARTS * 3 // 100
_DESCRIBING_PARTS = PARTS * 28 // 100
_FEWEST_PARTS = PARTS // 200
_MEASURING_PARTS = {True: PARTS * 7 // 100, False: PARTS * 2 // 100}  # by whether the spreads set the scales
_MOST_PARTS = {True: PARTS * 38 // 100, False: PARTS * 13 // 100}
_MOST_MEASURING_ROUNDS = 3
_CLARITY = 17.0  # values, in standard deviations of noise, that a round of closing in pays for
_WORTH_A_ROUND = 0.7  # a window that would shrink to less than this is measured again
_CLOSED_IN = 0.4  # of the way to the further bound


@dataclass
class Scaling:
    ask: Callable[[PricedQuery[Any]], Awaitable[Any]]
    require_rows: Callable[[], None]  # it raises if the rows so far counted are too few to go on
    columns: ColumnEstimates
    scale: str
    describes: bool  # only the first round cuts off no tail, so a description's figures come from that one

    def __post_init__(self) -> None:
        self._sets_scales = self.scale != "none" and not self.describes
        self._price = _MEASURING_PARTS[self._sets_scales]
        self._parts_left = _MOST_PARTS[self._sets_scales or self.describes]
        self._rounds_left = MOST_SCALING_ROUNDS

    async def run(self) -> None:
        columns, every = self.columns, np.ones(len(self.columns.radii), bool)
        await self._look(every, _DESCRIBING_PARTS if self.describes else _FIRST_PARTS)
        while columns.unclear.any() and self._affords(parts := self._closing_price(), rounds_after=2):
            await self._look(columns.unclear, parts)
        if (closed_in := columns.radii < _CLOSED_IN * columns.reaches).any():
            await self._count_distances(closed_in & ~columns.layout.is_one_hot)
        asked = every
        for _ in range(_MOST_MEASURING_ROUNDS):
            if asked.any() and self._affords(self._price, rounds_after=0):
                await self._look(asked, self._price)
                asked = self._worth_measuring_again(every)

    def _closing_price(self) -> int:
        """A window shrinks with the fourth root of a round's price, so many cheap rounds get further than few dear."""
        unclear = self.columns.unclear
        wanted = _CLARITY * self.columns.noise(unclear, self._price) / float(np.median(self.columns.counts[unclear]))
        return max(_FEWEST_PARTS, int(self._price * min(1.0, wanted * wanted)))

    def _worth_measuring_again(self, every: Bools) -> Bools:
        """The fewer columns a round asks about, the less noise each gets."""
        columns = self.columns
        shrinks = columns.windows(every, self._price) < _WORTH_A_ROUND * columns.radii
        are_few = 2 * int(columns.vague.sum()) <= len(columns.layout.inputs)
        return (shrinks & ~columns.layout.is_one_hot) | (columns.vague & (are_few and self._sets_scales))

    def _affords(self, parts: int, rounds_after: int) -> bool:
        return self._rounds_left > rounds_after and parts + rounds_after * self._price <= self._parts_left

    async def _look(self, asked: Bools, parts: int) -> None:
        columns = self.columns
        centers, radii = columns.centers, np.where(asked, columns.windows(asked, parts), columns.radii)
        reading = await self._pay_for(WindowSums, asked, parts, centers, radii)
        columns.absorb_sums(asked, parts, centers, radii, *reading)
        self.require_rows()

    async def _count_distances(self, asked: Bools) -> None:
        if asked.any():
            counts = await self._pay_for(DistanceCounts, asked, self._price, self.columns.centers, self.columns.reaches)
            self.columns.absorb_distances(asked, self._price, counts)

    async def _pay_for(
        self, kind: type[WindowSums | DistanceCounts], asked: Bools, parts: int, centers: Floats, radii: Floats
    ) -> Any:
        self._parts_left -= parts
        self._rounds_left -= 1
        inputs = self.columns.layout.inputs
        return await self.ask(
            kind(inputs=inputs, parts=parts, asked=asked.tolist(), centers=packed(centers), radii=packed(radii))
        )


# The noise in an average cluster's centre, as a share of its radius, if one round had the whole budget.
_SWAMPS = 0.25
_MOSTLY_LOST = 0.95
_FEWEST_ROWS = 40  # times the noise; with fewer, not even the row count can be trusted


@dataclass(frozen=True)
class NoiseFeasibility:
    """Whether the clusters will stand out from the noise. It is judged while most of the budget is unspent."""

    spec: JobSpec
    n_sites: int
    level: DpLevel
    columns: ColumnEstimates

    def require_rows(self) -> None:
        spec, n_rows = self.spec, self.columns.n_rows
        blur, scarcity = (
            self._blur(spec.k_max if spec.finds_clusters else 1),
            _FEWEST_ROWS * self.level.count_noise / n_rows,
        )
        if (excess := max(blur / _SWAMPS, scarcity)) <= 1:
            return
        fitting_k = int(spec.k_max * _SWAMPS / blur)
        if n_rows < 3 * self.columns.n_rows_noise:
            rows, advice = "too few rows to count through the noise", "It takes a much larger --epsilon, or more rows"
        else:
            rows = f"about {n_rows:,.0f} rows at {self.n_sites} sites"
            advice = f"Try --epsilon {1.3 * excess * (spec.epsilon or 0):.2g} or more"
            advice += (
                f", k of at most {fitting_k}, or fewer columns"
                if spec.finds_clusters and fitting_k > 1 and scarcity <= 1
                else ""
            )
        raise self._swamped(
            f"{'the description' if spec.describe else f'{spec.k_max} clusters'}: there are {rows}", advice
        )

    def require_spread(self, frame: PooledScale) -> None:
        if self.spec.model_texts and not self.spec.finds_clusters:
            return
        variances, lost = frame.variance / frame.plan.scale**2, self.columns.lost
        if math.fsum(variances[lost]) > _MOSTLY_LOST * math.fsum(variances):
            cause = f"the clusters: within the declared bounds, no spread shows in {self._named(lost)}"
            raise self._swamped(cause, "Check the bounds, or raise --epsilon")

    def cautions(self) -> list[str]:
        found = []
        if names := self._named(self.columns.lost):
            found.append(
                f"the spread of {names} is lost in the noise; narrower bounds would help, unless it is constant"
            )
        if self.spec.scale != "none" and (names := self._named(self.columns.unclear & ~self.columns.lost)):
            found.append(f"the spread of {names} is known only roughly, so it may count for too much or too little")
        return found

    def _blur(self, k: int) -> float:
        n_values = len(self.columns.layout.names) * self.spec.n_starts
        return self.level.count_noise * math.sqrt(n_values) * k / self.columns.n_rows

    def _swamped(self, what: str, advice: str) -> JobError:
        return JobError(
            f"the noise of epsilon {self.spec.epsilon:g} would swamp {what}. The job stopped after "
            f"{1 - self.level.parts_left / PARTS:.0%} of its budget, and the rest is not charged. {advice}",
            option="epsilon",
        )

    def _named(self, features: Bools) -> str:
        names = [name for name, is_among in zip(self.columns.layout.names, features, strict=True) if is_among]
        return first_few([f"'{name}'" for name in names], 10)
