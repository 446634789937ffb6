"""The routes that submit, follow and decide jobs."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Response
from starlette.responses import StreamingResponse

from skmeans_node.service.http.gate import Anyone, Steward, TheDesk
from skmeans_node.service.options import spec_of
from skmeans_node.service.users import holder_of
from skmeans_node.spec.views import OPEN_STATES, JobView
from skmeans_node.spec.wire import Text

router = APIRouter(prefix="/jobs", tags=["jobs"])

MOST_REASON_CHARACTERS = 500
_JOB_REQUEST = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/JobRequest"}}}}


@router.get("")
async def latest_jobs(desk: TheDesk, limit: Annotated[int, Query(ge=1, le=1_000)] = 100) -> list[JobView]:
    """The newest first."""
    return desk.latest_jobs(limit)


@router.post("", status_code=201, openapi_extra={"requestBody": _JOB_REQUEST})
async def submit(request: dict[str, Any], response: Response, desk: TheDesk, user: Anyone) -> JobView:
    """Submit a job to the sites. A site that refuses it does so a moment later, in the job's state."""
    job_id = desk.submit(spec_of(request), user.name)
    response.headers["Location"] = f"/api/v1/jobs/{job_id}"
    return desk.job(job_id)


@router.get("/{job_id}")
async def job(job_id: str, desk: TheDesk) -> JobView:
    return desk.job(job_id)


@router.get("/{job_id}/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
async def events(job_id: str, desk: TheDesk, user: Anyone) -> Response:
    """Server-sent events, each with the job as JSON: `progress` five times a second, then one `end`."""

    async def stream(view: JobView) -> AsyncIterator[str]:
        while view["state"] in OPEN_STATES:
            yield f"event: progress\ndata: {json.dumps(view)}\n\n"
            view = await desk.next_view(view["id"])
            if holder_of(desk.folder, user.sha256) is None:
                return
        yield f"event: end\ndata: {json.dumps(view)}\n\n"

    return StreamingResponse(stream(desk.job(job_id)), media_type="text/event-stream")


@router.post("/{job_id}/cancel")
async def cancel(job_id: str, desk: TheDesk, user: Anyone) -> JobView:
    """End a job at every site."""
    desk.cancel(job_id, user.name)
    return desk.job(job_id)


@router.post("/{job_id}/approve")
async def approve(job_id: str, desk: TheDesk, user: Steward) -> JobView:
    """As a steward, let a waiting job use this site's dataset."""
    desk.approve(job_id, user.name)
    return desk.job(job_id)


@router.post("/{job_id}/deny")
async def deny(
    job_id: str, desk: TheDesk, user: Steward, reason: Annotated[Text | None, Body(embed=True)] = None
) -> JobView:
    """As a steward, refuse a waiting job. Every site sees the reason."""
    desk.deny(job_id, reason and reason[:MOST_REASON_CHARACTERS], user.name)
    return desk.job(job_id)


@router.delete("/{job_id}")
async def delete(job_id: str, desk: TheDesk, user: Steward) -> dict[str, Any]:
    """As a steward, delete an ended job's models, rounds and labels at this site."""
    desk.delete(job_id, user.name)
    return {}
