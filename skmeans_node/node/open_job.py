"""A job that has not ended, at one site: consent, then the rows, then as many attempts as it takes.

The rows are loaded once. After a restart they must be the same, or the stored totals would not fit them.
"""

import asyncio
from collections.abc import Collection, Coroutine
from typing import Any, Protocol

from skmeans_node.log import log
from skmeans_node.mpc.roles import Roles
from skmeans_node.node.allowance import Claim
from skmeans_node.node.attempt import Attempt
from skmeans_node.node.budget import StoredLedger, prices
from skmeans_node.node.messages import Activity, Begin, Doing
from skmeans_node.node.record import JobRecord
from skmeans_node.node.rows import Rows
from skmeans_node.node.settings.config import Dataset
from skmeans_node.node.settings.policy import refusal
from skmeans_node.node.site import Site
from skmeans_node.spec import limits
from skmeans_node.spec.errors import JobError, Refusal, SkmeansError
from skmeans_node.spec.model import Attestation


class Owner(Protocol):
    def activity_changed(self, job: "OpenJob") -> None: ...

    def fail(self, job: "OpenJob", error: Exception) -> None: ...

    def signed_by_all(self, job: "OpenJob", attestation: Attestation) -> None: ...


class OpenJob:
    def __init__(self, site: Site, owner: Owner, record: JobRecord) -> None:
        self.site = site
        self.record = record
        self.id = record.job.id
        self.doing: Doing = "checking"
        self.others: dict[str, Activity] = {}  # known at P1, while each is linked
        self.unapproved_at: set[str] = set()  # known at P1, which keeps it when a link goes down
        self.rows_read = 0
        self.load_seconds = 0.0
        self.bytes_sent = 0
        self.attempt: Attempt | None = None
        self.ended = asyncio.Event()
        self.worker = site.surroundings.worker()
        self._owner = owner
        self._loop = asyncio.get_running_loop()
        self._opened = self._loop.time()
        self._loaded: tuple[Dataset, Rows] | None = None
        self._claim: Claim | None = None
        self._approved = asyncio.Event()
        self._deadlines: dict[str, asyncio.TimerHandle] = {}
        self._attempting: asyncio.Task[None] | None = None
        self._preparing = self._spawn(self._prepare())

    def update(self, **changes: object) -> None:
        record = self.record.but(**changes)
        self.site.store.save(record)
        self.record = record

    def now_doing(self, doing: Doing) -> None:
        if doing != self.doing and not self.ended.is_set():
            self.doing = doing
            self._owner.activity_changed(self)

    def accept(self, by: str) -> None:
        with self.site.store.transaction():
            self.site.audit.append("accepted", job=self.id, by=by)
            self.update(accepted=True)
        self._approved.set()

    async def _prepare(self) -> None:
        job, site = self.record.job, self.site
        if difference := site.roster.outline.difference(job.roster, site.name, f"the job of {job.submitter}"):
            raise JobError(difference)
        self.record.signed.verify(site.roster)
        dataset = self._permitted_dataset()
        if not self.record.accepted and dataset.approval == "manual":
            await self._await_approval()
            dataset = self._permitted_dataset()
        elif not self.record.accepted:
            self.accept(by="policy")

        is_private = job.spec.privacy == "dp"
        if is_private:
            rho, budget_rho = await self.worker.run(lambda: prices(job, dataset))
            StoredLedger(site.store, site.audit, job).reserve(dataset, rho, budget_rho)

        self.now_doing("loading")
        rows = await self.worker.run(lambda: self._load(dataset))
        if self.record.data_digest not in (None, rows.digest):
            raise SkmeansError(f"its data in '{job.spec.dataset}' changed while the job was under way; run it again")
        # Under dp, refusing would itself tell of the rows.
        if rows.n_rows < limits.MIN_ROWS and not (is_private or dataset.dealer):
            raise Refusal(f"it has fewer than {limits.MIN_ROWS} rows, too few to hide in a sum")
        self._claim = Claim(site.store, site.audit, site.holds, job, dataset, rows)
        self._claim.check()
        self.update(data_digest=rows.digest)
        self.now_doing("ready")

    def _permitted_dataset(self) -> Dataset:
        name = self.record.job.spec.dataset
        dataset = self.site.surroundings.datasets().get(name)
        if dataset is None:
            raise refusal("datasets", f"it offers no dataset named '{name}'")
        dataset.check(self.record.job)
        if dataset.dask is not None and self.record.job.spec.mode == "sealed":
            raise Refusal("its rows are on a Dask cluster, which sealed mode cannot use")
        return dataset

    async def _await_approval(self) -> None:
        log("job awaits approval", job=self.id)
        self.now_doing("approval")
        try:
            async with asyncio.timeout(limits.MAX_WAIT_SECONDS):
                await self._approved.wait()
        except TimeoutError:
            raise refusal("approval", "its steward did not decide within a week") from None

    def _load(self, dataset: Dataset) -> Rows:
        def progress(rows_read: int) -> None:
            if self.ended.is_set():
                raise SkmeansError("the job has ended")
            self.rows_read = rows_read

        rows = self.site.surroundings.load(self.record.job.spec.dataset, dataset, progress)
        self._loaded = dataset, rows
        return rows

    @property
    def is_ready(self) -> bool:
        return self.doing in ("ready", "computing")

    def activity(self) -> Activity:
        return Activity(
            job=self.id,
            doing=self.doing,
            only_repeats=self._claim is not None and self._claim.only_repeats,
            only_deals=self._loaded is not None and self._loaded[0].dealer,
        )

    def begin(self, begin: Begin) -> None:
        assert self._loaded is not None and self._claim is not None
        self.drop_attempt()
        self._claim.hold()
        self.load_seconds = self._loop.time() - self._opened if not self.load_seconds else self.load_seconds
        self.attempt = Attempt(self, begin.attempt, *self._loaded, self._claim)
        self._attempting = self._spawn(self._attempt(self.attempt, begin, self._loaded[0], self._claim))
        log("attempt begun", job=self.id, attempt=begin.attempt.hex())

    async def _attempt(self, attempt: Attempt, begin: Begin, dataset: Dataset, claim: Claim) -> None:
        claim.require_hold(begin.only_repeating)
        if self.record.job.spec.mode == "sealed":
            self._check_roles(dataset, begin.only_dealing)
        if (attestation := await attempt.run()) is not None:
            self._owner.signed_by_all(self, attestation)

    def _check_roles(self, dataset: Dataset, only_dealing: Collection[str]) -> None:
        """Early, on P1's word. The protocol checks again on the signed statements, when others may have paid."""
        own, roster = self.site.name, self.site.roster
        data_sites = [at for at, name in enumerate(roster.names) if name not in only_dealing]
        roles = Roles.of(roster.positions[own], roster.names, data_sites, self.record.job.spec.roles)
        dataset.check_roles(own, [roster.names[at] for at in (*roles.holders, roles.dealer)], len(data_sites))

    def drop_attempt(self) -> None:
        if self.attempt is not None and self._attempting is not None:
            self._attempting.cancel()
            self.bytes_sent += self.attempt.post.bytes_sent
            self.worker.later(self.attempt.release)
        self.attempt = self._attempting = None

    def miss(self, gone: Collection[str]) -> None:
        """Each site has the job's `wait` to come back, counted from when it went."""
        for site in [site for site in self._deadlines if site not in gone]:
            self._deadlines.pop(site).cancel()
        for site in gone:
            if site not in self._deadlines:
                self._deadlines[site] = self._loop.call_later(self.record.job.spec.wait, self._give_up, site)

    def seconds_left(self) -> dict[str, float]:
        """For each site that is gone."""
        return {site: max(0.0, timer.when() - self._loop.time()) for site, timer in self._deadlines.items()}

    def _give_up(self, site: str) -> None:
        gone = [other for other, left in self.seconds_left().items() if other == site or left < 0.1]
        problem = self.site.network.problem_with(site) or "no connection"
        wait = self.record.job.spec.wait
        cause = f"{', '.join(gone)} stayed away for {wait:g} s ({problem}); a job cannot go on without a site"
        self._owner.fail(self, JobError(cause))

    def close(self) -> None:
        """Stop all work. It stores nothing, so the job resumes unless its end was stored too."""
        self.ended.set()
        self.miss(())
        self.site.holds.pop(self.id, None)
        self._preparing.cancel()
        self.drop_attempt()
        self.worker.later(self._release)
        self.worker.close()

    def _release(self) -> None:
        loaded, self._loaded = self._loaded, None
        if loaded is not None:
            loaded[1].close()

    def _spawn(self, step: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            error = None if task.cancelled() else task.exception()
            if isinstance(error, Exception) and not self.ended.is_set():
                self._owner.fail(self, error)

        task = asyncio.create_task(step)
        task.add_done_callback(finished)
        return task
