"""All that a job opens about a collection before it clusters, and how that joins the sites' own moments.

Under noise, each holder adds its own before the totals are opened. A collection never changes, so a draw is keyed by
the collection and the feature alone, and any number of jobs see the same figures.
"""

from collections.abc import Callable, Sequence
from fractions import Fraction

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.contributions.cells import SharedCells, column, squares_of
from skmeans_node.contributions.check import Checked, count_fillers
from skmeans_node.contributions.fences import Extent, Reveal, find_fences
from skmeans_node.contributions.terms import VALUE_BITS, CollectionTerms
from skmeans_node.features.columns import Layout
from skmeans_node.features.plan import Interval
from skmeans_node.mpc.arithmetic import is_negative, shift_right
from skmeans_node.mpc.shares import as_words
from skmeans_node.privacy.blurred import ROWS_OF_NOISE, TABLE_COUNT_NOISE
from skmeans_node.privacy.withholding import FEWEST_VALUES
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.fields import Fill
from skmeans_node.spec.wire import Message
from skmeans_node.tables.names import column_key

FEWEST_FILLERS = 10  # contributors with a value in a column, or it counts as empty

_LOW_BITS = 32  # a sum of squares takes two words
_SQUARES_IN_A_WORD = 2 ** (61 - 2 * VALUE_BITS)
_COUNT_UNIT = 2**16
_ROWS_ACROSS = 3  # an ordinary row lies about a third of the span from the centre


class ContributedFeature(Message):
    key: str
    count: float
    mean: float
    variance: float
    fences: list[float] | None  # None where values are taken as they are


class Contributed(Message):
    n_contributors: int
    n_rows: int
    features: list[ContributedFeature]  # those of the job that enough contributors fill

    def filled(self, layout: Layout) -> list[str]:
        keys = {each.key for each in self.features}
        return [column.name for column in layout.inputs if column_key(column.feature_names[0]) in keys]

    def joined(self, layout: Layout, fill: Fill, of_sites: PooledScale | None) -> PooledScale:
        """The frame of these rows and the sites' together, with no scaling yet. Each keeps its own fences."""
        own, d = {each.key: each for each in self.features}, len(layout.keys)
        moments, ends = np.zeros((3, d)), np.tile([[np.inf], [-np.inf]], (2, 1, d))
        if of_sites is not None:
            moments = np.stack([of_sites.counts, of_sites.grid.mean, of_sites.variance])
            stated = np.array([[each.low, each.high] for each in (of_sites.plan.fences, of_sites.limits)])
            ends = np.where(of_sites.counts > 0, stated, ends)
        for at, key in enumerate(layout.keys):
            if (feature := own.get(key)) is not None:
                moments[:, at] = _pooled(moments[:, at].tolist(), [feature.count, feature.mean, feature.variance])
                low, high = feature.fences or (-np.inf, np.inf)
                ends[:, 0, at], ends[:, 1, at] = np.minimum(ends[:, 0, at], low), np.maximum(ends[:, 1, at], high)
        ends[0][:, layout.is_one_hot] = [[-np.inf], [np.inf]]
        n_rows = self.n_rows + (0 if of_sites is None else of_sites.n_rows)
        return PooledScale.of(layout, np.append(n_rows, moments), "none", fill, Interval(*ends[0]), Interval(*ends[1]))


def _pooled(*groups: Sequence[float]) -> list[float]:
    exact = [tuple(map(Fraction, group)) for group in groups]
    count = sum(n for n, _, _ in exact)
    mean = sum(n * mean for n, mean, _ in exact) / count
    return [float(count), float(mean), float(sum(n * (var + (own - mean) ** 2) for n, own, var in exact) / count)]


