"""What is done to the last sums before anything is opened: noise, withholding, and an order that says nothing.

Each holder adds 2wz to every sum and z to every count, with its own standard normals z, so the noise stands
even against the other holder. As in the ring, w is a feature's RMS distance from the centres, and at least
half the smallest gap between its values at any site. It is worked out on shares, and never opened.

That draw is fresh for every question, so jobs that reach the same clusters could average it away. A second,
lasting draw goes by a cluster's rank among the centres, and changes only when a column's data do.
"""

from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.crypto.randomness import normals
from skmeans_node.methods.sealed.lloyd import Clusters, explained
from skmeans_node.mpc.arithmetic import chosen, divide, first_least, is_negative, shift_right
from skmeans_node.mpc.engine import Engine, Masked, contraction
from skmeans_node.mpc.shares import KeyStream, Shares, as_words
from skmeans_node.privacy import blur

SMALLEST_CLUSTER = blur.smallest_cluster(2)  # two holders add noise
LASTING_NOISE = 1.4  # times w
_NOISE_BITS = 24  # of the fraction of z
_RUNGS = 2.0 ** (np.arange(-40, 1) / 4)  # w is rounded up to one of these, in standard deviations


@dataclass(frozen=True)
class Noise:
    key: bytes  # this holder's own; the same whenever the question and all sites' data are
    lasting_keys: list[bytes]  # for each feature; the same whenever its data are
    std: Floats  # (d,) in steps of the grid
    half_gaps: Shares  # (sites, d) in steps


async def blurred(engine: Engine, chunks: list[Masked], clusters: Clusters, noise: Noise, value_bits: int) -> Shares:
    """(k, d + 2): each centre, its size and a 1; or zeros for a cluster that is withheld."""
    sums, counts = clusters.sums[:, 0], clusters.counts[:, 0]
    k, d = sums.shape
    # Taken as shares, the two holders' draws add up.
    fresh = _normals(noise.key, k * (d + 1)).reshape(k, d + 1)
    lasting = LASTING_NOISE * np.column_stack([_normals(key, k) for key in noise.lasting_keys])
    z = _fixed(blur.ROWS_OF_NOISE * fresh[:, :d])
    z += await engine.multiply((await _sorting(engine, clusters.centers[:, 0])).T, _fixed(lasting), np.matmul)

    w = await _deviations(engine, chunks, clusters, noise)
    noised_counts = (counts << _NOISE_BITS) + _fixed(fresh[:, d:])
    fine = np.concatenate([await engine.multiply(w, z), noised_counts], axis=1)
    rounded = await shift_right(engine, fine + engine.constant([2 ** (_NOISE_BITS - 1)]), _NOISE_BITS)
    # One more bit, since noise can carry a centre past the edge of the grid.
    centers = await divide(engine, sums + rounded[:, :d], counts, value_bits + 1, otherwise=np.zeros_like(sums))

    margins = [
        noised_counts - engine.constant([round(SMALLEST_CLUSTER * 2**_NOISE_BITS)]),
        counts - engine.constant([1]),
    ]
    large, filled = engine.negated(await is_negative(engine, np.stack(margins)))
    return await engine.keep(await engine.both(large, filled), _entries(engine, centers, rounded[:, d:]))


def _normals(key: bytes, count: int) -> Floats:
    """The first ones do not depend on how many are drawn."""
    pairs = KeyStream(key).draw((count,)).view("<u4").reshape(count, 2)
    return normals(memoryview(pairs.T.tobytes()))[:count]


def _fixed(values: Floats) -> Shares:
    return as_words(np.rint(values * 2**_NOISE_BITS))


async def exact(engine: Engine, clusters: Clusters, *, with_empty: bool) -> Shares:
    """As `blurred`. An empty cluster of the secret start is withheld, since its centre may be a row."""
    counts = clusters.counts[:, 0]
    entries = _entries(engine, clusters.centers[:, 0], counts)
    return entries if with_empty else await engine.keep(await is_negative(engine, -counts), entries)


def _entries(engine: Engine, centers: Shares, sizes: Shares) -> Shares:
    return np.concatenate([centers, sizes, engine.constant(np.ones(sizes.shape))], axis=1)


async def _deviations(engine: Engine, chunks: list[Masked], clusters: Clusters, noise: Noise) -> Shares:
    """(d,): w, in steps."""
    errors = -(await explained(engine, clusters))[0]
    for rows in chunks:
        errors += await engine.product(contraction("dn,dn->d"), rows, rows)
    n_rows = sum(rows.share.shape[1] for rows in chunks)
    rungs = np.ceil(_RUNGS[:, None] * noise.std).astype(np.int64)
    is_above = await engine.numbers(await is_negative(engine, engine.constant(n_rows * rungs[:-1] ** 2) - errors))
    rms = engine.constant(rungs[0]) + (is_above * as_words(np.diff(rungs, axis=0))).sum(axis=0)
    candidates = np.concatenate([rms[None], noise.half_gaps])
    return await chosen(engine, await first_least(engine, -candidates), candidates)


async def in_neutral_order(engine: Engine, entries: Shares) -> Shares:
    """Sorted by a public function of the centres. The start's own order would hint at the rows that seeded it."""
    return await engine.multiply(await _sorting(engine, entries[:, :-2]), entries, np.matmul)


async def _sorting(engine: Engine, centers: Shares) -> Shares:
    """The permutation matrix (place, cluster) that sorts the centres along a fixed, arbitrary direction."""
    k, d = centers.shape
    direction = KeyStream(bytes(32)).draw((d,)) >> 50
    keys = (centers @ direction) * np.uint64(k) + engine.constant(np.arange(k))  # no two are equal
    ranks = (await engine.numbers(await is_negative(engine, keys[:, None] - keys))).sum(axis=0)
    is_within = await is_negative(engine, ranks - engine.constant(np.arange(1, k + 1))[:, None])
    is_within[1:] ^= is_within[:-1].copy()
    return await engine.numbers(is_within)
