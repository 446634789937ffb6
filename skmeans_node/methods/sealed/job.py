"""A sealed job at one site, from the agreed terms to its labels.

It opens the columns' pooled statistics, by the ring's own rounds, and then only the result. Nothing on shares is
stored, so an interrupted job clusters again with fresh ones. Noise and shuffles are keyed by the question, so that
neither a restart nor a repeat shows a second answer to it.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.methods.checks import check_k
from skmeans_node.methods.fit import Fit, Fitting, Outcome
from skmeans_node.methods.planning import plan_features
from skmeans_node.methods.ring.pi_sum import pi_sum
from skmeans_node.methods.sealed.cells import OwnCells, no_rows
from skmeans_node.methods.sealed.clustering import Clustering, SealedClusters, label_shares
from skmeans_node.methods.sealed.grid import FixedPoint
from skmeans_node.methods.sealed.host import SealedHost
from skmeans_node.methods.sealed.joint import Joint
from skmeans_node.methods.sealed.matching import UNMATCHED
from skmeans_node.methods.sealed.noise import Noise
from skmeans_node.methods.sealed.opening import accept_traffic, agree_terms, place_rows
from skmeans_node.methods.sealed.publish import Effort, Opened, Publisher
from skmeans_node.methods.sealed.rows import LoadedRows
from skmeans_node.methods.sealed.start import sample_size
from skmeans_node.mpc.shares import Shares
from skmeans_node.mpc.sharing import Sharing
from skmeans_node.mpc.sources import start_engine
from skmeans_node.mpc.streams import Streams, together
from skmeans_node.privacy.levels import release_at
from skmeans_node.rounds.frame import Frame
from skmeans_node.rounds.party import Party
from skmeans_node.rounds.rounds import Rounds
from skmeans_node.spec.model import Model, Seconds
from skmeans_node.spec.wire import digest

_Started = tuple[Clustering, list[Shares]]


class SealedFitting(Fitting):
    host: SealedHost

    def __init__(self, party: Party, host: SealedHost) -> None:
        super().__init__(party, host)
        self._rounds = Rounds(party, host, release_at(party.spec.privacy, host, party.n_sites), pi_sum)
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
        return digest("sealed", purpose, self.host.noise_secret, self._rounds.transcript_digest)

    async def agree(self) -> None:
        party, host, streams = self.party, self.host, self._streams
        self._terms = terms = await agree_terms(party, host)
        self._rounds.transcript_digest, roles = terms.question, terms.roles
        n_rows, blocks, self._places = await place_rows(party, host, terms, streams, self._own_key("shuffles"))
        cells = None
        if (table := host.table) is not None:
            own = blocks[roles.position]
            n_own = own.rows.stop - own.rows.start
            cells = await host.compute(partial(OwnCells, table, terms.layout, own.offer, self._places, n_own))
        engine = await streams.run(partial(start_engine, roles, streams, party.key_with, party.random_bytes(32)))
        self._joint = Joint(roles, engine, Sharing(roles, streams, party.key_with), n_rows, blocks, cells)
        if self.spec.split != "rows":
            await streams.run(partial(self._joint.require_single_claims, terms.layout, party.cohort.names))

    async def plan(self) -> Frame:
        rounds, joint = self._rounds, self._joint
        frame = await plan_features(rounds, self._terms.layout, joint.cells.partition if joint.cells else no_rows)
        # Other totals mean other data, whatever the sites stated: that takes new noise, and is charged.
        rounds.transcript_digest = digest(rounds.transcript_digest, joint.n_rows)
        self.host.journal.admit(rounds.count, rounds.transcript_digest)
        self._grid = FixedPoint.of(replace(frame, n_rows=float(joint.n_rows)), self._terms.init)

        self.host.report("sharing", 0)
        self._gaps, self._flags = await self._streams.run(partial(joint.gaps, rounds.rows))
        accept_traffic(self.spec, self.host, joint, frame.layout, self._gaps.n_flagged)
        self._publisher = Publisher.of(self.party, self._terms, self._grid, self._gaps)
        check_k(self.spec, self._gaps.n_rows, rounds.release.fewest_rows)
        return self._publisher.frame

    async def fit(self) -> list[Fit]:
        roles, host = self._terms.roles, self.host
        started = await self._streams.run(self._start)
        started_at = host.now_seconds()
        fit = self._publisher.fit(await self._streams.run(partial(self._finish, started)))
        self._centers = fit.centers
        self.host.audit("opened", **self._publisher.audited(fit))

        seconds = Seconds(load=host.load_seconds, init=started_at - self._began, lloyd=host.now_seconds() - started_at)
        effort = Effort(seconds=seconds, n_rounds=self._rounds.count + self._streams.n_exchanges)
        if roles.is_first:
            self.party.broadcast(effort)
        else:
            effort = await self.party.receive(roles.holders[0], Effort)
        self.seconds, self.n_rounds = effort.seconds, effort.n_rounds
        return [fit]

    async def _start(self) -> _Started | None:
        """Shares the rows, and finds the starting centres of each k. A site with no role only gives its cells."""
        spec, joint, grid = self.spec, self._joint, self._grid
        given = None if self._terms.init is None else grid.centers_to_steps(self._terms.init)
        share = partial(joint.shared_rows, self._rounds.rows, grid, self._gaps, self._flags)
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
        versions = zip(frame.layout.keys, frame.grid.mean.tolist(), frame.variance.tolist(), strict=True)
        lasting = [digest("sealed", "lasting", secret, key, mean.hex(), var.hex()) for key, mean, var in versions]
        half_gaps = await self._joint.half_gaps(self._rounds.rows, grid)
        return Noise(self._joint.engine, self._own_key("noise"), lasting, grid.std, frame.counts, half_gaps)

    async def label(self, models: list[Model]) -> Outcome:
        self.host.report("labels", 0)
        transcript = self._rounds.transcript_digest
        if self.spec.split == "rows" and self._joint.cells is not None:
            return Outcome(models, transcript, lambda: self._rounds.rows.partition.label(self._centers))
        if self.spec.split == "rows" or self._terms.labels_refused_by:
            return Outcome(models, transcript, None)
        # Copies fill the places of withheld clusters. They lose every tie, and keep the traffic the same.
        padded = np.resize(self._grid.nearest_steps(self._centers), (models[0].k, self._centers.shape[1]))
        if (numbers := await self._streams.run(partial(self._joint_labels, padded))) is None:
            return Outcome(models, transcript, None)
        labels = np.where(self._places == UNMATCHED, UNMATCHED, numbers[self._places] - 1).astype(np.int32)
        return Outcome(models, transcript, None, joint_labels=labels)

    async def _joint_labels(self, centers: Ints) -> Ints | None:
        """Clusters count from 1 here, and a row with no cell has 0."""
        numbers = np.zeros(self._joint.n_rows, np.uint64)
        if self._rows is not None:
            numbers = await label_shares(self._rows, centers)
        return await self._joint.own_entries(numbers)