async def summarise(
    terms: CollectionTerms, passed: Checked, layout: Layout, draw: Callable[[str], Floats] | None, reveal: Reveal
) -> tuple[Contributed, SharedCells, Extent]:
    """The summary, and the cells and extent of its features. `draw` gives this holder's five normals for a key."""
    engine, n_rows = passed.cells.engine, passed.cells.n_rows
    if passed.n_contributors < terms.min_contributors or n_rows < limits.MIN_ROWS:
        raise JobError(
            f"{passed.n_contributors:,} contributions with {n_rows:,} rows passed the check, and the collection needs "
            f"{terms.min_contributors:,} with at least {limits.MIN_ROWS} rows (rule: min_contributors); it cannot be "
            "opened again, so declare a new one"
        )
    keys = [column_key(name) for column in terms.inputs for name in column.feature_names]
    cells = passed.cells.of_features(np.array([keys.index(key) for key in layout.keys]))

    n_fillers = await count_fillers(engine, cells.present[[block[0] for block in layout.blocks]], passed.sizes)
    margins = n_fillers - engine.constant([min(FEWEST_FILLERS, terms.min_contributors)])
    is_sparse = await reveal(await engine.numbers(await is_negative(engine, margins, n_rows.bit_length())))
    used = np.array(
        sorted(at for block, sparse in zip(layout.blocks, is_sparse, strict=True) if not sparse for at in block), int
    )
    cells, keys = cells.of_features(used), [layout.keys[at] for at in used]
    if not keys:
        raise JobError(
            f"none of the job's columns has values from {FEWEST_FILLERS} contributors; choose other columns",
            option="columns",
        )

    extent, normals = Extent.of_bounds(cells), None
    if draw is not None:
        normals, secret = np.split(np.column_stack(list(map(draw, keys))), [3])
        fewest = engine.constant([FEWEST_VALUES]) + as_words(np.abs(secret))
        cells, extent = await find_fences(cells, ~layout.is_one_hot[used], fewest, reveal)
    found = await _measure(cells, extent, normals, reveal)
    features = [
        ContributedFeature(
            key=key,
            count=count,
            mean=mean,
            variance=variance,
            fences=None if draw is None else [float(ruler.value(end)) for end in ends],
        )
        for key, (count, mean, variance), ruler, ends in zip(
            keys, found, cells.rulers, extent.fences.T.tolist(), strict=True
        )
    ]
    return Contributed(n_contributors=passed.n_contributors, n_rows=n_rows, features=features), cells, extent


async def _measure(cells: SharedCells, extent: Extent, normals: Floats | None, reveal: Reveal) -> list[list[float]]:
    """Each feature's count, mean and variance in the data's units, from exact totals on shares.

    `normals` (3, d) are this holder's own draws, for the counts, the sums and the squares.
    """
    engine, offsets, d = cells.engine, cells.less(extent.center), len(cells.rulers)
    row = extent.span / _ROWS_ACROSS
    sizes = np.stack([np.full(d, TABLE_COUNT_NOISE * _COUNT_UNIT), ROWS_OF_NOISE * row, ROWS_OF_NOISE * row * row])
    on_counts, on_sums, on_squares = (
        list(map(round, z)) for z in (sizes * (0 if normals is None else normals)).tolist()
    )

    groups = np.add.reduceat(await squares_of(engine, offsets), np.arange(0, cells.n_rows, _SQUARES_IN_A_WORD), axis=1)
    upper = await shift_right(engine, groups, _LOW_BITS)
    high, low = (part.sum(axis=1, keepdims=True) for part in (upper, groups - (upper << np.uint64(_LOW_BITS))))
    high += column([noise >> _LOW_BITS for noise in on_squares])
    low += column([noise % 2**_LOW_BITS for noise in on_squares])
    carry = await shift_right(engine, low, _LOW_BITS)  # or the two words would say more than their total
    counts = cells.present.sum(axis=1, keepdims=True) * np.uint64(_COUNT_UNIT) + column(on_counts)
    sums = offsets.sum(axis=1, keepdims=True) + column(on_sums)
    totals = await reveal(np.hstack([counts, sums, high + carry, low - (carry << np.uint64(_LOW_BITS))]))

    figures = []
    for at, (ruler, (count, total, *squares)) in enumerate(zip(cells.rulers, totals.tolist(), strict=True)):
        n = min(max(Fraction(count, _COUNT_UNIT), Fraction(1)), Fraction(cells.n_rows))
        variance = ((squares[0] << _LOW_BITS) + squares[1]) / n - (total / n) ** 2
        if normals is not None:  # what is smaller than the noise cannot be told from it
            variance = max(variance, Fraction(sizes[2, at]) / n)
        lowest, highest = extent.fences[:, at].tolist()
        mean = min(max(int(extent.center[at]) + total / n, lowest), highest)
        figures.append([float(n), float(ruler.value(mean)), float(variance * ruler.unit**2)])
    return figures
