"""What a site's own people can ask of their running node. The HTTP API, the console and `local` all ask it here.

Its methods run on the node's loop. Who may ask what is settled before; `by` names the person for the audit log.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from skmeans_node.node import control, relabel
from skmeans_node.node.collections.holder import Collections
from skmeans_node.node.jobs.manager import Jobs
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.views import job_view, status
from skmeans_node.spec.job import JobSpec, chosen_options
from skmeans_node.spec.views import Catalogue, Holding, JobView, Status

_PROGRESS_SECONDS = 0.2


class NodeService:
    def __init__(self, folder: SiteFolder, jobs: Callable[[], Jobs], notices: Sequence[str]) -> None:
        """`jobs` gives the node's jobs, which a new roster replaces."""
        self.folder = folder
        self._current_jobs = jobs
        self._notices = notices

    @property
    def _jobs(self) -> Jobs:
        return self._current_jobs()

    @property
    def site(self) -> str:
        return self._jobs.site.name

    @property
    def collections(self) -> Collections:
        return self._jobs.collections

    def status(self) -> Status:
        return status(self._jobs, self._notices)

    async def datasets(self) -> Catalogue:
        return await control.datasets(self._jobs)

    def job(self, job_id: str) -> JobView:
        return job_view(self._jobs, control.record(self._jobs, job_id))

    def spec(self, job_id: str) -> JobSpec:
        return control.record(self._jobs, job_id).job.spec

    def chosen_options(self, job_id: str) -> dict[str, Any]:
        job = control.record(self._jobs, job_id).job
        return chosen_options(job.spec.as_options(), job.filled_in)

    def latest_jobs(self, count: int) -> list[JobView]:
        """The newest first."""
        return [self.job(record.job.id) for record in reversed(self._jobs.site.store.latest_jobs(count))]

    async def next_view(self, job_id: str) -> JobView:
        """A moment from now, or as soon as the job ends."""
        if job := self._jobs.open.get(job_id):
            with suppress(TimeoutError):
                await asyncio.wait_for(job.ended.wait(), _PROGRESS_SECONDS)
        return self.job(job_id)

    def submit(self, spec: JobSpec, by: str) -> str:
        return control.submit(self._jobs, spec, by)

    def cancel(self, job_id: str, by: str) -> None:
        control.cancel(self._jobs, job_id, by)

    def approve(self, job_id: str, by: str) -> None:
        control.approve(self._jobs, job_id, by)

    def deny(self, job_id: str, reason: str | None, by: str) -> None:
        control.deny(self._jobs, job_id, reason, by)

    def renew(self, dataset: str, by: str) -> None:
        control.renew(self._jobs, dataset, by)

    def delete(self, job_id: str, by: str) -> None:
        control.delete(self._jobs, job_id, by)

    def holding(self, job_id: str, with_rows: bool) -> Holding:
        attestation = control.attestation(self._jobs, job_id)
        models = (control.model(self._jobs, job_id, at) for at in range(len(attestation.models)))
        record = control.record(self._jobs, job_id)
        return Holding(
            site=self.site,
            attestation=attestation.model_dump(),
            options=record.job.spec.as_options(),
            filled_in=record.job.filled_in,
            models=list(filter(None, models)),
            warnings=record.warnings,
            with_rows=with_rows,
        )

    def check_rounds(self, job_id: str) -> None:
        control.check_rounds(self._jobs, job_id)

    def round(self, job_id: str, index: int) -> tuple[bytes, bytes] | None:
        """Its question and its totals."""
        return control.round_of(self._jobs, job_id, index)

    async def labels_are_stale(self, job_id: str) -> bool:
        return await relabel.are_stale(self._jobs, job_id)

    async def labels_file(self, job_id: str, by: str, k: int | None = None) -> Path:
        """With `k`, the labels are made now, under that model. Open the file with `open_labels`."""
        job_id = control.attestation(self._jobs, job_id).job
        path = control.labels_file(self._jobs, job_id) if k is None else await relabel.labels_for(self._jobs, job_id, k)
        what = "labels" if k is None else f"labels for k={k}"
        self._jobs.site.audit.append_or_defer("fetched", job=job_id, what=what, by=by)
        return path

    def expiries(self) -> dict[str, float]:
        """When each site's certificate ends, in seconds since 1970."""
        return {card.name: card.parsed.not_valid_after_utc.timestamp() for card in self._jobs.site.roster.sites}

    def note_users(self, users: Sequence[dict[str, object]]) -> None:
        """Enter who holds a credential, if that has changed."""
        audit = self._jobs.site.audit
        if audit.last("users").get("users", []) != users:
            audit.append("users", users=users)
