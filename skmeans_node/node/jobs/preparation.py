"""From a job's arrival to a site that is ready for it: the policy, the steward, the budget, the rows, the allowance.

The rows are loaded once. After a restart they must be the same, or the stored totals would not fit them.
"""

import asyncio
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from skmeans_node.contributions.terms import FrozenSet
from skmeans_node.log import log
from skmeans_node.methods.method import Forecaster
from skmeans_node.methods.registry import method_of
from skmeans_node.node.accounts.allowance import Claim
from skmeans_node.node.accounts.budget import StoredLedger, prices
from skmeans_node.node.collections.records import frozen_set
from skmeans_node.node.jobs.admission import check_accounts, obstacle_to, permitted_dataset
from skmeans_node.node.jobs.progress import Progress
from skmeans_node.node.machine import Worker
from skmeans_node.node.rows import ChosenRows, Rows, select
from skmeans_node.node.settings.config import CollectionSettings, Dataset
from skmeans_node.node.site import Site
from skmeans_node.node.store import accounts
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.spec import limits
from skmeans_node.spec.errors import Refusal, SiteWarning, SkmeansError
from skmeans_node.tables.names import column_key


@dataclass(frozen=True)
class ReadyDataset:
    dataset: Dataset
    rows: Rows  # the whole table
    selection: ChosenRows
    claim: Claim
    collection: FrozenSet | None


