"""The protocol's `Host` at a real site, for one attempt: its rows, its settings, its store and its worker."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

from skmeans_node.arrays import Floats
from skmeans_node.compute.clipped import ClippedRows
from skmeans_node.compute.partition import Partition
from skmeans_node.crypto.signed import JobBody
from skmeans_node.features.feature import Feature
from skmeans_node.node.accounts.allowance import Claim
from skmeans_node.node.accounts.budget import StoredLedger
from skmeans_node.node.jobs.preparation import ReadyDataset
from skmeans_node.node.jobs.progress import Progress
from skmeans_node.node.machine import Worker
from skmeans_node.node.rows import LocalRows, Rows
from skmeans_node.node.settings.config import Dataset
from skmeans_node.node.site import Site
from skmeans_node.node.store import accounts, uploads
from skmeans_node.rounds.host import Journal, Ledger
from skmeans_node.spec.errors import ProtocolError, SiteWarning
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.policy import EVERY_COLUMN, Policy
from skmeans_node.spec.wire import digest
from skmeans_node.tables.column import Column, named_as
from skmeans_node.tables.names import column_key

if TYPE_CHECKING:
    from skmeans_node.contributions.invitation import HeldShares

T = TypeVar("T")
_FAR_FROM_OTHERS = (
    "lies far from {} values: check that all sites use the same unit, and that no code stands for a missing value"
)
_SLOW_SECONDS = 1.0  # past this, the others are told that this site is still computing


@dataclass
class StoredJournal:
    """A job's rounds at one site.

    A job is charged at its first question that this site has not answered before. So an honest repeat is free, and a
    P1 that repeats a job in order to ask something new pays for it.
    """

    site: Site
    job: JobBody
    claim: Claim

    def admit(self, round_index: int, context: bytes) -> None:
        store, job_id = self.site.store, self.job.id
        if earlier := store.context(job_id, round_index):
            if earlier != context:
                raise ProtocolError(f"the coordinator asked round {round_index} again, with other centres or totals")
            return
        self.claim.check_round(round_index)
        question = digest(self.claim.request, context)
        is_due = not (accounts.is_answered(store, question) or self.claim.is_charged)
        with store.transaction(flush=is_due):
            if is_due:
                self.claim.charge()
            accounts.note_answered(store, question)
            store.save_context(job_id, round_index, context)
        if is_due:
            self.site.checkpoints.publish(self.job.sites)

    def record(self, round_index: int, question: bytes, totals: bytes) -> None:
        self.site.store.save_round(self.job.id, round_index, question, totals)

    def recall(self, round_index: int) -> tuple[bytes, bytes] | None:
        return self.site.store.round(self.job.id, round_index)


class UnitsInDoubt(Exception):
    """It ends the attempt, and the job waits for this site's steward."""

    def __init__(self, columns: list[str]) -> None:
        self.columns = columns


class SiteHost:
    def __init__(
        self, site: Site, progress: Progress, prepared: ReadyDataset, worker: Worker, load_seconds: float
    ) -> None:
        job, dataset, rows = progress.record.job, prepared.dataset, prepared.selection.rows
        self.n_rows = rows.n_rows
        self.columns: Sequence[Column] = named_as(rows.columns, _names_in(job.spec, dataset))
        self.filtered_out = prepared.selection.filtered_out
        self.table = rows.table if isinstance(rows, LocalRows) and dataset.has_table else None
        self.collection = prepared.collection
        self.load_seconds = load_seconds
        self.columns_are_declared = dataset.columns is not None
        self.repeated_ids = dataset.repeated_ids
        self.policy: Policy = dataset
        self.noise_secret = prepared.selection.noise_secret
        self.journal: Journal = StoredJournal(site, job, prepared.claim)
        self.ledger: Ledger = StoredLedger(site.store, site.audit, job)
        self._site = site
        self._job = job
        self._progress = progress
        self._rows = rows
        self._worker = worker
        self._partitions: list[Partition] = []
        for caution in _cautions(job.spec, rows, self.columns):
            progress.warn(caution)

    def open(self, features: Sequence[Feature]) -> Partition:
        self._partitions.append(self._rows.partition(features))
        return self._partitions[-1]

    def open_clipped(self, features: Sequence[Feature], low: Floats, high: Floats) -> ClippedRows:
        assert isinstance(self._rows, LocalRows)
        return ClippedRows(*self._rows.transformed(features), low, high)

    def release(self) -> None:
        """It blocks, and runs after the attempt's last piece of work."""
        while self._partitions:
            self._partitions.pop().close()

    async def compute(self, work: Callable[[], T]) -> T:
        timer = asyncio.get_running_loop().call_later(_SLOW_SECONDS, self._progress.now_doing, "computing")
        try:
            return await self._worker.run(work)
        finally:
            timer.cancel()
            self._progress.n_computed += 1
            if self._progress.doing == "computing":
                self._progress.now_doing("ready")

    def read_contributions(self) -> "HeldShares":
        from skmeans_node.contributions.invitation import HeldShares

        assert self.collection is not None
        return HeldShares.of(self.collection.terms, self._site.name, uploads.shares(self._site.store, self.collection))

    def accept_roles(self, holders: Sequence[str], dealer: str | None, data_sites: Sequence[str]) -> None:
        """A collection's moments are opened, so it hides no site: beside it, a lone table counts as one of two."""
        self.policy.check_roles(self._site.name, [*holders, *filter(None, [dealer])], max(2, len(data_sites)))
        self.audit("roles", holders=holders, dealer=dealer, data_sites=data_sites)

    def accept_traffic(self, n_bytes: float, forecast: str) -> None:
        self.policy.check_traffic(n_bytes)
        self._progress.forecast = forecast

    def audit(self, event: str, **facts: object) -> None:
        self._site.audit.append(event, job=self._job.id, **facts)

    def warn(self, text: str) -> None:
        self._progress.warn(SiteWarning(text))

    def doubt_units(self, columns: Sequence[str], others: str = "the other sites'") -> None:
        listed = set(map(column_key, self.policy.confirmed_units))
        confirmed = listed | accounts.confirmed_columns(self._site.store, self._job.spec.dataset)
        doubted = [name for name in columns if column_key(name) not in confirmed]
        self._progress.warn_first(
            [SiteWarning(f"'{name}' {_FAR_FROM_OTHERS.format(others)}", "units") for name in doubted]
        )
        if doubted and EVERY_COLUMN not in listed:
            raise UnitsInDoubt(doubted)

    def report(self, phase: str, round_index: int) -> None:
        self._progress.report(phase, round_index)

    def now_seconds(self) -> float:
        return asyncio.get_running_loop().time()


def _names_in(spec: JobSpec, dataset: Dataset) -> list[str]:
    return [*spec.named_columns, *(spec.init.columns if spec.init else ()), *dataset.bounds]


def _cautions(spec: JobSpec, rows: Rows, columns: Sequence[Column]) -> list[SiteWarning]:
    asked = set(map(column_key, spec.named_columns))
    used = [column for column in columns if not spec.columns or column_key(column.name) in asked]
    return [*map(SiteWarning, rows.cautions), *(caution for column in used for caution in column.cautions())]
