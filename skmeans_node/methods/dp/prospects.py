"""Whether the clusters will stand out from the noise, judged from the noised row count and spreads alone."""

import math
from dataclasses import dataclass

from skmeans_node.arrays import Bools
from skmeans_node.methods.dp.estimates import ColumnEstimates
from skmeans_node.methods.dp.level import DpLevel
from skmeans_node.methods.dp.readings import PARTS
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.job import JobSpec

# The noise in an average cluster's centre, as a share of its radius, if one round had the whole budget.
_SWAMPS = 0.25
_MOSTLY_LOST = 0.95
_FEWEST_ROWS = 40  # times the noise; with fewer, not even the row count can be trusted


@dataclass(frozen=True)
class NoiseFeasibility:
    """What it requires, it requires while most of the job's budget is unspent."""

    spec: JobSpec
    n_sites: int
    level: DpLevel
    columns: ColumnEstimates

    def require_rows(self) -> None:
        spec, n_rows = self.spec, self.columns.n_rows
        blur, scarcity = self._blur(spec.k_max), _FEWEST_ROWS * self.level.count_noise / n_rows
        if (excess := max(blur / _SWAMPS, scarcity)) <= 1:
            return
        fitting_k = int(spec.k_max * _SWAMPS / blur)
        if n_rows < 3 * self.columns.n_rows_noise:
            rows, advice = "too few rows to count through the noise", "It takes a much larger --epsilon, or more rows"
        else:
            rows = f"about {n_rows:,.0f} rows at {self.n_sites} sites"
            advice = f"Try --epsilon {1.3 * excess * (spec.epsilon or 0):.2g} or more"
            advice += f", k of at most {fitting_k}, or fewer columns" if fitting_k > 1 and scarcity <= 1 else ""
        raise self._swamped(
            f"{'the description' if spec.describe else f'{spec.k_max} clusters'}: there are {rows}", advice
        )

    def require_spread(self, frame: PooledScale) -> None:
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
            f"{1 - self.level.parts_left / PARTS:.0%} of its budget, and the rest is not charged. {advice}"
        )

    def _named(self, features: Bools) -> str:
        names = [name for name, is_among in zip(self.columns.layout.names, features, strict=True) if is_among]
        return ", ".join(f"'{name}'" for name in names[:10]) + ", ..." * (len(names) > 10)