class Preparation:
    def __init__(self, site: Site, progress: Progress, worker: Worker) -> None:
        self.prepared: ReadyDataset | None = None
        self._site = site
        self._progress = progress
        self._worker = worker
        self._job = progress.record.job
        self._method = method_of(self._job.spec)
        self._decision: asyncio.Future[str] | None = None
        self._collection: FrozenSet | None = None
        self._dealers: asyncio.Future[tuple[list[str], list[str]]] = asyncio.get_running_loop().create_future()
        self._rows: Rows | None = None

    async def run(self) -> None:
        job, site, progress = self._job, self._site, self._progress
        dataset = self._permitted_dataset()
        steward = None
        if (forecaster := self._method.forecaster(job.spec, len(job.sites))) and not dataset.dealer:
            with suppress(SkmeansError):  # a table's problem is raised below, once the steward has accepted the job
                progress.forecast = await self._worker.run(lambda: self._forecast(forecaster, dataset))
        if progress.record.doubted or (dataset.approval == "manual" and not progress.record.accepted):
            if not (progress.record.cleared or progress.record.doubted):
                await self._await_clearing(dataset)
            steward = await self._await_steward()
            dataset = self._permitted_dataset()
        elif not progress.record.accepted:
            self._accept(by="policy")

        if job.spec.is_paid_from_budget:
            rho, budget_rho = await self._worker.run(lambda: prices(job, dataset))
            StoredLedger(site.store, site.audit, job).reserve(dataset, rho, budget_rho)

        progress.now_doing("loading")
        rows = await self._worker.run(lambda: self._load(dataset))
        site.note_table(job.spec.dataset, dataset, rows.columns)
        if progress.record.data_digest not in (None, rows.digest):
            raise SkmeansError(f"its data in '{job.spec.dataset}' changed while the job was under way; run it again")
        if steward is not None and progress.record.doubted:
            self._confirm(steward)
        self._method.check_table(job.spec, rows.n_rows if dataset.has_table else None, rows.columns)
        where, fewest = None if dataset.dealer else job.spec.where, job.spec.fewest_selected
        selection = await self._worker.run(partial(select, rows, where, site.machine.noise_secret, fewest))
        if not site.verifies_models(job.spec):
            selection = selection.for_chosen_models(job.spec.model_texts)
        if selection.warning:
            progress.warn(SiteWarning(selection.warning))
        claim = Claim(site, job, dataset, rows)
        claim.check()
        progress.update(data_digest=rows.digest)
        self.prepared = ReadyDataset(dataset, rows, selection, claim, self._collection)
        progress.now_doing("ready")

    @property
    def awaits_steward(self) -> bool:
        return self._decision is not None and not self._decision.done()

    def approve(self, by: str, columns: Collection[str]) -> None:
        """`columns` names the question that it answers: those that it confirms, or none for whether the job may run."""
        assert self._decision is not None
        _require_same_question(self._progress.record, columns)
        if obstacle := obstacle_to(self._site, self._job):
            raise SkmeansError(f"nothing was approved, since this site would then refuse the job: {obstacle}")
        if not self._progress.record.accepted:
            self._progress.note(approved_by=by)
            self._accept(by)
        self._decision.set_result(by)

    def _accept(self, by: str) -> None:
        with self._site.store.transaction():
            self._site.audit.append("accepted", job=self._job.id, by=by)
            self._progress.update(accepted=True)

    def hold(self, columns: list[str]) -> None:
        """Until `run` has asked the steward about these columns, and read the table again."""
        self.prepared = None
        self._worker.later(self.release)
        with self._site.store.transaction():
            self._site.audit.append("held", job=self._job.id, dataset=self._job.spec.dataset, columns=columns)
            self._progress.update(doubted=columns)
        self._progress.now_doing("approval")

    def _confirm(self, by: str) -> None:
        """Only once the table is known to be unchanged: a steward who corrected it has confirmed nothing."""
        store, dataset, columns = self._site.store, self._job.spec.dataset, self._progress.record.doubted
        with store.transaction():
            for name in columns:
                accounts.confirm_column(store, dataset, column_key(name))
            self._site.audit.append("confirmed", job=self._job.id, dataset=dataset, columns=columns, by=by)
            self._progress.update(doubted=[])

    def release(self) -> None:
        """It blocks, and runs after the job's last piece of work."""
        rows, self._rows = self._rows, None
        if rows is not None:
            rows.close()

    def _permitted_dataset(self) -> Dataset:
        dataset = permitted_dataset(self._site, self._job)
        if isinstance(dataset, CollectionSettings):
            self._collection = frozen_set(self._site, self._job.spec.dataset, dataset)
        return dataset

    def clear(self, dealers: list[str], holders: list[str]) -> None:
        if not self._dealers.done():
            self._dealers.set_result((dealers, holders))

    async def _await_clearing(self, dataset: Dataset) -> None:
        """All that can be told without the table is checked first, here and at the other sites."""
        job, site = self._job, self._site
        if job.spec.is_paid_from_budget:  # they are slow to work out once, and are then remembered
            await self._worker.run(lambda: prices(job, dataset))
        check_accounts(site, job, dataset)
        self._progress.now_doing("checked")
        self._method.check_roles(job.spec, dataset, site.name, job.sites, *await self._dealers)
        self._progress.update(cleared=True)

    async def _await_steward(self) -> str:
        """Who approved."""
        self._decision = asyncio.get_running_loop().create_future()
        log("job awaits approval", job=self._job.id)
        self._progress.now_doing("approval")
        try:
            async with asyncio.timeout(limits.MAX_WAIT_SECONDS):
                return await self._decision
        except TimeoutError:
            raise Refusal("its steward did not decide within a week", rule="approval") from None

    def _forecast(self, forecaster: Forecaster, dataset: Dataset) -> str:
        """The table is read again after an approval, which may come days later."""
        rows = self._load(dataset)
        self.release()
        held = self._collection
        return forecaster(rows.n_rows, rows.columns, (held.n_rows, held.terms.n_features) if held else None)

    def _load(self, dataset: Dataset) -> Rows:
        def on_rows(rows_read: int) -> None:
            if self._progress.has_ended:
                raise SkmeansError("the job has ended")
            self._progress.rows_read = rows_read

        self._site.machine.compile_kernels()  # while the job is said to be loading, so that no round waits for it
        self._rows = self._site.machine.load(self._job.spec.dataset, dataset, on_rows)
        return self._rows


def _require_same_question(record: JobRecord, columns: Collection[str]) -> None:
    if set(map(column_key, columns)) == set(map(column_key, record.doubted)):
        return
    if record.doubted:
        named = ", ".join(f"'{name}'" for name in record.doubted)
        raise SkmeansError(
            f"nothing was recorded, since the job is now held because this site's values of {named} may be in another "
            "unit. Only a confirmation of just those columns answers that"
        )
    raise SkmeansError("nothing was recorded, since the job is held for no column. It waits for a plain approval")
