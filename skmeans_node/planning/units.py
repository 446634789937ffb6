"""Whether a site's column is in another unit than the others', or a model's. Each site checks only its own."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from skmeans_node.compute.partition import Moments
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.privacy.withholding import FEWEST_VALUES
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.rounds.terms import mean_and_variance
from skmeans_node.spec.model import Input
from skmeans_node.stats.moments import PooledMoments
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key

_FAR_DEVIATIONS = 2.5
_FAR_RATIO = 1.5
_OTHER_SIZE_RATIO = 8
_ALIKE_RATIO = 3
_MIXED_RATIO = 1.5
_FEWEST_OTHER_SHARE = 0.02  # of the values
_FEWEST_FOR_MODEL = 20  # values
_MOST_OFF_PAIR = 0.1  # of the values, in a column that the model knows with just two


class _Values(NamedTuple):
    n: float
    mean: float
    variance: float

    def without(self, part: "_Values") -> "_Values":
        n, offset = self.n - part.n, part.mean - self.mean
        shift = -part.n * offset / n
        squares = self.n * self.variance - part.n * (part.variance + offset * offset)
        return _Values(n, self.mean + shift, max(0.0, squares / n - shift * shift))


async def check_units(rounds: Rounds, rows: OwnRows, frame: PooledScale, columns: Sequence[Input]) -> None:
    """Hold the job if one of these columns of the frame seems to be in another unit here.

    The site takes its moments out of the pooled ones as it sent them, since its noise could drown the others.
    """
    if not columns:
        return
    layout = frame.layout
    query = PooledMoments(inputs=layout.inputs, fill=frame.plan.fill, value_limits=b"")
    sent = query.opened(await rounds.level.vector(rounds.count, query, rows))[1:].reshape(3, -1).T.tolist()
    names, doubted = {column.name for column in columns}, []
    for column, (at, *_) in zip(layout.inputs, layout.blocks, strict=True):
        own = _Values(*sent[at])
        pooled = _Values(float(frame.counts[at]), float(frame.grid.mean[at]), float(frame.variance[at]))
        has_enough = min(rows.moments.counts[at], pooled.n - own.n) >= FEWEST_VALUES
        is_comparable = has_enough and pooled.n - own.n >= _FEWEST_OTHER_SHARE * pooled.n and column.name in names
        is_measured = not (column.levels or frame.plan.is_two_valued[at])
        if is_comparable and is_measured and _seems_other_unit(own, pooled.without(own)):
            doubted.append(column.name)
    for stored in rounds.host.columns:
        if column_key(stored.name) in map(column_key, doubted):
            stored.require_more_than_zeros()
    rounds.host.doubt_units(doubted)


def columns_unlike_model(plan: FeaturePlan, moments: Moments, columns: Sequence[Column]) -> list[str]:
    """Before anything is charged. `moments` are this site's, of the model's features.

    The other sites see that a job is held, and a chosen model could so probe the moments. Hence they are coarse.
    """
    layout, doubted = plan.layout, []
    stored = {column.index: column for column in columns}
    features = layout.features_in(columns)
    for column, (at, *_) in zip(layout.inputs, layout.blocks, strict=True):
        if (n := moments.counts[at]) < _FEWEST_FOR_MODEL or column.levels or column.period:
            continue
        own_values = _coarse(_Values(n, *mean_and_variance(n, moments.sums[at], moments.squares[at])))
        is_unlike = _seems_other_unit(own_values, _Values(n, float(plan.mean[at]), float(plan.std[at]) ** 2))
        if plan.is_two_valued[at]:
            own = stored[features[at].index]
            n_other = own.n_values - sum(count for value, count in own.extremes.counts if value in plan.pairs[:, at])
            is_unlike = n_other >= FEWEST_VALUES and (is_unlike or n_other > _MOST_OFF_PAIR * own.n_values)
        if is_unlike:
            doubted.append(column.name)
    return doubted


def _coarse(values: _Values) -> _Values:
    """The variance as a power of two, and the mean in steps of about half a standard deviation."""
    if not values.variance:
        return values._replace(mean=float(f"{values.mean:.1g}"))
    variance = 2.0 ** round(math.log2(values.variance))
    step = math.sqrt(variance) / 2
    return _Values(values.n, (math.floor(values.mean / step) + 0.5) * step, variance)


def _seems_other_unit(own: _Values, others: _Values) -> bool:
    narrow, wide = sorted(map(math.sqrt, (own.variance, others.variance)))
    small, large = sorted(map(abs, (own.mean, others.mean)))
    apart = abs(own.mean - others.mean) > _FAR_DEVIATIONS * wide
    shifted = apart and (large > _FAR_RATIO * small or own.mean * others.mean < 0)
    rescaled = large > _OTHER_SIZE_RATIO * small and wide > _OTHER_SIZE_RATIO * narrow > 0
    # Another unit changes the mean and the spread alike. One wild value changes the spread far more.
    return shifted or (rescaled and wide * small < _ALIKE_RATIO * narrow * large and not _are_mixed(own, others))


def _are_mixed(own: _Values, others: _Values) -> bool:
    """Whether only some of the others have the larger values, so that it is for those sites to answer.

    If a share q of the values is large, their mean square over their squared mean is 1/q times this site's. A
    skewed column measures that ratio poorly, and so needs more to be excused.
    """
    if not 0 < abs(own.mean) < abs(others.mean):
        return False
    own_spread, others_spread = (each.variance / each.mean / each.mean for each in (own, others))
    return (1 + others_spread) / (1 + own_spread) > _MIXED_RATIO + own_spread
