"""From rows on shares to results on shares that are fit to be opened. Nothing is opened here.

It needs only an engine and the shares, so the rows may come from any number of sites, or from none that is present.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.methods.sealed.lloyd import Grouping, has_settled, lloyd, lloyd_with_rescue
from skmeans_node.methods.sealed.noise import FEWEST_ROWS, Noise
from skmeans_node.methods.sealed.rows import LoadedRows, SharedRows
from skmeans_node.methods.sealed.start import Care, coarser_bits, find_start
from skmeans_node.mpc.arithmetic import is_negative, rearranged, sorting
from skmeans_node.mpc.engine import Engine
from skmeans_node.mpc.shares import Bits, KeyStream, Shares
from skmeans_node.mpc.streams import together
from skmeans_node.spec.job import JobSpec


@dataclass(frozen=True)
class SealedClusters:
    entries: Shares  # (k, d + g + 2): a centre, which of its columns are unknown, its size, and 1; or else zeros
    converged: Shares  # (1,)
    score: Shares  # (2,): the inertia in squared steps, and how many clusters can be published

    @classmethod
    def blank(cls, k: int, d: int, g: int) -> "SealedClusters":
        """A site with no role needs only the shapes."""
        return cls(*(np.zeros(shape, np.uint64) for shape in ((k, d + g + 2), 1, 2)))


@dataclass(frozen=True)
class Clustering:
    spec: JobSpec
    rows: LoadedRows
    variance: float  # public: a feature's mean Σx² / n, in squared steps
    most: float  # public: a bound on the inertia about any centres that the job can reach, in squared steps
    noise: Noise | None
    report: Callable[[str, int], None]

    async def secret_starts(self, sample: SharedRows, dice: np.random.Generator) -> list[Shares]:
        """The starting centres for each k, from a sample that is on a grid coarser by `coarser_bits`."""
        spec, engine = self.spec, self.rows.engine
        loaded = await LoadedRows.of(engine, sample, spec.n_starts * sum(spec.ks))
        coarser = coarser_bits(loaded.n_rows)

        def care(k: int) -> Care | None:
            if self.noise is None:
                return None
            fewest, typical = self.noise.fewest(k), self.most / (4 * self.rows.n_rows) / 4**coarser
            if loaded.n_rows < self.rows.n_rows:
                fewest = engine.constant([math.ceil(FEWEST_ROWS * loaded.n_rows / self.rows.n_rows)] * k)
            return Care(fewest, typical)

        report = partial(self.report, "init")
        starts = await together(
            *(find_start(sample, loaded, (k, spec.n_starts), copy.deepcopy(dice), report, care(k)) for k in spec.ks)
        )
        return [centers << np.uint64(coarser) for centers in starts]

    async def finish(self, start: Shares) -> SealedClusters:
        """Iterate from centres (k, 1, d). Those of --init keep their places, so none is moved to rescue a cluster."""
        spec, rows, noise, report = self.spec, self.rows, self.noise, partial(self.report, "lloyd")
        if noise is None or spec.init is not None:
            last, centers = await lloyd(rows, start, spec.max_iter, report)
        else:
            fewest, dice = noise.fewest(len(start)), np.random.default_rng([spec.seed, len(start)])
            last, centers = await lloyd_with_rescue(rows, start, spec.max_iter, report, fewest, dice)
        return await self._released(last, centers)

    async def _released(self, last: Grouping, centers: Shares) -> SealedClusters:
        rows, engine, noise, k = self.rows, self.rows.engine, self.noise, len(centers)

        async def converged() -> Shares:
            most = self.spec.tol * self.variance
            return await engine.numbers(await has_settled(rows, last.centers, centers, most))

        async def errors() -> Shares:
            by_feature: Shares = rows.squares - (await last.explained(rows, centers)).sum(axis=(0, 1))
            return by_feature

        async def noised_errors(noise: Noise) -> list[Shares]:
            true = await errors()
            return await together(noise.rms(true), noise.on_inertia(true.sum(keepdims=True), k, rows.n_rows, self.most))

        final, sizes, fewest = centers[:, 0], last.sizes, engine.constant([1])
        if noise is None:
            settled, by_feature = await together(converged(), errors())
            inertia = by_feature.sum(keepdims=True)
        else:
            settled, (rms, inertia), reach, ranks = await together(
                converged(),
                noised_errors(noise),
                noise.reach(rows, last.centers, self.most),
                _neutral_order(engine, final),
            )
            on_sums, on_sizes = await noise.of_totals(rms, reach, ranks)
            final = await replace(last, sums=last.sums + on_sums[:, None]).means(rows)
            final, sizes, fewest = final[:, 0], sizes + on_sizes, noise.fewest(k)[:, None]
        entries = await self._entries(final, sizes, last.counts[:, 0], fewest)
        return SealedClusters(entries, settled, np.concatenate([inertia, entries[:, -1].sum(keepdims=True)]))

    async def _entries(self, centers: Shares, sizes: Shares, counts: Shares, fewest: Shares) -> Shares:
        spec, rows, engine = self.spec, self.rows, self.rows.engine
        # The last flag is the cluster's own. Enough values in a column imply enough rows.
        enough = engine.negated(await is_negative(engine, counts - fewest, max(6, rows.n_rows.bit_length())))
        is_known, is_large = enough[:, rows.counted_by], enough[:, -1:]
        if self.noise is None and spec.init is not None:  # an empty cluster is published, with the centre that it kept
            is_large = engine.negated(0 * is_large)
            is_known = is_known ^ is_large ^ enough[:, -1:]
        unknown, one = enough[:, :-1] ^ enough[:, -1:], engine.constant(np.ones(counts.shape))
        values = np.concatenate([centers, one[:, :-1], sizes if spec.opens_sizes else 0 * sizes, one[:, -1:]], axis=1)
        entries = await engine.keep(np.concatenate([is_known, unknown, is_large, is_large], axis=1), values)
        if spec.init is not None:
            return entries
        # The start's own order would hint at the rows that seeded it.
        return await rearranged(engine, await _neutral_order(engine, entries[:, : centers.shape[1]]), entries)


async def _neutral_order(engine: Engine, centers: Shares) -> Bits:
    """The permutation matrix (place, cluster) that sorts the centres along a fixed, arbitrary direction."""
    return await sorting(engine, centers @ (KeyStream(bytes(32)).draw(centers.shape[1:]) >> 50))


async def label_shares(rows: LoadedRows, centers: Ints) -> Shares:
    """(n,): each row's nearest of the public centres (k, d), counted from 1. A row that takes no part has 0."""
    engine, numbers = rows.engine, np.arange(1, len(centers) + 1, dtype=np.uint64)
    marks = [await rows.nearest(chunk, engine.constant(centers[:, None])) for chunk in rows.chunks]
    labels = np.concatenate([numbers @ await engine.numbers(each[:, 0]) for each in marks])
    return await engine.keep(rows.takes_part, labels)
