"""A sealed job at one site, from the agreed terms to its labels.

It opens the columns' pooled statistics, by the ring's own rounds, and then only the result. Nothing on shares is
stored, so an interrupted job clusters again with fresh ones. Noise and shuffles are keyed by the question, so that
neither a restart nor a repeat shows a second answer to it.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from skmeans_node.analyses.context import Fit
from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.partition import Partition
from skmeans_node.compute.scan import GivenLabels, Scanner
from skmeans_node.features.columns import Layout
from skmeans_node.methods.driver import Fitting, Outcome, check_k
from skmeans_node.methods.sealed.cells import OwnCells, PaddedTable
from skmeans_node.methods.sealed.clustering import Clustering, SealedClusters, label_shares
from skmeans_node.methods.sealed.contributed import with_contributions
from skmeans_node.methods.sealed.grid import FixedPoint
from skmeans_node.methods.sealed.joint import Joint
from skmeans_node.methods.sealed.matching import UNMATCHED
from skmeans_node.methods.sealed.noise import Noise
from skmeans_node.methods.sealed.opening import SealedHost, accept_traffic, agree_terms, place_rows
from skmeans_node.methods.sealed.publish import Effort, Opened, Publisher, counted
from skmeans_node.methods.sealed.rows import LoadedRows
from skmeans_node.methods.sealed.start import sample_size
from skmeans_node.mpc.shares import Shares
from skmeans_node.mpc.sharing import Sharing, start_engine
from skmeans_node.mpc.streams import Streams, together
from skmeans_node.planning.plan import plan_features, usable_columns
from skmeans_node.privacy.blurred import level_at
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.rounds.scale import PooledScale
from skmeans_node.spec.model import Model, Seconds
from skmeans_node.spec.wire import digest

_AFTER_THE_MOMENTS = -2  # a place in the journal that no round has
_Started = tuple[Clustering, list[Shares]]


class SealedFitting(Fitting):
    host: SealedHost
    fits_in_rounds = False

    def __init__(self, party: Party, host: SealedHost) -> None:
        super().__init__(party, host)
        self.rounds = Rounds(party, host, level_at(party.spec.privacy, host, party.n_sites))
        self._streams = Streams(party, self._step)
        self._phases: list[tuple[str, int]] = []
        self._began = host.now_seconds()
        self._rows: LoadedRows | None = None  # at a site with a role

    async def _step(self, work: Callable[[], Any]) -> Any:
        """Programs on shares run off the event loop, so their progress is passed on between their steps."""
        done = await self.host.compute(work)
        if self._phases:
            self.host.report(*self._phases[-1])
            self._phases.clear()
        return done

    def _report(self, phase: str, round_index: int) -> None:
        self._phases.append((phase, round_index))

    def _own_key(self, purpose: str) -> bytes:
        return digest("sealed", purpose, self.host.noise_secret, self.rounds.transcript_digest)

    async def agree(self) -> None:
        party, host, streams = self.party, self.host, self._streams
        self._terms = terms = await agree_terms(party, host)
        self.rounds.transcript_digest, roles = terms.question, terms.roles
        n_rows, blocks, self._places = await place_rows(party, host, terms, streams, self._own_key("shuffles"))
        cells = None
        if (table := host.table) is not None:
            own = blocks[roles.position]
            n_own = own.rows.stop - own.rows.start
            cells = await host.compute(partial(OwnCells, table, terms.layout, own.offer, self._places, n_own))
        engine = await streams.run(partial(start_engine, roles, streams, party.key_with, party.random_bytes(32)))
        self._joint = Joint(roles, engine, Sharing(roles, streams, party.key_with), n_rows, blocks, cells)
        if terms.collection is not None:
            self._joint = await with_contributions(party, host, streams, self._joint, terms.collection, terms.layout)
        if self.spec.split != "rows":
            await streams.run(partial(self._joint.require_single_claims, terms.layout.summarised, party.cohort.names))

    async def plan(self) -> PooledScale:
        rounds, joint = self.rounds, self._joint
        self._table = joint.cells.table if joint.cells else PaddedTable.blank(self._terms.layout)
        rounds.columns = self._table.columns
        others = joint.other_rows(self._terms.layout)
        layout, rows = await usable_columns(rounds, self._terms.layout, self.open_rows, others)
        frame = await plan_features(rounds, layout, rows, self.open_rows, others)
        # Other totals mean other data, whatever the sites stated: that takes new noise, and is charged.
        rounds.transcript_digest = digest(rounds.transcript_digest, joint.n_rows)
        self.host.journal.admit(_AFTER_THE_MOMENTS, rounds.transcript_digest)
        self._grid = FixedPoint.of(replace(frame, n_rows=float(joint.n_rows)), self._terms.init)

        self.host.report("sharing", 0)
        self._gaps, self._flags = await self._streams.run(partial(joint.gaps, rounds.rows))
        accept_traffic(self.spec, self.host, joint, frame.layout, self._gaps.n_flagged)
        self._publisher = Publisher.of(self.party, self._terms, self._grid, self._gaps, joint.contributors)
        check_k(self.spec, self._gaps.n_rows, rounds.level.fewest_rows)
        return self._publisher.frame

    def open_rows(self, layout: Layout) -> Partition:
        return self._table.partition(layout)

    async def recounted(self, rows: OwnRows, frame: PooledScale) -> PooledScale:
        if self.spec.split == "rows":
            return frame
        return counted(frame, self._joint.n_rows, await self._streams.run(partial(self._joint.has_gaps, rows)))

    async def fit(self) -> list[Fit]:
        roles, host = self._terms.roles, self.host
        started = await self._streams.run(self._start)
        started_at = host.now_seconds()
        fit = self._publisher.fit(await self._streams.run(partial(self._finish, started)))
        self._centers = fit.centers
        self.host.audit("opened", **self._publisher.audited(fit))

        seconds = Seconds(load=host.load_seconds, init=started_at - self._began, lloyd=host.now_seconds() - started_at)
        effort = Effort(seconds=seconds, n_rounds=self.rounds.count + self._streams.n_exchanges)
        if roles.is_first:
            self.party.broadcast(effort)
        else:
            effort = await self.party.receive(roles.holders[0], Effort)
        self.seconds, self.n_other_rounds = effort.seconds, effort.n_rounds - self.rounds.count
        host.report("labels", 0)
        self._matched_labels = await self._label_matched_rows(fit.k)
        return [fit]

    async def _start(self) -> _Started | None:
        """Shares the rows, and finds the starting centres of each k. A site with no role only gives its cells."""
        spec, joint, grid = self.spec, self._joint, self._grid
        given = None if self._terms.init is None else grid.centers_to_steps(self._terms.init)
        share = partial(joint.shared_rows, self.rounds.rows, grid, self._gaps, self._flags)
        table, sample, dice = await share(), None, np.random.default_rng(spec.seed)
        if given is None:
            sample = await share(dice.choice(joint.n_rows, sample_size(joint.n_rows, spec.k_max), replace=False))
        noise = await self._noise() if spec.privacy == "blurred" else None
        del share, self._flags
        if not joint.roles.has_role:
            self._report("sealed", 0)
            return None

        self._rows = await LoadedRows.of(joint.engine, table, sum(spec.ks))
        del table  # only the loaded rows stay in memory
        clustering = Clustering(spec, self._rows, grid.variance, grid.most_inertia(given), noise, self._report)
        if sample is not None:
            return clustering, await clustering.secret_starts(sample, dice)
        assert given is not None
        return clustering, [joint.engine.constant(given[:, None])]

    async def _finish(self, started: _Started | None) -> Opened:
        if started is None:
            by_k = [SealedClusters.blank(k, len(self._grid.sizes), self._gaps.n_flagged) for k in self.spec.ks]
        else:
            clustering, starts = started
            by_k = await together(*map(clustering.finish, starts))
        return await self._publisher.open(self._joint.sharing, by_k)

    async def _noise(self) -> Noise:
        grid, frame, secret = self._grid, self._publisher.frame, self.host.noise_secret
        versions = [digest(*map(float.hex, pair)) for pair in zip(frame.grid.mean, frame.variance, strict=True)]
        # The moments of a transformed column would not do: each slightly different clip would draw the noise again.
        if frame.layout.has_transforms and (plain := await self._joint.versions(self.rounds.rows, secret)) is not None:
            for column, block in zip(frame.layout.inputs, frame.layout.blocks, strict=True):
                for feature in block if column.transform else ():
                    versions[feature] = plain[feature].tobytes()
        lasting = [digest("sealed", "lasting", secret, *pair) for pair in zip(frame.layout.keys, versions, strict=True)]
        half_gaps = await self._joint.half_gaps(self.rounds.rows, grid)
        return Noise(self._joint.engine, self._own_key("noise"), lasting, grid.std, frame.counts, half_gaps)

    async def labeller(self) -> Scanner:
        """With its rows' labels, a site answers an analysis as it would on the ring."""
        return GivenLabels(self._table.values, await self.host.compute(self._labels_of_table))

    async def label(self, models: list[Model]) -> Outcome:
        has_whole_rows = self.spec.split == "rows" and self._joint.cells is not None
        labels = self._label_whole_rows if has_whole_rows else None
        return Outcome(models, self.rounds.transcript_digest, labels, joint_labels=self._matched_labels)

    def _label_whole_rows(self) -> Iterator[tuple[Labels, Floats]]:
        return self.rounds.rows.partition.label(self._centers)

    def _labels_of_table(self) -> Labels:
        if self._matched_labels is not None:
            return np.asarray(self._matched_labels[self._places != UNMATCHED])
        return np.concatenate([labels for labels, _ in self._label_whole_rows()])

    async def _label_matched_rows(self, k: int) -> Labels | None:
        if self.spec.split == "rows" or self._terms.labels_refused_by:
            return None
        # Copies fill the places of withheld clusters. They lose every tie, and keep the traffic the same.
        padded = np.resize(self._grid.nearest_steps(self._centers), (k, self._centers.shape[1]))
        if (numbers := await self._streams.run(partial(self._joint_labels, padded))) is None:
            return None
        return np.where(self._places == UNMATCHED, UNMATCHED, numbers[self._places] - 1).astype(np.int32)

    async def _joint_labels(self, centers: Ints) -> Ints | None:
        """Clusters count from 1 here, and a row with no cell has 0."""
        numbers = np.zeros(self._joint.n_rows, np.uint64)
        if self._rows is not None:
            numbers = await label_shares(self._rows, centers)
        return await self._joint.own_entries(numbers)
