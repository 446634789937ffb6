"""Correlations between features, each over the rows that have both values.

Values count in whole steps, so small that a matrix product of them is exact in whatever order it is added. Under
noise they are first clamped a few standard deviations out, which bounds what one row can add. Features with no gaps
share one mask of present values, and each other feature has its own. Shapes: f features, m masks.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, Self

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.compute.scan import WHOLE_RATE, Chunk, finest_steps, sampling_rates
from skmeans_node.privacy.groups import version_numbers
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, in_parts, packed, unpacked
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.rounds.terms import Keyed, Term
from skmeans_node.spec.wire import Text

CLAMP_DEVIATIONS = 4.0
FEWEST_PAIRS = 10
_LARGEST_ERROR = 0.3  # in a correlation that is published, even with ...
_ERROR_DEVIATIONS = 4.5  # ... so many standard deviations of noise
_CLEARLY = 2.0
_KEPT_OF_SHORT_TAILS = 0.7  # of the variance, after clamping
NOISY_STEPS = 2**10  # in a standard deviation

# The blurred noise at each site, in the unit of each total: rows, standard deviations, or their squares.
PRODUCT_NOISE, _SUM_NOISE, _COUNT_NOISE = 12.0, 4.0, 2.0


@dataclass(frozen=True)
class ProductsReading:
    """Each is (f, f), over the rows that have both values."""

    r: Floats  # NaN where there are too few rows or no spread
    spreads: Floats  # the first feature's squared deviations as they were clamped, in its variance
    counts: Floats

    @np.errstate(all="ignore")
    def widening_beyond_fences(self) -> Floats:
        """A tail that loses much of its variance to clamping goes on beyond the fences, which hide the rest of it."""
        kept = self.spreads.diagonal() / self.counts.diagonal()
        return np.asarray(np.square(np.maximum(_KEPT_OF_SHORT_TAILS / kept, 1.0)))

    @np.errstate(all="ignore")
    def trusted(self, noise: float, is_two_valued: Bools, widening: Floats) -> Floats:
        """NaN too where r could be far from the true one. `noise` is that of a sum of products, in variances.

        Clamping hides how a column's far values go with the other's. It only rescales a two-valued column.
        A column's true variance may be `widening` times the one that it was clamped by.
        """
        # The columns' own variances have less noise, so they stand in wherever clamping has made no clear change.
        is_changed = np.abs(self.spreads - self.counts) > _CLEARLY * noise
        spreads = np.where(is_changed, self.spreads, self.counts)
        r = np.clip(self.r * np.sqrt(self.spreads * self.spreads.T / (spreads * spreads.T)), -1, 1)
        least = spreads - noise * is_changed
        doubt = noise / np.sqrt(least * least.T)
        cut = np.clip(1 - spreads.diagonal() / self.counts.diagonal() / widening, 0, 1) * ~is_two_valued
        weakened = np.abs(r) * (1 - np.sqrt(np.outer(1 - cut, 1 - cut)))
        bias = np.maximum(weakened, np.sqrt(np.outer(cut, cut)) - weakened)
        is_trusted = (least > 0) & (least.T > 0) & (bias + _ERROR_DEVIATIONS * doubt <= _LARGEST_ERROR)
        return np.where(np.eye(len(r), dtype=bool), self.r, np.where(is_trusted, r, np.nan))


class Products(Query[ProductsReading]):
    name: Literal["products"] = "products"
    stage = "profile"
    features: list[int]
    columns: list[Text]  # their names
    masks: list[int]  # each feature's
    origins: bytes
    steps: bytes
    clamp: float | None  # in standard deviations
    rate: int = WHOLE_RATE  # this many rows in WHOLE_RATE are counted

    @classmethod
    def of(cls, frame: PooledScale, features: Sequence[int], clamp: float | None, most_rows: float = math.inf) -> Self:
        chosen = list(features)
        std, has_gaps = frame.plan.std[chosen], frame.counts[chosen] != frame.n_rows
        steps = np.where(std > 0, std / NOISY_STEPS, 1.0) if clamp else finest_steps(std, frame.n_rows)
        masks = np.unique(np.where(has_gaps, frame.plan.layout.column_numbers[chosen], -1), return_inverse=True)[1]
        return cls(
            features=chosen,
            columns=[frame.layout.names[at] for at in chosen],
            masks=masks.tolist(),
            origins=packed(np.rint(frame.plan.mean[chosen] / steps) * steps),
            steps=packed(steps),
            clamp=clamp,
            rate=sampling_rates(np.array([frame.n_rows]), most_rows)[0],
        )

    @property
    def squared_length(self) -> int:
        """Of what one row can add to all the totals."""
        f, m, most = len(self.features), max(self.masks) + 1, math.ceil((self.clamp or 0) * NOISY_STEPS)
        n_products = f * (f - 1) // 2 + f * m
        return n_products * most**4 + f * m * (most * NOISY_STEPS) ** 2 + m * (m + 1) // 2 * NOISY_STEPS**4

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        firsts = np.unique(self.masks, return_index=True)[1]
        most, hidden = (self.clamp or math.inf) * NOISY_STEPS, rows.hidden[self.features]
        work = partial(
            _multiply, unpacked(self.origins).copy(), 1 / unpacked(self.steps), most, firsts, hidden, self.rate
        )
        products, sums, squares, counts = rows.scan(work, self.features)
        pairs, mask_pairs = np.triu_indices(len(products), 1), np.triu_indices(len(counts))
        parts = (products[pairs], NOISY_STEPS * sums.ravel(), squares.ravel(), NOISY_STEPS**2 * counts[mask_pairs])
        totals, sizes = np.concatenate(parts), list(map(len, parts))

        # Equal counts share a draw, and so do a feature's sums under all masks, or they would average it away.
        versions = version_numbers(rows)[self.features]
        own, under = (each.ravel() for each in np.meshgrid(versions, versions[firsts]))
        no_version = np.full(sizes[-1], rows.partition.n_rows)
        first = np.concatenate([versions[pairs[0]], own, own, no_version])
        second = np.concatenate([versions[pairs[1]], under, under, no_version])
        kinds = np.repeat(np.arange(4), sizes)
        lasting = np.where((kinds == 1) | (kinds == 2), 0, second + totals)
        reach = np.repeat([PRODUCT_NOISE, _SUM_NOISE, PRODUCT_NOISE, _COUNT_NOISE], sizes) * NOISY_STEPS**2
        keys = [(first, second, kinds, totals), (first, lasting, kinds, np.full(len(kinds), -1))]
        return [Keyed([], totals[None], reach, self.squared_length, keys=keys)]

    def _split(self, opened: Floats) -> tuple[Floats, Floats, Floats, Floats]:
        """Each (f, f): for features i and j, Σxᵢxⱼ, and over the rows that have j, Σxᵢ, Σxᵢ² and their number."""
        f, m, masks = len(self.features), max(self.masks) + 1, np.array(self.masks)
        upper, sums, squares, mask_pairs = in_parts(opened, f * (f - 1) // 2, (m, f), (m, f), m * (m + 1) // 2)
        products, counts = np.zeros((f, f)), np.zeros((m, m))
        products[np.triu_indices(f, 1)], counts[np.triu_indices(m)] = upper, mask_pairs / NOISY_STEPS**2
        counts += np.triu(counts, 1).T
        sums, squares = sums[masks].T / NOISY_STEPS, squares[masks].T
        return products + products.T + np.diag(squares.diagonal()), sums, squares, counts[np.ix_(masks, masks)]

    @np.errstate(all="ignore")
    def read(self, opened: Floats, known: PublicState) -> ProductsReading:
        products, sums, squares, counts = self._split(opened)
        spreads = squares - sums * sums / counts
        correlations = np.clip((products - sums * sums.T / counts) / np.sqrt(spreads * spreads.T), -1, 1)
        varies = (spreads > 1e-12 * squares) & (spreads > 0)
        r = np.where((counts >= FEWEST_PAIRS) & varies & varies.T, correlations, np.nan)
        return ProductsReading(r, spreads / NOISY_STEPS**2, counts)

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        """Of the values less their origins."""
        products, sums, squares, counts = self._split(opened)
        steps = unpacked(self.steps)[:, None]
        return {
            "columns": self.columns,
            "sampled": self.rate / WHOLE_RATE,
            "origins": unpacked(self.origins).tolist(),
            "products": (products * steps * steps.T).tolist(),
            "pair_counts": counts.tolist(),
            "pair_sums": (sums * steps).tolist(),
            "pair_squares": (squares * steps * steps).tolist(),
        }


def _multiply(
    origins: Floats, per_step: Floats, most: float, firsts: Ints, hidden: Bools, rate: int, chunk: Chunk
) -> list[Ints]:
    from skmeans_node.compute.kernels.summaries import count_steps  # reading a transcript needs no numba

    if rate < WHOLE_RATE:
        rows, _ = chunk.sample(np.zeros(len(chunk.stored), np.int32), np.array([rate]))
        chunk = replace(chunk, stored=chunk.stored[rows])
    cells, columns = chunk.in_place()
    steps = np.empty((len(cells), len(columns)))
    count_steps(cells, columns, origins, np.where(hidden, 0.0, per_step), most, steps)
    masks = (~np.isnan(cells[:, columns[firsts]]) & ~hidden[firsts]).astype(np.float64)
    products = steps.T @ steps
    squares = products.diagonal()[None] if len(firsts) == 1 else masks.T @ np.square(steps)
    return [each.astype(np.int64) for each in (products, masks.T @ steps, squares, masks.T @ masks)]
