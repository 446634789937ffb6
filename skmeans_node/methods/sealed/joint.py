"""The one n × d table that all sites' cells add up to, on shares, and the labels that are read from it.

Each site has a block of it: its own stretch of rows where tables are concatenated, and otherwise all rows of
its columns. It shares the whole block, zeros included, so nobody sees which cells it holds.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.features.columns import Layout, Offer
from skmeans_node.methods.sealed.cells import OwnCells
from skmeans_node.methods.sealed.grid import FixedPoint
from skmeans_node.methods.sealed.lloyd import mask_centers, memberships
from skmeans_node.methods.sealed.offers import part_of, places_in
from skmeans_node.mpc.arithmetic import is_negative
from skmeans_node.mpc.engine import Engine, Masked, contraction
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import Shape, Shares
from skmeans_node.mpc.sharing import Sharing
from skmeans_node.spec.errors import JobError


@dataclass(frozen=True)
class Block:
    rows: slice
    offer: Offer


@dataclass(frozen=True)
class Joint:
    """Every site calls the same methods. One with no role gets arrays of the right shape, and ignores them."""

    roles: Roles
    engine: Engine
    sharing: Sharing
    n_rows: int
    blocks: Mapping[int, Block]  # by data site
    cells: OwnCells | None

    @property
    def _own(self) -> OwnCells:
        assert self.cells is not None, "only a data site is asked for input"
        return self.cells

    async def require_single_claims(self, layout: Layout, names: list[str]) -> None:
        """Opens one bit for each column that several sites offer: whether any cell of it has two values."""
        claimants = defaultdict(list)
        for site, block in self.blocks.items():
            for column in part_of(layout, block.offer).inputs:
                claimants[column.name].append(site)
        for column, features in zip(layout.inputs, layout.blocks, strict=True):
            if len(sites := claimants[column.name]) < 2:
                continue
            claims, clashes = _zeros((1, self.n_rows)), _zeros((1,))
            for site in sites:
                await self.sharing.add(site, partial(self._holds, layout.keys[features[0]]), claims)
            if self.roles.has_role:
                (masked,) = await self.engine.mask(claims)
                squares = await self.engine.product(contraction("cn,cn->c"), masked, masked)
                clashes = await self.engine.numbers(await is_negative(self.engine, claims.sum(axis=1) - squares))
            if (await self.sharing.publish(clashes)).any():
                raise JobError(
                    f"a cell of the column '{column.name}' is claimed by two sites (it is offered by "
                    f"{', '.join(names[site] for site in sites)}); keep each cell at one site, or rename or leave "
                    "out the column"
                )

    def _holds(self, key: str | None) -> Ints:
        return self._own.holds(key)[None]

    async def table(self, grid: FixedPoint) -> Shares:
        """(d, n) in steps. A cell that nobody holds is zero, which is its column's mean."""
        layout = grid.frame.layout
        table = _zeros((len(layout.keys), self.n_rows))
        for site, block in self.blocks.items():
            features = places_in(layout, part_of(layout, block.offer))
            part = _zeros((len(features), block.rows.stop - block.rows.start))
            await self.sharing.add(site, partial(self._steps, grid, features), part)
            if self.roles.holds:
                for feature, values in zip(features, part, strict=True):
                    table[feature, block.rows] += values
        return table

    def _steps(self, grid: FixedPoint, features: list[int]) -> Ints:
        return self._own.steps(grid, features)

    async def half_gaps(self, grid: FixedPoint) -> Shares:
        gaps = _zeros((len(self.blocks), len(grid.sizes)))
        for site, row in zip(self.blocks, gaps, strict=True):
            await self.sharing.add(site, lambda: self._own.half_gaps(grid), row)
        return gaps

    async def labels(self, chunks: list[Masked], centers: Ints) -> Ints | None:
        """(n,) at each data site: the nearest of the public centres (k, d), and zero for a row that it lacks."""
        engine, labels, own = self.engine, _zeros((1, self.n_rows)), None
        if self.roles.has_role:
            numbers = np.arange(len(centers), dtype=np.uint64)
            masked = await mask_centers(engine, engine.constant(centers[:, None]))
            parts = [np.einsum("k,ksn->sn", numbers, await memberships(engine, rows, *masked)) for rows in chunks]
            labels = np.concatenate(parts, axis=1)
        for site in self.blocks:
            held = _zeros(labels.shape)
            await self.sharing.add(site, partial(self._holds, None), held)
            shown = await engine.multiply(held, labels) if self.roles.has_role else held
            if (opened := await self.sharing.reveal(shown, [site])) is not None:
                own = opened[0]
        return own


def _zeros(shape: Shape) -> Shares:
    return np.zeros(shape, np.uint64)
