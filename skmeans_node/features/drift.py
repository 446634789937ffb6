"""Whether some rows are like those that a model was made from.

A change is named only if it is large, and also beyond what two samples and their noise explain. So a million rows
raise no alarm over a trifle, and ten raise none over chance. Sites sign these figures, so every operation is
correctly rounded. Shapes: d features, in the order of computation.
"""

import math
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats, ordered_sum
from skmeans_node.features import portable
from skmeans_node.features.feature import forward
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.spec.applied import Change, ColumnDrift
from skmeans_node.spec.model import Input, Model
from skmeans_node.spec.transform import Transform
from skmeans_node.tables.names import key_of

_LARGE_SHIFT = 0.2  # standard deviations
_CUT_TAILS = 0.2  # under dp, a model's mean leaves out the tails, and can be off by so many
_LOUDEST_SHIFT = 0.5  # with more noise, a shift is withheld unless it stands clear of that
_LARGE_RATIO = 1.25  # of two spreads
_LARGE_GAPS = 0.05  # as a share of the rows
_LARGE_INDEX = 0.1  # of population stability; banks take that as a moderate change, and 0.25 as a major one
_CLEARLY = 4.0  # standard errors
_FEW_ROWS = 4  # with n rows, a standard error is itself in doubt, and counts as 1 + this / (n − 1) times as large
_FEWEST_FOR_SPREAD = 30
_BY_CHANCE_IN_A_SPREAD = 1.5  # times what it does to a mean
_NORMAL_RANGE = 1.349  # between the quartiles, in standard deviations
_ROWS_PER_SIZE_NOISE = 10  # under dp, the noise in a model's mean is like that of so many rows for each in a size
_BLURRED_ROWS, _BLURRED_SHARE = 8, 0.04  # otherwise like so many at each site, or at most this share of all
_HALF_ROW = 0.5  # an empty cluster counts as that in the index, which would else be infinite
_ROUNDING, _NO_SPREAD = 1e-9, 1e-12
_FEWEST_FOR_CONSTANT = 100
_ALL_GAPS, _MOSTLY_FILLED = 0.99, 0.5


@dataclass(frozen=True)
class SeenColumns:
    """The model's features in some rows, each (d,), with NaN for what is unknown."""

    n_rows: float
    counts: Floats
    mean: Floats
    variance: Floats
    quartiles: Floats  # (2, d)
    mean_noise: Floats
    variance_noise: Floats
    count_noise: float = 0.0


def quartiles_in(profiled: Model, plan: FeaturePlan) -> Floats:
    """(2, d): those of all rows in a model's profile, after the plan's transforms."""
    found = np.full((2, len(plan.mean)), np.nan)
    figures = {key_of(each.column): each for each in (profiled.profile.figures if profiled.profile else ())}
    for column, (at, *others) in zip(plan.layout.inputs, plan.layout.blocks, strict=True):
        if (own := figures.get(key_of(column.name))) and own.q1 and own.q3 and not others:
            found[:, at] = forward(column.transform or Transform(), np.array([own.q1[-1], own.q3[-1]], np.float64))
    return found


def column_drifts(model: Model, seen: SeenColumns) -> dict[str, ColumnDrift]:
    beside = _BesideModel(model, seen)
    layout = beside.plan.layout
    columns = zip(layout.inputs, layout.blocks, model.imputed, strict=True)
    return {column.name: beside.of(column, block, n_missing) for column, block, n_missing in columns}


