"""One regression model: its columns, its terms, and how fine noise spreads over those terms.

The terms come in blocks. The first has a term for each cluster, or with a treatment for each arm of each cluster.
Each covariate follows, with a term for every level or one for its number. Shapes: k clusters, t terms.
"""

from collections.abc import Sequence
from itertools import accumulate
from typing import Literal

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.privacy.shared import about_total
from skmeans_node.rounds.terms import Draw
from skmeans_node.spec.wire import Message, Text
from skmeans_node.stats.row_sets import RowSet, by_cluster

Family = Literal["cox", "logistic", "linear"]
ModelName = Literal["base", "adjusted", "by"]

# A row is counted in its cluster, its arm and its levels. These say how much noise the further counts get.
_ARM_REACH = 0.7
_LEVEL_REACH = 0.85


class CodedColumn(Message):
    """A column as the models see it: as levels, or as a number of units from its centre."""

    name: Text
    place: int  # among the columns that a site gathers
    content: float  # its pooled name
    levels: list[Text]
    codes: list[float]  # the gathered value of each level
    center: float = 0.0
    unit: float = 1.0

    @property
    def n_terms(self) -> int:
        return len(self.levels) or 1

    @property
    def label(self) -> str:
        """It keys the noise of totals that depend on this column."""
        return f"{self.content.hex()} {self.codes} {self.center.hex()} {self.unit.hex()}"


class Design(Message):
    model: ModelName
    k: int
    outcome: CodedColumn  # with two levels, the later one is the event
    time: CodedColumn | None
    arm: CodedColumn | None
    covariates: list[CodedColumn]
    rows: RowSet  # those with a value in every column

    @property
    def family(self) -> Family:
        if self.time:
            return "cox"
        return "logistic" if self.outcome.levels else "linear"

    @property
    def columns(self) -> list[CodedColumn]:
        return [column for column in (self.outcome, self.time, *self.covariates, self.arm) if column]

    @property
    def n_groups(self) -> int:
        """In the first block. A cluster's two arms are neighbours."""
        return self.k * (2 if self.arm else 1)

    @property
    def blocks(self) -> list[range]:
        ends = list(accumulate([self.n_groups, *(column.n_terms for column in self.covariates)], initial=0))
        return list(map(range, ends, ends[1:]))

    @property
    def n_terms(self) -> int:
        return self.blocks[-1].stop

    @property
    def level_blocks(self) -> list[range]:
        """Those in which a row has exactly one of the terms."""
        first, *others = self.blocks
        return [first, *(block for block, column in zip(others, self.covariates, strict=True) if column.levels)]

    @property
    def n_draws(self) -> int:
        return (self.k + 1) * (2 if self.arm else 1) + self.n_terms - self.n_groups

    def spread(self, draws: Floats) -> Floats:
        """From `n_draws` draws to the noise on each term's total, and last on that of all rows.

        It is linear, and the draws may have a further axis. Each block of levels adds up to the same noise, so that
        averaging the blocks gains nothing.
        """
        k, total = self.k, draws[self.k]
        groups, rest = by_cluster(draws[: k + 1]), draws[k + 1 :]
        if self.arm:
            apart, rest = _ARM_REACH * by_cluster(rest[: k + 1]), rest[k + 1 :]
            groups = np.stack([groups / 2 - apart, groups / 2 + apart], axis=1).reshape(2 * k, *draws.shape[1:])
        parts = [groups]
        for column in self.covariates:
            own, rest = rest[: column.n_terms], rest[column.n_terms :]
            parts.append(about_total(total, _LEVEL_REACH * own) if column.levels else own)
        return np.concatenate([*parts, [total]])

    def row_noise(self, draw: Draw) -> Floats:
        """(t + 1,), on the counts of rows."""
        return self._noise(draw, self.rows.count_draws(draw), "rows")

    def outcome_noise(self, draw: Draw, *variant: str) -> Floats:
        """(t + 1,), as if some rows had had another outcome. --profile uses the same draws for the same events."""
        outcome = self.outcome
        term: Sequence[str | int] = (outcome.levels[1], 2) if outcome.levels else (outcome.label,)
        return self._noise(draw, self.rows.sum_draws(draw, *term, *variant), *term, *variant)

    def _noise(self, draw: Draw, of_clusters: Floats, *term: str | int) -> Floats:
        of_arms = [self.rows.sum_draws(draw, self.arm.label, *term)] if self.arm else []
        others = (self.rows.all_rows.series(draw, each.n_terms, each.label, *term)[0] for each in self.covariates)
        return self.spread(np.concatenate([of_clusters, *of_arms, *others]))
