"""What a site's own people can ask of their running node. The HTTP API, the console and `local` all ask it here.

Its methods run on the node's loop. The caller has checked who asks, and that their role allows it. `by` is that
person's name, for the audit log.
"""

import asyncio
import datetime
import inspect
import re
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import pyarrow as pa

from skmeans_node import files
from skmeans_node.crypto.signed import JobBody
from skmeans_node.log import log
from skmeans_node.methods.offers import DatasetOffer
from skmeans_node.methods.registry import disclosure_of
from skmeans_node.node import views
from skmeans_node.node.accounts import allowance
from skmeans_node.node.accounts.cost import cost_view
from skmeans_node.node.jobs.admission import objections_to
from skmeans_node.node.jobs.manager import Jobs
from skmeans_node.node.jobs.open_job import OpenJob
from skmeans_node.node.peers.offers import catalogue
from skmeans_node.node.rows import Rows
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.store import Store
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.node.store.labels import check_labels, write_labels
from skmeans_node.service.centers import as_earlier
from skmeans_node.service.errors import NotFound, OptionError
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec, chosen_options, job_options
from skmeans_node.spec.model import Attestation, Model, model_for
from skmeans_node.spec.option import is_json
from skmeans_node.spec.views import Catalogue, CostView, Holding, JobView, Status

T = TypeVar("T")

DISK = "disk"  # the topic of a notice
_PROGRESS_SECONDS = 0.2
_MOST_NAMED = 5


