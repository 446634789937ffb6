"""What a site's own people can ask of their node, and who may ask what."""

import asyncio
from contextlib import suppress
from typing import Annotated, Literal

from pydantic import Field, TypeAdapter

from skmeans_node.node import control
from skmeans_node.node.jobs import Jobs
from skmeans_node.node.settings.folder import Role
from skmeans_node.node.views import job_view, status
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec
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
            return control.submit(jobs, request.spec, role)
        case ShowJob():
            if (job := jobs.open.get(request.job)) and request.wait_seconds:
                with suppress(TimeoutError):
                    await asyncio.wait_for(job.ended.wait(), request.wait_seconds)
            return job_view(jobs, control.record(jobs, request.job))
        case Decide(kind="deny"):
            control.deny(jobs, request.job, request.reason, role)
        case Decide():
            getattr(control, request.kind)(jobs, request.job, role)
        case Fetch():
            return _fetch(jobs, request)
        case Renew():
            control.renew(jobs, request.dataset, role)
    return None


def _fetch(jobs: Jobs, request: Fetch) -> object:
    match request.kind:
        case "attestation":
            return {"site": jobs.site.name, "attestation": control.attestation(jobs, request.job).model_dump()}
        case "model":
            return control.model(jobs, request.job, request.at)
        case "round":
            return control.round_of(jobs, request.job, request.at)
        case "labels":
            with control.labels_file(jobs, request.job).open("rb") as file:
                file.seek(request.at)
                return file.read(_CHUNK_BYTES)