class _BesideModel:
    def __init__(self, model: Model, seen: SeenColumns) -> None:
        self.plan, self._seen, self._n_earlier = FeaturePlan.of(model), seen, max(model.n_rows, 1)
        self._quartiles = quartiles_in(model, self.plan)
        blurred = min(_BLURRED_ROWS * math.sqrt(len(model.sites)), self._n_earlier * _BLURRED_SHARE) * model.has_noise
        self._noise_rows = _ROWS_PER_SIZE_NOISE * model.size_noise or blurred
        self._bias = _CUT_TAILS if model.size_noise else 0.0

    def of(self, column: Input, block: list[int], n_missing: int) -> ColumnDrift:
        plan, seen, before = self.plan, self._seen, min(n_missing / self._n_earlier, 1.0)
        n, n_earlier = float(seen.counts[block[0]]), max(self._n_earlier - n_missing, 1)
        gaps = float(np.clip(1 - n / seen.n_rows, 0, 1)) if seen.n_rows else math.nan
        with np.errstate(all="ignore"):
            shifts = (seen.mean - plan.mean)[block] / plan.std[block]
            # Two levels move alike, and the later one is shown, as the higher value of a flag is.
            place = np.nan_to_num(np.abs(shifts), posinf=0.0).argmax()
            at = plan.layout.names.index(column.feature_names[1]) if len(column.levels) == 2 else block[place]
            variance, earlier_variance = ordered_sum(seen.variance[block]), ordered_sum(np.square(plan.std[block]))
            spread = np.sqrt(variance / earlier_variance)
            spread = spread * (spread > _NO_SPREAD)
            spread_noise = ordered_sum(seen.variance_noise[block]) / earlier_variance / (2 * spread)
            shift_noise = seen.mean_noise[at] / plan.std[at]
        found: dict[Change, bool] = {
            "mean": any(self._has_shifted(each, n, n_earlier) for each in block),
            "spread": self._has_other_spread(at, n, n_earlier),
            "gaps": self._has_other_gaps(gaps, before),
        }
        is_faint = shift_noise > max(_LOUDEST_SHIFT, abs(shifts[block.index(at)]) / _CLEARLY)
        is_lost = is_faint or (not spread_noise <= spread / _CLEARLY and bool(seen.variance_noise[at]))
        return ColumnDrift(
            shift=None if is_faint else _known(shifts[block.index(at)]),
            spread=None if is_lost else _known(spread),
            missing_share=_known(gaps),
            earlier_missing_share=before,
            level=column.levels[column.feature_names.index(plan.layout.names[at])] if column.levels else None,
            shift_noise=None if is_faint else _known(shift_noise) or None,
            spread_noise=None if is_lost else _known(spread_noise) or None,
            missing_noise=_known(seen.count_noise / max(seen.n_rows, 1)) or None,
            changes=[change for change, is_clear in found.items() if is_clear],
        )

    def _has_shifted(self, at: int, n: float, n_earlier: float) -> bool:
        """With the larger of the two spreads, one far value is never a clear change, in either sample."""
        plan, seen = self.plan, self._seen
        std = float(np.fmax(plan.std[at], np.sqrt(np.fmax(seen.variance[at], 0.0) + 2 * seen.variance_noise[at])))
        large = _LARGE_SHIFT * plan.std[at] + _ROUNDING * abs(plan.mean[at])
        noises = seen.mean_noise[at], self._noise_rows * plan.std[at] / n_earlier
        clear = self._bias * std + _by_chance(std, n, n_earlier, *noises)
        # Rows that all hold one value are not the model's, however noisy that is: few of those held a value so far off.
        if n >= _FEWEST_FOR_CONSTANT and seen.variance[at] + seen.variance_noise[at] <= (_NO_SPREAD * std) ** 2:
            clear = min(clear, 2 * _by_chance(std, n, n_earlier))
        return bool(abs(seen.mean[at] - plan.mean[at]) > max(large, clear))

    def _has_other_gaps(self, now: float, before: float) -> bool:
        std, n_rows = math.sqrt(max(now * (1 - now), before * (1 - before))), max(self._seen.n_rows, 1)
        noises = self._seen.count_noise / n_rows, self._noise_rows / self._n_earlier
        if now >= _ALL_GAPS and before <= _MOSTLY_FILLED:  # the model's job could not have used so empty a column
            noises = noises[0], 0.0
        return abs(now - before) > max(_LARGE_GAPS, _by_chance(std, n_rows, self._n_earlier, *noises))

    def _has_other_spread(self, at: int, n: float, n_earlier: float) -> bool:
        """Far values raise a standard deviation by chance, so the quartiles must bear it out."""
        plan, seen = self.plan, self._seen
        if not min(n, n_earlier) >= _FEWEST_FOR_SPREAD or plan.is_two_valued[at]:
            return False
        doubt = _CLEARLY * seen.variance_noise[at]
        least, most = np.sqrt(np.maximum(seen.variance[at] + np.array([-doubt, doubt]), 0.0))
        middle, earlier_middle = ((high - low) / _NORMAL_RANGE for low, high in (seen.quartiles, self._quartiles))
        ratio = max(
            _LARGE_RATIO, 1 + _BY_CHANCE_IN_A_SPREAD * _by_chance(1.0, n, n_earlier, self._noise_rows / n_earlier)
        )
        is_wider = _is_wider(least, middle[at], plan.std[at], earlier_middle[at], ratio)
        return is_wider or _is_wider(plan.std[at], earlier_middle[at], most, middle[at], ratio)


