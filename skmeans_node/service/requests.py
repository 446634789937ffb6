"""What a site's own people can ask of their node, and who may ask what."""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from skmeans_node.node.jobs import Jobs
from skmeans_node.node.open_job import OpenJob
from skmeans_node.node.record import JobRecord
from skmeans_node.node.settings.folder import Role
from skmeans_node.node.views import job_view, status
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.model import Attestation
from skmeans_node.spec.wire import Message, Text

_CHUNK_BYTES = 4 * 2**20


class ShowStatus(Message):
    kind: Literal["status"]


class Submit(Message):
    kind: Literal["submit"]
    spec: JobSpec


class ShowJob(Message):
    kind: Literal["job"]
    job: Text
    wait_seconds: Annotated[float, Field(ge=0, le=30)] = 0.0


class Decide(Message):
    kind: Literal["cancel", "approve", "deny"]
    job: Text
    reason: Text | None = None


class Fetch(Message):
    kind: Literal["attestation", "model", "round", "labels"]
    job: Text
    at: Annotated[int, Field(ge=0, lt=2**62)] = 0


class Renew(Message):
    kind: Literal["renew"]
    dataset: Text


Request = ShowStatus | Submit | ShowJob | Decide | Fetch | Renew
REQUEST: TypeAdapter[Request] = TypeAdapter(Annotated[Request, Field(discriminator="kind")])
_STEWARDS_ONLY = ("approve", "deny", "renew")


async def answer(jobs: Jobs, notices: list[str], role: Role, request: Request) -> object:
    if request.kind in _STEWARDS_ONLY and role != "steward":
        raise SkmeansError(f"only a steward may {request.kind}; use the site's steward.token")
    match request:
        case ShowStatus():
            return status(jobs, notices)
        case Submit():
            return jobs.submit(request.spec)
        case ShowJob():
            if (job := jobs.open.get(request.job)) and request.wait_seconds:
                with suppress(TimeoutError):
                    await asyncio.wait_for(job.ended.wait(), request.wait_seconds)
            return job_view(jobs, _record(jobs, request.job), jobs.overview())
        case Decide():
            _decide(jobs, _open_job(jobs, request.job), request)
        case Fetch():
            return _fetch(jobs, request)
        case Renew():
            if request.dataset not in jobs.site.machine.datasets():
                raise SkmeansError(f"this site offers no dataset named '{request.dataset}'")
            jobs.renew(request.dataset)
    return None


def _record(jobs: Jobs, job_id: str) -> JobRecord:
    if (record := jobs.record(job_id)) is None:
        raise SkmeansError(f"this site knows no job '{job_id}'; `skmeans status` lists the latest")
    return record


def _open_job(jobs: Jobs, job_id: str) -> OpenJob:
    if job_id not in jobs.open:
        raise SkmeansError(f"job {job_id} has ended already ({_record(jobs, job_id).state})")
    return jobs.open[job_id]


def _decide(jobs: Jobs, job: OpenJob, request: Decide) -> None:
    if request.kind == "cancel":
        jobs.cancel(job)
    elif job.record.accepted or job.progress.doing != "approval":
        raise SkmeansError(f"job {job.id} is not waiting for this site's approval; `skmeans cancel` ends it")
    elif request.kind == "approve":
        job.accept(by="steward")
    else:
        jobs.deny(job, request.reason)


def _fetch(jobs: Jobs, request: Fetch) -> object:
    record, store = _record(jobs, request.job), jobs.site.store
    if not isinstance(record.outcome, Attestation):
        raise SkmeansError(f"job {request.job} has no result: it is {record.state}")
    match request.kind:
        case "attestation":
            return {"site": jobs.site.name, "attestation": record.outcome.model_dump()}
        case "model":
            return store.model(request.job, request.at)
        case "round":
            return store.round(request.job, request.at)
        case "labels":
            if not store.labels_file(request.job).exists():
                raise SkmeansError(f"this site has no labels of job {request.job}")
            with store.labels_file(request.job).open("rb") as file:
                file.seek(request.at)
                return file.read(_CHUNK_BYTES)
