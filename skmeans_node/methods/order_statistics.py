"""The steps of planning that need pooled quantiles: the limits of `clip`, and the spreads of `--scale robust`.

The quantiles are those of the values as the table holds them. Every transform rises, so it carries them along.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.features.columns import Layout
from skmeans_node.features.feature import forward
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.transform import Transform
from skmeans_node.stats.quantiles import PublicRanges, pooled_quantiles

_NORMAL_RANGE = 1.3489795003921634  # between a normal distribution's quartiles, in standard deviations
_FAINTEST = 1e-12  # of the variance; a range below this is rounding


def has_clips(layout: Layout) -> bool:
    return any(column.transform and column.transform.percentiles for column in layout.inputs)


async def with_limits(rounds: Rounds, plain: PooledScale, layout: Layout) -> Layout:
    """The percentiles 0 and 100 set no limit, since no minimum or maximum is opened."""
    inputs, asked = list(layout.inputs), defaultdict(list)
    for at, column in enumerate(inputs):
        if column.transform and column.transform.percentiles:
            asked[tuple(column.transform.percentiles)].append((at, column.transform))
    for percentiles, clips in asked.items():
        shares = {end: each / 100 for end, each in zip(("low", "high"), percentiles, strict=True) if 0 < each < 100}
        if not shares:
            continue
        found = await _quantiles(rounds, plain, [at for at, _ in clips], list(shares.values()))
        for (at, transform), limits in zip(clips, found, strict=True):
            if np.isnan(limits).any():
                raise JobError(f"'{inputs[at].name}' has too few values to find its percentiles; do not clip it")
            limited = transform.model_copy(update=dict(zip(shares, limits.tolist(), strict=True)))
            inputs[at] = inputs[at].model_copy(update={"transform": limited})
    return replace(layout, inputs=inputs)


async def robust_variances(rounds: Rounds, plain: PooledScale, layout: Layout) -> Floats:
    """(d,): the variance of a normal distribution with each feature's quartiles. NaN where it has none."""
    variances = np.full(len(layout.keys), np.nan)
    if numeric := [at for at, column in enumerate(layout.inputs) if not (column.levels or column.period)]:
        for at, quartiles in zip(numeric, await _quantiles(rounds, plain, numeric, [0.25, 0.75]), strict=True):
            low, high = forward(layout.inputs[at].transform or Transform(), quartiles)
            variances[layout.blocks[at]] = np.square((high - low) / _NORMAL_RANGE)
    return variances


def or_else(robust: Floats, variance: Floats) -> Floats:
    """A flag, or a column that is mostly zeros, has no range between its quartiles. It keeps its variance."""
    return np.where(robust > _FAINTEST * variance, robust, variance) * (variance > 0)


async def _quantiles(rounds: Rounds, plain: PooledScale, inputs: list[int], shares: list[float]) -> Floats:
    features = [plain.layout.blocks[at][0] for at in inputs]
    return np.asarray((await pooled_quantiles(rounds, PublicRanges.of(plain), features, shares)).values[-1])
