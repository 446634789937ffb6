"""The noise of `blurred` on shares. Each holder draws its own, so the noise stands even against the other holder.

A holder adds 2wz to every sum and z to every size, where z is a standard normal. w is worked out on shares, and
never opened. It is the largest of three: the feature's RMS distance from the centres; half the smallest gap between
its values at any site; and a part of the cluster's reach, which is the fourth root of the sum of its rows' distances
to the fourth power. No row lies further from its centre than that, so an outlier brings noise of its own size.

That draw is fresh for every question, so jobs that reach the same clusters could average it away. A second,
lasting draw goes by a cluster's rank among the centres, and changes only when a column's data do.
"""

import math
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.methods.sealed.rows import LoadedRows
from skmeans_node.mpc.arithmetic import chosen, first_least, is_negative, rearranged, shift_right
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.shares import Bits, KeyStream, Shares, as_words
from skmeans_node.mpc.streams import together
from skmeans_node.privacy.blurred import ROWS_OF_NOISE
from skmeans_node.privacy.draws import NORMAL_BYTES, normals
from skmeans_node.spec.wire import digest

FEWEST_ROWS = 5  # of a published cluster, and values of a published coordinate; each holder may add a few
LASTING_NOISE = 1.4  # times w
POOLED_NOISE = math.sqrt(2 * (ROWS_OF_NOISE**2 + LASTING_NOISE**2))  # times w: in a sum, from both holders
OUTLIER_NOISE = 0.3  # of the reach, over all features together
_NOISE_BITS = 24  # of the fraction of z
_FACTOR_BITS = 30
_RUNGS = 2.0 ** (np.arange(-40, 1) / 4)  # w is rounded up to one of these, in standard deviations


def relative_inertia_noise(n_rows: float) -> float:
    """The noise of both holders together, as a share of the inertia."""
    return math.sqrt(2) * ROWS_OF_NOISE / n_rows


@dataclass(frozen=True)
class Noise:
    """Taken as shares, the two holders' draws add up."""

    engine: Engine
    key: bytes  # this holder's own; the same whenever the question and all sites' data are
    lasting_keys: list[bytes]  # for each feature; the same whenever its data are
    std: Floats  # (d,) in steps of the grid
    counts: Floats  # (d,): the values of each feature, as they were published
    half_gaps: Shares  # (sites, d) in steps

    def fewest(self, k: int) -> Shares:
        """(k,): how many rows each cluster needs. A secret threshold keeps a withheld cluster from giving its size."""
        return self.engine.constant([FEWEST_ROWS]) + as_words(np.abs(self._normals("fewest", k, k)))

    async def of_totals(self, rms: Shares, reach: Shares, ranks: Bits) -> tuple[Shares, Shares]:
        """The noise for the sums (k, d) and the sizes (k, 1). `ranks` is the permutation matrix (place, cluster)."""
        engine, (k, d) = self.engine, reach.shape
        fresh = self._normals("totals", k, k * (d + 1)).reshape(k, d + 1)
        by_rank = _fixed(LASTING_NOISE * np.column_stack([_normals(key, k) for key in self.lasting_keys]))
        w, lasting = await together(
            _largest(engine, np.stack([np.broadcast_to(rms, reach.shape), reach])), rearranged(engine, ranks.T, by_rank)
        )
        on_sums = await engine.multiply(w, _fixed(ROWS_OF_NOISE * fresh[:, :d]) + lasting)
        fine = np.concatenate([on_sums, _fixed(fresh[:, d:])], axis=1)
        rounded = await shift_right(engine, fine + engine.constant([2 ** (_NOISE_BITS - 1)]), _NOISE_BITS)
        return rounded[:, :d], rounded[:, d:]

    async def rms(self, errors: Shares) -> Shares:
        """(d,) in steps, from each feature's squared error. It is no less than any site's half gap."""
        rungs = np.ceil(_RUNGS[:, None] * self.std).astype(np.int64)
        rms = await self._rung(errors, np.rint(self.counts).astype(np.int64) * rungs[:-1] ** 2, rungs)
        return await _largest(self.engine, np.concatenate([rms[None], self.half_gaps]))

    async def reach(self, rows: LoadedRows, centers: Shares, most: float) -> Shares:
        """(k, d) in steps. The rows' squared distances from their nearest centres add up to no more than `most`."""
        engine, n_bits = self.engine, max(1, int(most).bit_length() - _FACTOR_BITS)
        powers = np.zeros((len(centers), 1), np.uint64)
        for chunk, lengths in zip(rows.chunks, rows.lengths, strict=True):
            squares = lengths + (await rows.scores(chunk, centers))[:, 0]
            marks = await first_least(engine, squares)
            coarse = await shift_right(engine, await chosen(engine, marks, squares), n_bits)
            powers += (await engine.keep(marks, await engine.multiply(coarse, coarse))).sum(axis=1, keepdims=True)
        shares = self.std / (math.hypot(*self.std.tolist()) or 1.0)
        roots = np.sqrt(np.sqrt(np.ldexp(1.0, np.arange(62) + 2 * n_bits)))
        rungs = np.minimum(np.ceil(OUTLIER_NOISE * roots[:, None, None] * shares), 2**rows.value_bits).astype(np.int64)
        return await self._rung(powers, 2 ** np.arange(61)[:, None, None], rungs * (np.arange(62) > 0)[:, None, None])

    async def _rung(self, values: Shares, limits: Ints, rungs: Ints) -> Shares:
        """The rung that belongs to the first of the limits which a value does not pass."""
        engine = self.engine
        is_above = await engine.numbers(await is_negative(engine, engine.constant(limits) - values))
        rung: Shares = engine.constant(rungs[0]) + (is_above * as_words(np.diff(rungs, axis=0))).sum(axis=0)
        return rung

    async def on_inertia(self, inertia: Shares, k: int, n_rows: int, most: float) -> Shares:
        """Times 1 + 2z/n for each holder. The low bits go, so that the product cannot be factored."""
        engine, n_bits = self.engine, max(1, int(most).bit_length() - _FACTOR_BITS)
        factor = as_words(np.rint(self._normals("inertia", k, 1) * ROWS_OF_NOISE / n_rows * 2**_FACTOR_BITS))
        coarse = await shift_right(engine, inertia, n_bits)
        coarse += await shift_right(engine, await engine.multiply(coarse, factor), _FACTOR_BITS)
        return coarse << np.uint64(n_bits)

    def _normals(self, purpose: str, k: int, count: int) -> Floats:
        return _normals(digest(self.key, purpose, k), count)


def _normals(key: bytes, count: int) -> Floats:
    """The first ones do not depend on how many are drawn."""
    return normals(KeyStream(key).draw((count, NORMAL_BYTES // 8)).tobytes())


def _fixed(values: Floats) -> Shares:
    return as_words(np.rint(values * 2**_NOISE_BITS))


async def _largest(engine: Engine, values: Shares) -> Shares:
    return await chosen(engine, await first_least(engine, -values), values)
