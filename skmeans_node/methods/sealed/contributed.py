"""A closed collection in a sealed job. Its rows follow the sites' own in the joint table.

The sites with a role check and measure them first. From there on the job is the same as any other.
"""

from dataclasses import dataclass, fields
from fractions import Fraction
from functools import partial

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.contributions.cells import SharedCells, squares_of
from skmeans_node.contributions.check import checked
from skmeans_node.contributions.fences import Extent, clamped
from skmeans_node.contributions.summary import Contributed, summarise
from skmeans_node.contributions.terms import FrozenSet
from skmeans_node.features.columns import Layout
from skmeans_node.methods.sealed.grid import MOST_RANGE_BITS, FixedPoint
from skmeans_node.methods.sealed.joint import Gaps, Joint
from skmeans_node.methods.sealed.opening import SealedHost
from skmeans_node.methods.sealed.rows import SharedRows
from skmeans_node.methods.sealed.traffic import Shapes, forecast_text
from skmeans_node.mpc.engine import Holdings
from skmeans_node.mpc.shares import Shares
from skmeans_node.mpc.streams import Streams
from skmeans_node.planning.plan import OtherRows
from skmeans_node.privacy.draws import Draws
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.party import Party
from skmeans_node.spec.model import Contributors
from skmeans_node.spec.wire import digest
from skmeans_node.tables.names import column_key


async def with_contributions(
    party: Party, host: SealedHost, streams: Streams, joint: Joint, frozen: FrozenSet, layout: Layout
) -> "JointWithContributions":
    roles, spec, terms = joint.roles, party.spec, frozen.terms
    if roles.holds and roles.dealer is None:  # the check is costly too, so this cannot wait until the gaps are known
        n_bytes = Shapes.of_collection(frozen.n_rows, len(layout.keys), joint.n_rows).expected_bytes(spec)
        host.accept_traffic(n_bytes, forecast_text(n_bytes))
    host.report("checking", 0)
    held = await host.compute(host.read_contributions) if roles.holds else None

    def draw(key: str) -> Floats:
        return Draws(host.noise_secret).normals(digest("contributed", terms.digest, frozen.receipts, key), 5)

    async def reveal(shares: Shares) -> Ints:
        opened = await joint.sharing.reveal(shares, roles.role_holders)
        assert opened is not None
        return opened

    cells, extent = None, None
    if roles.has_role:
        passed = await streams.run(partial(checked, roles, joint.engine, joint.sharing, frozen, held))
        del held
        host.audit(
            "checked", contributors=passed.n_contributors, left_out=frozen.n_contributors - passed.n_contributors
        )
        noise = draw if spec.privacy == "blurred" else None
        summary, cells, extent = await streams.run(partial(summarise, terms, passed, layout, noise, reveal))
        if roles.is_first:  # all sites sign the model that follows from it, so the others need not vouch for it here
            for site in set(party.others) - set(roles.role_holders):
                party.send(site, summary)
    else:
        summary = await party.receive(roles.holders[0], Contributed)
    of_sites = {each.name: getattr(joint, each.name) for each in fields(joint)}
    of_sites["n_rows"] += summary.n_rows
    return JointWithContributions(**of_sites, frozen=frozen, summary=summary, shared=cells, extent=extent)


@dataclass(frozen=True, kw_only=True)
class JointWithContributions(Joint):
    frozen: FrozenSet
    summary: Contributed
    shared: SharedCells | None  # at a site with a role, for the summary's features
    extent: Extent | None

    @property
    def _first(self) -> int:
        return self.n_rows - self.summary.n_rows

    @property
    def contributors(self) -> Contributors:
        summary, frozen = self.summary, self.frozen
        n_left_out = frozen.n_contributors - summary.n_contributors
        return Contributors(count=summary.n_contributors, rows=summary.n_rows, left_out=n_left_out)

    def other_rows(self, layout: Layout) -> OtherRows:
        terms = self.frozen.terms
        bounds = {
            column_key(column.name): pair for column, pair in zip(terms.inputs, terms.bounds, strict=True) if pair
        }
        return OtherRows(self.summary.filled(layout), not self.blocks, bounds, self.summary.joined)

    def holdings(self, layout: Layout) -> Holdings:
        holdings = super().holdings(layout)
        holdings.lines[:] = holdings.items[:, self._first :] = True
        return holdings

    def _places(self, layout: Layout, features: Ints | None = None) -> tuple[Ints, Ints]:
        """Which of the layout's features, or of `features`, are contributed, and where the summary has those."""
        known = {each.key: at for at, each in enumerate(self.summary.features)}
        keys = layout.keys if features is None else [layout.keys[feature] for feature in features]
        lines = [line for line, key in enumerate(keys) if key in known]
        return np.array(lines, int), np.array([known[keys[line]] for line in lines], int)

    async def _value_counts(self, planned: OwnRows, features: Ints) -> Shares:
        counts, (lines, own) = await super()._value_counts(planned, features), self._places(planned.layout, features)
        if self.shared is not None:
            counts[lines] += self.shared.present.sum(axis=1)[own]
        return counts

    async def _present(self, planned: OwnRows, features: Ints) -> Shares:
        present, (lines, own) = await super()._present(planned, features), self._places(planned.layout, features)
        if self.shared is not None:
            present[lines, self._first :] = self.shared.present[own]
        return present

    async def shared_rows(
        self, planned: OwnRows, grid: FixedPoint, gaps: Gaps, flags: Shares, rows: Ints | None = None
    ) -> SharedRows:
        table = await super().shared_rows(planned, grid, gaps, flags, rows)
        places = np.arange(self._first, self.n_rows) if rows is None else np.flatnonzero(rows >= self._first)
        if self.shared is None or not len(places):
            return table
        lines, own = self._places(planned.layout)
        cells = self.shared.of_rows(slice(None) if rows is None else rows[places] - self._first).of_features(own)
        means, sizes = grid.frame.grid.mean[lines], grid.sizes[lines]
        if self.n_rows > 4**MOST_RANGE_BITS:  # only among so many rows can one lie beyond the grid
            reach = sizes * (2**grid.value_bits - 1)
            cells = await clamped(cells, means - reach, means + reach)
        steps = await cells.steps(means.tolist(), sizes.tolist(), grid.value_bits - table.value_bits)
        squares = await squares_of(self.engine, steps)
        table.values[np.ix_(lines, places)], table.values[-1, places] = steps, squares.sum(axis=0)
        table.squares[lines] += squares.sum(axis=1)
        return table

    async def half_gaps(self, planned: OwnRows, grid: FixedPoint) -> Shares:
        of_sites, (lines, own) = await super().half_gaps(planned, grid), self._places(planned.layout)
        gaps = np.zeros((1, len(grid.sizes)), np.uint64)
        if self.shared is not None and self.extent is not None:
            sample, sizes = self.shared.sample().of_features(own), 2 * grid.sizes[lines]
            most = [
                min(widest, int(Fraction(size) * 2**grid.value_bits / ruler.unit))
                for widest, size, ruler in zip(self.extent.widest[own].tolist(), sizes, sample.rulers, strict=True)
            ]
            origins = [ruler.origin for ruler in sample.rulers]
            gaps[0, lines] = (await (await sample.smallest_gaps(most)).steps(origins, sizes.tolist()))[:, 0]
        return np.concatenate([of_sites, gaps])
