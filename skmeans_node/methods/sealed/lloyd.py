"""Lloyd's iteration on shares, for several starts side by side.

Distances stay at double scale, so nothing is truncated. A tie goes to the first centre, a mean is rounded
to the nearest step, and an empty cluster keeps its centre. Rows pass in chunks, so memory is bounded.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from skmeans_node.mpc.arithmetic import divide, first_least
from skmeans_node.mpc.engine import Engine, Masked, contraction
from skmeans_node.mpc.shares import Shares

CHUNK_VALUES = 2**20


@dataclass(frozen=True)
class Clusters:
    centers: Shares  # (k, s, d): the means of the rows that are counted here
    sums: Shares  # (k, s, d)
    counts: Shares  # (k, s, 1)


async def mask_rows(engine: Engine, table: Shares, n_centers: int) -> list[Masked]:
    """The table (d, n) in chunks, each opened under a mask once for all iterations."""
    d, n = table.shape
    step = max(1, CHUNK_VALUES // max(n_centers, d))
    return [(await engine.mask(table[:, at : at + step]))[0] for at in range(0, n, step)]


async def mask_centers(engine: Engine, centers: Shares) -> tuple[Masked, Shares]:
    """With their squared lengths (k, s)."""
    (masked,) = await engine.mask(centers)
    return masked, await engine.product(contraction("ksd,ksd->ks"), masked, masked)


async def scores(engine: Engine, rows: Masked, centers: Masked, norms: Shares) -> Shares:
    """(k, s, rows): |x − c|² less |x|², which is the same for every centre."""
    products = await engine.product(contraction("ksd,dn->ksn"), centers, rows)
    products <<= 1
    return np.subtract(norms[..., None], products, out=products)


async def memberships(engine: Engine, rows: Masked, centers: Masked, norms: Shares) -> Shares:
    """(k, s, rows): 1 at a row's nearest centre, and 0 elsewhere."""
    return await engine.numbers(await first_least(engine, await scores(engine, rows, centers, norms)))


async def iterate(engine: Engine, chunks: list[Masked], centers: Shares, value_bits: int) -> Clusters:
    sums, counts = np.zeros_like(centers), np.zeros((*centers.shape[:2], 1), np.uint64)
    masked_centers = await mask_centers(engine, centers)
    for rows in chunks:
        members = await memberships(engine, rows, *masked_centers)
        counts += members.sum(axis=2, keepdims=True)
        (masked_members,) = await engine.mask(members)
        sums += await engine.product(contraction("ksn,dn->ksd"), masked_members, rows)
    means = await divide(engine, sums, counts, value_bits, otherwise=centers)
    return Clusters(means, sums, counts)


async def lloyd(
    engine: Engine, chunks: list[Masked], centers: Shares, value_bits: int, n_iter: int, report: Callable[[int], None]
) -> Clusters:
    """Always `n_iter` iterations: stopping early would show when the centres settled."""
    for iteration in range(1, n_iter + 1):
        report(iteration)
        clusters = await iterate(engine, chunks, centers, value_bits)
        centers = clusters.centers
    return clusters


async def explained(engine: Engine, clusters: Clusters) -> Shares:
    """(s, d): Σx² less the inertia about the centres, which is Σ c(2Σx − Nc) over the clusters."""
    centers, counts = await engine.mask(clusters.centers, clusters.counts)
    (rest,) = await engine.mask(2 * clusters.sums - await engine.product(np.multiply, counts, centers))
    return await engine.product(contraction("ksd,ksd->sd"), centers, rest)