class NodeService:
    jobs: Jobs  # the daemon sets them, at the start and for each new roster

    def __init__(self, folder: SiteFolder) -> None:
        self.folder = folder
        self.notices: dict[str, str] = {}  # for `status`, by what they are about

    def give_notice(self, topic: str, notice: str | None) -> None:
        """It stands until another on that topic takes its place, or None. The log gets it once."""
        if notice is None:
            self.notices.pop(topic, None)
        elif notice != self.notices.get(topic):
            self.notices[topic] = notice
            log("notice", level="warning", topic=topic, notice=notice)

    @property
    def site(self) -> str:
        return self.jobs.site.name

    @property
    def _store(self) -> Store:
        return self.jobs.site.store

    async def answer(self, question: Callable[["NodeService"], object]) -> Any:
        """Run a call that comes from another thread or process, whether or not its method is a coroutine."""
        value = question(self)
        return await value if inspect.isawaitable(value) else value

    def status(self) -> Status:
        return views.status(self.jobs, list(self.notices.values()))

    async def datasets(self) -> Catalogue:
        roster = self.jobs.site.roster
        return catalogue(self.site, roster, await self.jobs.inquiries.gather(roster.names))

    def renew(self, dataset: str, by: str) -> None:
        if dataset not in self.jobs.site.machine.datasets():
            raise SkmeansError(f"this site offers no dataset named '{dataset}'")
        allowance.renew(self._store, self.jobs.site.audit, dataset, by)
        self.jobs.allowance_changed()

    def record(self, job_id: str) -> JobRecord:
        """The start of an id is enough, if no other job's starts so."""
        if (found := self.jobs.record(job_id)) is not None:
            return found
        if re.fullmatch("[0-9a-f]+", job_id) and (ids := self._store.ids_starting(job_id, _MOST_NAMED)):
            if ids[1:]:
                raise SkmeansError(f"several jobs start with '{job_id}', such as {', '.join(ids)}; give more of the id")
            return self.record(ids[0])
        if self._store.deleted_outcome(job_id) is not None:
            raise NotFound(f"job {job_id} was deleted at this site; the audit log still has its entries")
        raise NotFound(f"this site knows no job '{job_id}'; `skmeans status` lists the latest")

    def job(self, job_id: str) -> JobView:
        return views.job_view(self.jobs, self.record(job_id))

    def chosen_options(self, job_id: str) -> dict[str, Any]:
        job = self.record(job_id).job
        return chosen_options(job.spec.as_options(), job.filled_in)

    def latest_jobs(self, count: int) -> list[JobView]:
        """The newest comes first."""
        return [self.job(record.job.id) for record in reversed(self._store.latest_jobs(count))]

    async def next_view(self, job_id: str) -> JobView:
        """Give the job's state a moment from now, or as soon as it ends."""
        if job := self.jobs.open.get(job_id):
            with suppress(TimeoutError):
                await asyncio.wait_for(job.ended.wait(), _PROGRESS_SECONDS)
        return self.job(job_id)

    def submit(self, spec: JobSpec, by: str) -> str:
        return self.jobs.submit(spec, by)

    async def offers_of(self, dataset: str) -> dict[str, DatasetOffer | None]:
        """By site, of those that answer. None stands for one that does not offer it."""
        heard = await self.jobs.inquiries.gather(self.jobs.site.roster.names)
        return {site: next((each for each in own if each.name == dataset), None) for site, own in heard.items()}

    def objections(self, spec: JobSpec, heard: Mapping[str, DatasetOffer | None]) -> list[SkmeansError]:
        return list(objections_to(self.jobs.site, self.jobs.signed(spec).job, heard))

    def cost(self, job: JobBody) -> CostView:
        return cost_view(self.jobs.site, job, [each.record for each in self.jobs.open.values()])

    def approve(self, job_id: str, by: str, columns: Collection[str] = ()) -> None:
        """A job that is held for its columns' units goes on only if `columns` names those, which confirms them."""
        self._waiting_job(job_id).preparation.approve(by, columns)

    def deny(self, job_id: str, reason: str | None, by: str) -> None:
        self.jobs.deny(self._waiting_job(job_id), reason, by)

    def cancel(self, job_id: str, by: str) -> None:
        self.jobs.cancel(self._open_job(job_id), by)

    def _open_job(self, job_id: str) -> OpenJob:
        record = self.record(job_id)
        if record.job.id not in self.jobs.open:
            raise SkmeansError(f"job {record.job.id} has ended already ({record.state})")
        return self.jobs.open[record.job.id]

    def _waiting_job(self, job_id: str) -> OpenJob:
        job = self._open_job(job_id)
        if not job.awaits_steward:
            earlier = f", which {job.record.approved_by} has given" if job.record.approved_by else ""
            raise SkmeansError(f"job {job_id} is not waiting for this site's approval{earlier}; you can cancel it")
        return job

    def delete(self, job_id: str, by: str) -> None:
        """Delete the job at this site only. What it was charged, and that its repeat is free, are kept."""
        record, store = self.record(job_id), self._store
        job_id = record.job.id
        if record.outcome is None:
            raise SkmeansError(f"job {job_id} has not ended; end it first with `skmeans cancel {job_id}`")
        if store.job(job_id) != record or not record.settled:
            raise SkmeansError(
                f"the end of job {job_id} is not yet confirmed by its coordinator and stored; try again later"
            )
        with store.transaction():
            self.jobs.site.audit.append("deleted", job=job_id, by=by)
            store.delete(record)
        store.db.forget()

    async def erase(self, collection: str, by: str) -> int:
        if using := [job.id for job in self.jobs.open.values() if job.record.job.spec.dataset == collection]:
            raise SkmeansError(f"job {using[0]} uses '{collection}'; end it first with `skmeans cancel {using[0]}`")
        return await self.jobs.collections.erase(collection, by)

    def delete_older_than(self, days: float, most: int) -> None:
        cutoff = datetime.datetime.now(datetime.UTC) - datetime.timedelta(days=days)
        for job_id in self._store.ended_before(cutoff, most):
            self.delete(job_id, by="keep_days")

    def _attestation(self, job_id: str) -> Attestation:
        record = self.record(job_id)
        if not isinstance(record.outcome, Attestation):
            raise SkmeansError(f"job {job_id} has no result: it is {record.state}")
        return record.outcome

    def holding(self, job_id: str, with_rows: bool) -> Holding:
        attestation, record = self._attestation(job_id), self.record(job_id)
        return Holding(
            site=self.site,
            attestation=attestation.model_dump(),
            options=record.job.spec.as_options(),
            filled_in=record.job.filled_in,
            models=self._store.models(attestation.job),
            warnings=[warning.text for warning in record.warnings],
            warning_kinds=[warning.kind for warning in record.warnings],
            with_rows=with_rows,
        )

    def ks_of(self, job_id: str) -> Sequence[int]:
        """Those that gave a model, the recommended one first."""
        return self._store.ks(self._attestation(job_id).job)

    def _models(self, job_id: str) -> list[Model]:
        return list(map(Model.model_validate_json, self._store.models(job_id)))

    def own_model(self, reference: str) -> Model:
        """That of one of this site's jobs, as JOB, or as JOB:K for another k than the recommended one."""
        job_id, _, k = reference.strip().partition(":")
        attestation = self._attestation(job_id)
        models = self._models(attestation.job)
        if k and not k.isdecimal():
            raise SkmeansError("name a job, or a job and its k, as in 3f2a:4")
        return (model_for(models, int(k)) if k else models[0]).attested(attestation)

    def with_own_models(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """A request may name a job of this site, where the command would name a model's file."""
        found = dict(request)
        for name, option in job_options().items():
            if option.kind in ("job", "model") and isinstance(given := request.get(name), str) and not is_json(given):
                try:
                    model = self.own_model(given)
                except SkmeansError as error:
                    raise OptionError(f"{name}: {error}", {name: str(error)}) from None
                found[name] = as_earlier(model) if option.kind == "job" else model.to_json()
        return found

    def round(self, job_id: str, index: int) -> tuple[bytes, bytes] | None:
        """Give the round's question and its totals."""
        return self._store.round(self._attestation(job_id).job, index)

    def checked_rounds(self, job_id: str) -> Iterator[tuple[bytes, bytes]]:
        """All are checked before the first is given, since a stream could only break off."""
        job_id = self._attestation(job_id).job
        indices = range(self._store.count_rounds(job_id)[1])
        for index in indices:
            self._store.round(job_id, index)
        return filter(None, (self.round(job_id, index) for index in indices))

    async def labels_are_stale(self, job_id: str) -> bool:
        """They are if they go by row numbers, and the table is no longer known to be the one that they count."""
        record = self.record(job_id)
        try:
            with pa.OSFile(str(self._store.labels_file(record.job.id))) as file:
                has_ids = pa.types.is_string(pa.ipc.open_stream(file).schema.types[0])
        except (OSError, pa.ArrowException):
            return False  # fetching them says what is wrong
        try:
            return not has_ids and await self._with_rows(job_id, lambda rows: rows.digest != record.data_digest)
        except SkmeansError:
            return True

    async def labels_file(self, job_id: str, by: str, k: int | None = None) -> Path:
        """With `k`, the labels are made now, under that model. Open the file with `open_labels`."""
        job_id = self._attestation(job_id).job
        path = self._stored_labels(job_id) if k is None else await self._new_labels(job_id, k)
        what = "labels" if k is None else f"labels for k={k}"
        self.jobs.site.audit.append_or_defer("fetched", job=job_id, what=what, by=by)
        return path

    def _stored_labels(self, job_id: str) -> Path:
        path = self._store.labels_file(job_id)
        if not path.exists():
            raise SkmeansError(f"this site has no labels of job {job_id}: there is no file {path}")
        check_labels(path, self.record(job_id).labels_checksum)
        return path

    async def _new_labels(self, job_id: str, k: int) -> Path:
        """No other site hears of it. After a crash, the store clears the file away."""
        model = model_for(self._models(job_id), k)
        if not (model.has_labels_for(self.site) and disclosure_of(model).has_whole_rows):
            raise SkmeansError(f"this site holds no whole rows of job {job_id}, so it cannot label them anew")
        path = self._store.labels_file(job_id).with_name(f".{uuid.uuid4().hex}{files.PARTIAL_SUFFIX}")
        await self._with_rows(job_id, lambda rows: write_labels(path, rows, model))
        return path

    async def _with_rows(self, job_id: str, work: Callable[[Rows], T]) -> T:
        site, name = self.jobs.site, self.record(job_id).job.spec.dataset
        if (dataset := site.machine.datasets().get(name)) is None:
            raise SkmeansError(f"this site no longer offers '{name}'; label a file with `skmeans predict`")
        return await site.with_rows(name, dataset, work)