def _is_wider(std: float, middle: float, other_std: float, other_middle: float, ratio: float) -> bool:
    """By its standard deviation, and by its spread between the quartiles."""
    is_middle_wider = middle > ratio * other_std or (middle > ratio * other_middle and middle > other_std)
    return bool(std > ratio * other_std and is_middle_wider)


def hidden_shift(model: Model) -> float:
    """Under dp, the shift that the model's own noise can hide in an ordinary column."""
    if not model.size_noise:
        return 0.0
    return _CUT_TAILS + _CLEARLY * _ROWS_PER_SIZE_NOISE * model.size_noise / max(model.n_rows, 1)


def shares_drift(model: Model, sizes: Floats, noise: float = 0.0) -> tuple[list[float] | None, float | None, bool]:
    """The model's own shares, the population stability index between those and these, and whether they differ."""
    if not (model.sizes and sum(model.sizes)):
        return None, None, False
    n, n_earlier = float(ordered_sum(sizes)), sum(model.sizes)
    earlier = [size / n_earlier for size in model.sizes]
    if n <= 0:
        return earlier, None, False
    now, before = np.maximum(sizes, _HALF_ROW) / n, np.maximum(model.sizes, _HALF_ROW) / n_earlier
    index = float(ordered_sum((now - before) * portable.log(now / before)))
    spreads = np.sqrt(np.maximum(now * (1 - now), before * (1 - before)))
    noises = noise / n, model.size_noise / n_earlier
    is_clear = any(
        abs(change) > _by_chance(std, n, n_earlier, *noises) for change, std in zip(now - before, spreads, strict=True)
    )
    return earlier, index, index > _LARGE_INDEX and is_clear


def usual_squares(model: Model) -> Floats | None:
    """(k,): the mean squared distance of the model's own rows from each centre, as far as the model tells."""
    if model.radii is not None:
        return np.square(model.radii)
    return None if model.inertia is None else np.full(len(model.centers), max(model.inertia, 0) / max(model.n_rows, 1))


def relative_distance(model: Model, sizes: Floats, squares: float) -> float | None:
    """Of rows from their centres, where 1 is that of the model's own rows in the same clusters."""
    usual = usual_squares(model)
    expected = 0.0 if usual is None else float(ordered_sum(sizes * usual))
    return math.sqrt(max(squares, 0.0) / expected) if expected > 0 else None


def _by_chance(std: float, n: float, n_earlier: float, *noises: float) -> float:
    """The most by which two samples' means may differ."""
    if not n >= 2:
        return math.inf
    sampling = std * (1 + _FEW_ROWS / (min(n, max(n_earlier, 2)) - 1))
    return _CLEARLY * math.sqrt(sampling * sampling * (1 / n + 1 / n_earlier) + math.fsum(x * x for x in noises))


def _known(value: float | Floats) -> float | None:
    return float(value) + 0.0 if np.isfinite(value) else None
