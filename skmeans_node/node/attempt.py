"""One try at a job, with fresh keys, at one site. It is the protocol's `Host`.

A site stores the models and its labels before it signs them. So once P1 holds every signature, every
site holds the whole result, whatever happens next.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeVar

from skmeans_node.arrays import Floats
from skmeans_node.compute.clipped import ClippedRows
from skmeans_node.compute.partition import Partition
from skmeans_node.features.feature import Feature
from skmeans_node.methods import signing
from skmeans_node.methods.dp.fit import private_k_means
from skmeans_node.methods.ring.skmeans import sk_means
from skmeans_node.methods.sealed.job import sealed_k_means
from skmeans_node.node.allowance import Claim
from skmeans_node.node.budget import StoredLedger
from skmeans_node.node.journal import StoredJournal
from skmeans_node.node.post import AttemptPost
from skmeans_node.node.rows import LocalRows, Rows, write_joint_labels, write_labels
from skmeans_node.node.settings.config import Dataset
from skmeans_node.rounds.cohort import Cohort
from skmeans_node.rounds.party import Party
from skmeans_node.spec.model import Attestation

if TYPE_CHECKING:
    from skmeans_node.node.open_job import OpenJob

T = TypeVar("T")

_SLOW_SECONDS = 1.0  # past this, the others are told that this site is still computing


class Attempt:
    def __init__(self, job: OpenJob, attempt_id: bytes, dataset: Dataset, rows: Rows, claim: Claim) -> None:
        site = job.site
        self.id = attempt_id
        self.post = AttemptPost(site.network, site.roster, site.name, job.id, attempt_id)
        self.phase = "keys"
        self.round_index = 0
        self.n_rows = rows.n_rows
        self.columns = rows.columns
        self.columns_are_declared = dataset.columns is not None
        self.noise_secret = site.surroundings.noise_secret
        self.fences_extremes = dataset.fence_extremes
        self.journal = StoredJournal(site.store, job.record.job, claim)
        self.bounds = dataset.bounds
        self.ledger = StoredLedger(site.store, site.audit, job.record.job)
        self.table = rows.table if isinstance(rows, LocalRows) and not dataset.dealer else None
        self.allows_joint_labels = dataset.allow_joint_labels
        self._dataset = dataset
        self._claim = claim
        self._job = job
        self._rows = rows
        self._partitions: list[Partition] = []

    async def run(self) -> Attestation | None:
        """At P1, it gives every site's signature."""
        job, site = self._job, self._job.site
        party = Party(
            site.name,
            site.identity,
            Cohort.of(site.roster),
            job.record.signed,
            self.post,
            site.surroundings.random_bytes,
        )
        if party.spec.mode == "sealed":
            outcome = await sealed_k_means(party, self, job.load_seconds)
        elif party.spec.privacy == "dp":
            outcome = await private_k_means(party, self)
        else:
            outcome = await sk_means(party, self, job.load_seconds)

        self.report("labels", self.round_index)
        labels_file = site.store.labels_file(job.id)
        if (labels := outcome.labels) is not None:
            await self.compute(lambda: write_labels(labels_file, self._rows, labels()))
        elif (joint_labels := outcome.joint_labels) is not None:
            await self.compute(lambda: write_joint_labels(labels_file, self._rows, joint_labels))
        attestation = await self.compute(lambda: signing.unsigned(party, outcome))
        with site.store.transaction():
            site.store.save_models(job.id, outcome.models)
            self._claim.answered_in_full()
            job.update(staged=attestation)
        return await signing.sign(party, attestation)

    def release(self) -> None:
        """It blocks, and runs after the attempt's last piece of work."""
        while self._partitions:
            self._partitions.pop().close()

    def open(self, features: Sequence[Feature]) -> Partition:
        self._partitions.append(self._rows.partition(features))
        return self._partitions[-1]

    def open_clipped(self, features: Sequence[Feature], low: Floats, high: Floats) -> ClippedRows:
        assert isinstance(self._rows, LocalRows)  # the dataset refuses privacy dp otherwise
        return ClippedRows(self._rows.table.values, features, low, high)

    async def compute(self, work: Callable[[], T]) -> T:
        timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._job.now_doing, "computing")
        try:
            return await self._job.worker.run(work)
        finally:
            timer.cancel()
            self._job.now_doing("ready")

    def accept_roles(self, holders: Sequence[str], dealer: str, data_sites: Sequence[str]) -> None:
        self._dataset.check_roles(self._job.site.name, [*holders, dealer], len(data_sites))
        self.audit("roles", holders=holders, dealer=dealer, data_sites=data_sites)

    def audit(self, event: str, **facts: object) -> None:
        with self._job.site.store.transaction():
            self._job.site.audit.append(event, job=self._job.id, **facts)

    def warn(self, text: str) -> None:
        if text not in self._job.record.warnings:
            self._job.update(warnings=[*self._job.record.warnings, text])

    def doubt_units(self, columns: Sequence[str]) -> None:
        for name in columns:
            self.warn(
                f"'{name}' lies far from the other sites' values: check that all sites use the "
                "same unit, and that no code stands for a missing value"
            )

    def report(self, phase: str, round_index: int) -> None:
        self.phase, self.round_index = phase, round_index

    def now_seconds(self) -> float:
        return asyncio.get_running_loop().time()
