"""The lines along which the rows are searched for a valley. All sites work out the same bits.

Some join neighbouring centres, and take the rows in a tube around them. Others join two halves of the clusters,
and take all rows, which tells more where the clusters are small. A tube is convex and ignores the labels. So a normal
or a uniform cloud has a single peak along every line, wherever k-means has cut it. Shapes: k clusters, d features.
"""

from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Bools, Floats, ordered_sum
from skmeans_node.stats.validity import Clusters

_TUBE = 1.5  # times the clusters' mean squared distance from the line
_THINNEST_TUBE = 1e-3  # of the line's squared length
_HALVING_STEPS = 10
_TELLING_ROWS = 50  # a smaller cluster can show a valley only faintly


@dataclass(frozen=True)
class Line:
    start: Floats  # (d,) in the scaled space
    end: Floats
    squared_radius: float | None
    pull: float  # how far a row has drawn its own end towards itself, as a share of the line


def lines_between(clusters: Clusters, most: int) -> list[Line]:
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
def _line(one: Clusters, other: Clusters, *, is_tube: bool) -> tuple[float, Line]:
    """How much the line promises, and the line."""
    squares, variances = np.square(other.means[0] - one.means[0]), np.vstack([one.variances, other.variances])
    length, spreads = max(float(ordered_sum(squares)), 1e-300), ordered_sum(variances, axis=1)
    along, sizes = ordered_sum(variances * squares, axis=1) / length, np.concatenate([one.sizes, other.sizes])
    radius = max(_TUBE * float((spreads - along).max()), _THINNEST_TUBE * length) if is_tube else None
    line = Line(one.means[0], other.means[0], radius, float(ordered_sum(np.abs(spreads - along) / sizes)) / length)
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
