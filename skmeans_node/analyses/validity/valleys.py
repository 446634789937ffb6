"""The lines along which the rows are searched for a valley, and whether a histogram along one has it.

k-means cuts any cloud into k pieces, and those can have a good silhouette and be stable. Only a valley, which is a
stretch with clearly fewer rows than one as wide on each side of it, shows that the rows fall into groups.

Some lines join neighbouring centres, and take the rows in a tube around them. Others join two halves of the clusters,
and take all rows, which tells more where the clusters are small. A tube is convex and ignores the labels. So a normal
or a uniform cloud has a single peak along every line, wherever k-means has cut it. Only correctly rounded operations
are used, so all sites reach the same verdict. Shapes: k clusters, d features.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from skmeans_node.analyses.validity.query import N_STEPS, Clusters
from skmeans_node.arrays import Bools, Floats, ordered_sum
from skmeans_node.features import portable
from skmeans_node.features.feature import forward
from skmeans_node.features.plan import FeaturePlan
from skmeans_node.spec.transform import Transform

_TUBE = 1.5  # times the clusters' mean squared distance from the line
_THINNEST_TUBE = 1e-3  # of the line's squared length
_HALVING_STEPS = 10
_TELLING_ROWS = 50  # a smaller cluster can show a valley only faintly


@dataclass(frozen=True)
class SearchLine:
    start: Floats  # (d,) in the scaled space
    end: Floats
    squared_radius: float | None
    pull: float  # how far a row has drawn its own end towards itself, as a share of the line


def lines_between(clusters: Clusters, most: int) -> list[SearchLine]:
    """The halvings first, and then the neighbours that stand most clearly apart."""
    clusters = clusters.only(clusters.sizes > 0)
    if len(clusters.sizes) < 2:
        return []
    first = halves(clusters)
    halvings = [(clusters.only(first), clusters.only(~first))]
    for half in halvings[0]:
        if len(half.sizes) > 2:
            halvings.append((half.only(side := halves(half)), half.only(~side)))
    wide = [_line(one.pooled(), other.pooled(), is_tube=False)[1] for one, other in halvings]
    tubes = [_line(clusters.only([one]), clusters.only([other]), is_tube=True) for one, other in _neighbours(clusters)]
    lines = [*wide[: most // 2], *(line for _, line in sorted(tubes, key=lambda tube: -tube[0]))]
    return [line for line in lines if line.pull < 1 and np.square(line.end - line.start).any()][:most]


@np.errstate(all="ignore")
def _line(one: Clusters, other: Clusters, *, is_tube: bool) -> tuple[float, SearchLine]:
    """How much the line promises, and the line."""
    squares, variances = np.square(other.means[0] - one.means[0]), np.vstack([one.variances, other.variances])
    length, spreads = max(float(ordered_sum(squares)), 1e-300), ordered_sum(variances, axis=1)
    along, sizes = ordered_sum(variances * squares, axis=1) / length, np.concatenate([one.sizes, other.sizes])
    radius = max(_TUBE * float((spreads - along).max()), _THINNEST_TUBE * length) if is_tube else None
    line = SearchLine(
        one.means[0], other.means[0], radius, float(ordered_sum(np.abs(spreads - along) / sizes)) / length
    )
    apart = length / (length + float(np.square(ordered_sum(np.sqrt(along)))))
    return apart * min(1.0, float(np.sqrt(np.sqrt(sizes.min() / _TELLING_ROWS)))), line


def _squares_to(points: Floats, point: Floats) -> Floats:
    return ordered_sum(np.square(points - point), axis=1)


def halves(clusters: Clusters) -> Bools:
    """2-means on the centres, from the one that adds most to their spread and the mean of all."""
    means, middle = clusters.means, clusters.pooled().means[0]
    first: Bools = np.arange(len(means)) == (clusters.sizes * _squares_to(means, middle)).argmax()
    for _ in range(_HALVING_STEPS):
        one, other = (_squares_to(means, clusters.only(side).pooled().means[0]) for side in (first, ~first))
        if (nearer := one < other).all() or not nearer.any() or (nearer == first).all():
            break
        first = nearer
    return first


def _neighbours(clusters: Clusters) -> list[tuple[int, int]]:
    """The minimum spanning tree. A line between two arms of a skewed cloud would cross empty space."""
    means, k = clusters.means, len(clusters.means)
    squares, nearest, is_joined = np.full(k, np.inf), np.zeros(k, np.int64), np.zeros(k, bool)
    last, pairs = 0, []
    for _ in range(k - 1):
        is_joined[last], to_last = True, _squares_to(means, means[last])
        nearest, squares = np.where(to_last < squares, last, nearest), np.minimum(to_last, squares)
        last = int(np.where(is_joined, np.inf, squares).argmin())
        pairs.append((int(nearest[last]), last))
    return pairs


_WIDTHS = (1, 2, 3, 4, 6, 8, 10)  # in bins
_SHALLOWEST = 0.85  # a valley must lie clearly below this share of the lower peak
_DEVIATIONS = 3.0  # that it needs on a single line; more lines give chance more tries
_TO_RULE_OUT = 1.3  # times that, which an empty valley must be able to reach
_PULL_DEPTH = 6.0


@dataclass(frozen=True)
class LineCounts:
    counts: Floats
    noise: float  # in each count
    grain: float  # the step between rounded values, as a share of the line; the gaps between them are no valleys
    pull: float  # see `SearchLine`. With many columns for its rows, k-means digs a notch by itself.

    def deviations(self) -> float:
        """By how many standard deviations of sampling and noise its clearest valley stands out."""
        per_line, clearest = len(self.counts) / 2, 0.0
        for width, peaks, valleys in self._stretches(max(self.grain, math.sqrt(self.pull)) * per_line):
            n_steps = math.floor(width / max(self.grain * per_line, 1e-6))  # a stretch takes these in, or one more
            level = _SHALLOWEST * n_steps / (n_steps + 1) / (1 + _PULL_DEPTH * self.pull)
            clearest = max(clearest, self._standardised(width, level * peaks, valleys))
        return clearest

    def most_deviations(self) -> float:
        """Had a stretch been empty."""
        found = (self._standardised(width, _SHALLOWEST * peaks, 0 * peaks) for width, peaks, _ in self._stretches(0))
        return max(found)

    def _stretches(self, narrowest: float) -> Iterator[tuple[int, Floats, Floats]]:
        """For each width: at each place the lower of the peaks on its two sides, and its own count."""
        running = np.cumsum(np.append(0.0, self.counts))
        for width in (width for width in _WIDTHS if narrowest <= width <= len(self.counts) // 3):
            sums = running[width:] - running[:-width]
            before, after = np.maximum.accumulate(sums), np.maximum.accumulate(sums[::-1])[::-1]
            yield width, np.maximum(np.minimum(before[: -2 * width], after[2 * width :]), 0.0), sums[width:-width]

    def _standardised(self, width: int, peaks: Floats, valleys: Floats) -> float:
        variances = peaks + np.maximum(valleys, 0.0) + 2 * width * self.noise * self.noise + 1
        return float(((peaks - valleys) / np.sqrt(variances)).max())


def has_valley(lines: Sequence[LineCounts]) -> bool | None:
    """None where the rows are too few, or the noise too loud, for even an empty valley to show."""
    if not lines:
        return None
    needed = math.sqrt(_DEVIATIONS * _DEVIATIONS + 2 * float(portable.log(np.array(float(len(lines))))))
    if any(line.deviations() > needed for line in lines):
        return True
    return False if any(line.most_deviations() > _TO_RULE_OUT * needed for line in lines) else None


_ROUND_STEPS = np.array([float(f"{digit}e{power}") for power in range(-104, 104) for digit in (1, 5)])
_COARSEST = 1.25  # standard deviations; apart from 1, a wider step is a gap between groups
_COMPASS_POINTS = np.array([8, 16, 36, 72])
_ON_STEP = 0.65  # of the values; chance puts half of them on a step that is twice their own


@dataclass(frozen=True)
class Rounding:
    """To which step each column was rounded. The gaps between ages in whole years are no valleys."""

    plan: FeaturePlan

    @cached_property
    def features(self) -> list[int]:
        """Those that hold numbers; of a cycle, the first."""
        layout = self.plan.layout
        return [block[0] for column, block in zip(layout.inputs, layout.blocks, strict=True) if not column.levels]

    @cached_property
    def steps(self) -> Floats:
        """(features, N_STEPS) in the data's units: an infinite one, 1, and the round steps below the spread."""
        plan, layout = self.plan, self.plan.layout
        low, high = layout.in_data_units(np.stack([plan.mean, plan.mean + plan.std]))
        places = np.searchsorted(_ROUND_STEPS, _COARSEST * (high - low))[:, None] - np.arange(1, N_STEPS - 1)
        steps = _ROUND_STEPS[np.maximum(places, 0)]
        for column, block in zip(layout.inputs, layout.blocks, strict=True):
            if column.period:
                steps[block] = column.period / _COMPASS_POINTS
        return np.column_stack([np.tile([np.inf, 1.0], (len(steps), 1)), steps])[self.features]

    def found(self, multiples: Floats, noise: float) -> Floats:
        """(d,) in the data's units. It is zero where no step shows, and 1 for the mark of a category."""
        is_on = multiples[:, 1:] > _ON_STEP * multiples[:, :1] + 2 * noise
        steps = self.plan.layout.is_one_hot.astype(np.float64)
        steps[self.features] = (self.steps[:, 1:] * is_on).max(axis=1)
        return np.where(self.plan.is_two_valued, self.plan.pairs[1] - self.plan.pairs[0], steps)

    def scaled(self, steps: Floats, points: Floats) -> Floats:
        """(n, d): the steps in the scaled space, at some of its points. A logarithm makes the lower steps wider."""
        plan, layout = self.plan, self.plan.layout
        widths, values = np.tile(steps, (len(points), 1)), layout.in_data_units(plan.unscaled(points))
        for column, (at, *_) in zip(layout.inputs, layout.blocks, strict=True):
            if column.period:
                widths[:, at] = steps[at] * math.tau / column.period
            elif column.transform and steps[at]:
                unclipped = Transform(function=column.transform.function)
                below = np.floor(values[:, at] / steps[at]) * steps[at]
                ends = forward(unclipped, below + steps[at] * np.arange(3)[:, None])
                widths[:, at] = np.nan_to_num(np.fmax(ends[1] - ends[0], ends[2] - ends[1]))
        return widths / plan.scale
