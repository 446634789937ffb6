"""The tasks of a job that has not ended, at one site: its preparation, then as many attempts as it takes."""

import asyncio
from collections.abc import Coroutine
from functools import partial
from typing import Any, Protocol

from skmeans_node.crypto.roster import Cohort
from skmeans_node.log import log
from skmeans_node.node.jobs.attempt import Attempt
from skmeans_node.node.jobs.host import SiteHost, UnitsInDoubt
from skmeans_node.node.jobs.preparation import Preparation
from skmeans_node.node.jobs.progress import Absences, Progress
from skmeans_node.node.peers.messages import Activity, Begin
from skmeans_node.node.site import Site, Tasks
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.spec.model import Attestation


class Owner(Protocol):
    def activity_changed(self, job: "OpenJob") -> None: ...

    def fail(self, job: "OpenJob", error: Exception) -> None: ...

    def signed_by_all(self, job: "OpenJob", attestation: Attestation) -> None: ...


class OpenJob:
    def __init__(self, site: Site, owner: Owner, record: JobRecord) -> None:
        self.id = record.job.id
        self.cohort = Cohort.of(site.roster, record.job.sites)
        self.progress = Progress(site, record, partial(owner.activity_changed, self))
        self.absences = Absences(site.network, record.job.spec.wait, partial(owner.fail, self))
        self.bytes_sent = 0
        self.attempt: Attempt | None = None
        self.ended = asyncio.Event()
        self._site = site
        self._owner = owner
        self._worker = site.machine.worker()
        self._opened = asyncio.get_running_loop().time()
        self._load_seconds = 0.0
        self.preparation = Preparation(site, self.progress, self._worker)
        self._tasks = Tasks()
        self._task = self.spawn(self.preparation.run())

    @property
    def record(self) -> JobRecord:
        return self.progress.record

    @property
    def is_ready(self) -> bool:
        return self.progress.doing in ("ready", "computing")

    @property
    def n_steps(self) -> int:
        return self.progress.n_computed + (self.attempt.post.n_messages if self.attempt else 0)

    @property
    def awaits_steward(self) -> bool:
        return self.preparation.awaits_steward

    def activity(self) -> Activity:
        prepared = self.preparation.prepared
        return Activity(
            job=self.id,
            doing=self.progress.doing,
            only_repeats=prepared is not None and prepared.claim.only_repeats,
            only_deals=prepared is not None and prepared.dataset.dealer,
            holds_collection=prepared is not None and prepared.dataset.is_collection,
            n_steps=self.n_steps,
        )

    def begin(self, begin: Begin) -> None:
        prepared = self.preparation.prepared
        assert prepared is not None
        self.drop_attempt()
        prepared.claim.hold()
        self._load_seconds = self._load_seconds or asyncio.get_running_loop().time() - self._opened
        host = SiteHost(self._site, self.progress, prepared, self._worker, self._load_seconds)
        self.attempt = Attempt(self._site, self.cohort, self.progress, prepared, host, begin)
        self._task = self.spawn(self._attempt(self.attempt))
        log("attempt begun", job=self.id, attempt=begin.attempt.hex())

    async def _attempt(self, attempt: Attempt) -> None:
        try:
            attestation = await attempt.run()
        except UnitsInDoubt as doubt:
            self._end_attempt(attempt)
            self._site.holds.pop(self.id, None)
            self.preparation.hold(doubt.columns)
            await self.preparation.run()
            return
        if attestation is not None:
            self._owner.signed_by_all(self, attestation)

    def drop_attempt(self) -> None:
        if self.attempt is not None:
            self._task.cancel()
            self._end_attempt(self.attempt)

    def _end_attempt(self, attempt: Attempt) -> None:
        self.attempt = None
        self.bytes_sent += attempt.post.bytes_sent
        self._worker.later(attempt.host.release)

    def close(self) -> None:
        """Stop all work. It stores nothing, so the job resumes unless its end was stored too."""
        self.progress.has_ended = True
        self.ended.set()
        self.absences.watch(())
        self._site.holds.pop(self.id, None)
        self._tasks.cancel()
        self.drop_attempt()
        self.preparation.prepared = None
        self._worker.later(self.preparation.release)
        self._worker.close()

    def spawn(self, step: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        def finished(task: asyncio.Task[None]) -> None:
            error = None if task.cancelled() else task.exception()
            if isinstance(error, Exception) and not self.progress.has_ended:
                self._owner.fail(self, error)

        task = self._tasks.spawn(step)
        task.add_done_callback(finished)
        return task
