"""The one n × d table that all sites' cells add up to, on shares.

Each site has a block of it: its own stretch of rows where tables are concatenated, and otherwise all rows of
its columns. It shares the whole block, zeros included, so nobody sees which cells it holds. No cell has two owners,
so its owner alone can square it or put it on a coarser grid.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints
from skmeans_node.features.agreement import Offer
from skmeans_node.features.columns import Layout
from skmeans_node.methods.sealed.cells import OwnCells, part_of
from skmeans_node.methods.sealed.grid import FixedPoint
from skmeans_node.methods.sealed.rows import SharedRows
from skmeans_node.methods.sealed.start import coarser_bits
from skmeans_node.mpc.arithmetic import is_negative
from skmeans_node.mpc.engine import Engine, Holdings
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import Shape, Shares, low_bits
from skmeans_node.mpc.sharing import Sharing
from skmeans_node.planning.plan import OtherRows
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.spec.errors import JobError
from skmeans_node.spec.model import Contributors, Input
from skmeans_node.spec.wire import digest


@dataclass(frozen=True)
class Block:
    rows: slice
    offer: Offer

    def features(self, layout: Layout) -> list[int]:
        place = {key: at for at, key in enumerate(layout.keys)}
        return [place[key] for key in part_of(layout, self.offer).keys]


@dataclass(frozen=True)
class Gaps:
    """What is public about the missing cells."""

    of_inputs: Bools  # whether each column has any
    counted_by: Ints  # as in SharedRows
    n_flagged: int  # the columns that have a line of flags
    n_rows: int  # that have a cell, and so take part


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

    @property
    def contributors(self) -> Contributors | None:
        return None

    def other_rows(self, layout: Layout) -> OtherRows | None:
        return None

    def holdings(self, layout: Layout) -> Holdings:
        """A holder's share has its own block, and those of all sites that hold no share."""
        lines, items = np.zeros((2, len(layout.keys)), bool), np.zeros((2, self.n_rows), bool)
        for side, other in enumerate(reversed(self.roles.holders)):
            for block in (block for site, block in self.blocks.items() if site != other):
                lines[side, block.features(layout)] = items[side, block.rows] = True
        return Holdings(lines, items)

    async def _opened_signs(self, values: Shares, n_bits: int) -> Bools:
        """At every site: which of the values are negative."""
        if self.roles.has_role:
            values = await self.engine.numbers(await is_negative(self.engine, values, n_bits))
        return (await self.sharing.publish(values)).astype(bool)

    async def require_single_claims(self, layout: Layout, names: list[str]) -> None:
        """Opens one bit for each column that several sites offer: whether any cell of it has two values."""
        claimants = defaultdict(list)
        for site, block in self.blocks.items():
            for column in part_of(layout, block.offer).inputs:
                claimants[column.name].append(site)
        for column in layout.inputs:
            if len(sites := claimants[column.name]) < 2:
                continue
            claims = np.zeros(self.n_rows, np.uint64)
            for site in sites:
                await self.sharing.add(site, partial(self._holds, column), claims)
            if self.roles.has_role:  # only none and one equal their own low bit
                claims = await self.engine.numbers(low_bits(claims)) - claims
            if (await self._opened_signs(claims.sum(keepdims=True), 63)).any():
                raise JobError(
                    f"a cell of the column '{column.name}' is claimed by two sites (it is offered by "
                    f"{', '.join(names[site] for site in sites)}); keep each cell at one site, or rename or leave "
                    "out the column"
                )

    def _holds(self, column: Input | None) -> Ints:
        return self._own.holds(column)

    async def has_gaps(self, planned: OwnRows) -> Bools:
        """It opens that one bit for each column."""
        counts = await self._value_counts(planned, np.array([block[0] for block in planned.layout.blocks]))
        return await self._opened_signs(counts - self.engine.constant([self.n_rows]), self.n_rows.bit_length())

    async def gaps(self, planned: OwnRows) -> tuple[Gaps, Shares]:
        """The gaps and the flags. It opens whether each column has a gap and, if all have, how many rows are blank."""
        firsts, engine = np.array([block[0] for block in planned.layout.blocks]), self.engine
        is_gapped = await self.has_gaps(planned)
        plan = planned.frame.plan
        is_flagged = is_gapped & (plan.fill == "none")
        present = await self._present(planned, firsts[is_gapped if is_gapped.all() else is_flagged])
        takes_part, n_rows = engine.constant(np.ones((1, self.n_rows))), self.n_rows
        if is_gapped.all():
            if self.roles.has_role:
                n_cells = present.sum(axis=0, keepdims=True)
                takes_part = await engine.numbers(await is_negative(engine, -n_cells, len(firsts).bit_length()))
            n_rows = int((await self.sharing.publish(takes_part.sum(axis=1)))[0])
        lines = np.where(is_flagged, np.cumsum(is_flagged) - 1, is_flagged.sum())
        flags = np.concatenate([present[: is_flagged.sum()], takes_part])
        return Gaps(is_gapped, lines[plan.layout.column_numbers], len(flags) - 1, n_rows), flags

    async def _value_counts(self, planned: OwnRows, features: Ints) -> Shares:
        counts = np.zeros(len(features), np.uint64)
        for site in self.blocks:
            await self.sharing.add(site, lambda: np.array(planned.moments.counts)[features], counts)
        return counts

    async def _present(self, planned: OwnRows, features: Ints) -> Shares:
        """(features, n): 1 for a value that counts."""
        lines = np.zeros((len(features), self.n_rows), np.uint64)
        for site, block in self.blocks.items():
            is_held = np.isin(features, block.features(planned.layout))
            part = np.zeros((int(is_held.sum()), block.rows.stop - block.rows.start), np.uint64)
            if len(part):
                await self.sharing.add(site, partial(self._counted, planned, features[is_held]), part)
                lines[is_held, block.rows] += part
        return lines

    def _counted(self, planned: OwnRows, features: Ints) -> Ints:
        return np.stack([self._own.counts(planned, feature) for feature in features.tolist()])

    async def shared_rows(
        self, planned: OwnRows, grid: FixedPoint, gaps: Gaps, flags: Shares, rows: Ints | None = None
    ) -> SharedRows:
        """All the rows, or else the sample `rows`, which is on a coarser grid."""
        coarser = 0 if rows is None else coarser_bits(len(rows))
        d, n_rows = len(grid.sizes), self.n_rows if rows is None else len(rows)
        table, squares = np.zeros((d + 1, n_rows), np.uint64), np.zeros(d, np.uint64)
        for site, block in self.blocks.items():
            features, first = block.features(planned.layout), block.rows.start
            places = block.rows if rows is None else np.flatnonzero((rows >= first) & (rows < block.rows.stop))
            taken = slice(None) if rows is None else rows[places] - first
            part = np.zeros((len(features) + 1, table[0, places].size + 1), np.uint64)
            await self.sharing.add(site, partial(self._part, planned, grid, features, taken, coarser, part.shape), part)
            if self.roles.holds:
                for line, values in zip([*features, d], part, strict=True):
                    table[line, places] += values[:-1]
                squares[features] += part[:-1, -1]
        which = slice(None) if rows is None else rows
        holdings = self.holdings(planned.layout).of_items(which)
        value_bits = grid.value_bits - coarser
        return SharedRows(table, flags[:, which], squares, gaps.counted_by, value_bits, holdings)

    def _part(
        self, planned: OwnRows, grid: FixedPoint, features: list[int], taken: slice | Ints, coarser: int, shape: Shape
    ) -> Ints:
        """The cells, with a last line for each row's sum of squares and a last column for each feature's."""
        part = np.zeros(shape, np.int64)
        for line, feature in zip(part, features, strict=False):
            line[:-1] = self._own.steps(planned, grid, feature)[taken] >> coarser
            part[-1, :-1] += (squared := np.square(line[:-1]))
            line[-1] = squared.sum()
        return part

    async def half_gaps(self, planned: OwnRows, grid: FixedPoint) -> Shares:
        """(sites, d) in steps."""

        def own() -> Ints:
            steps: Floats = np.ceil(planned.half_gaps(planned.fences) / grid.sizes)
            return steps.clip(0, 2**grid.value_bits).astype(np.int64)

        gaps = np.zeros((len(self.blocks), len(grid.sizes)), np.uint64)
        for site, line in zip(self.blocks, gaps, strict=True):
            await self.sharing.add(site, own, line)
        return gaps

    async def versions(self, planned: OwnRows, secret: bytes) -> Ints | None:
        """At the holders, (d,): numbers that change when any site's untransformed values do, and tell nothing else."""

        def own() -> Ints:
            return np.frombuffer(b"".join(digest("version", secret, each)[:8] for each in planned.versions), "<i8")

        total = np.zeros(len(planned.layout.keys), np.uint64)
        for site in self.blocks:
            await self.sharing.add(site, own, total)
        return await self.sharing.reveal(total, self.roles.holders)

    async def own_entries(self, values: Shares) -> Ints | None:
        """At each data site: the values (n,) of the rows that it holds, and zero for the others."""
        own = None
        for site in self.blocks:
            held = np.zeros(self.n_rows, np.uint64)
            await self.sharing.add(site, partial(self._holds, None), held)
            shown = await self.engine.keep(low_bits(held), values) if self.roles.has_role else held
            if (opened := await self.sharing.reveal(shown, [site])) is not None:
                own = opened
        return own
