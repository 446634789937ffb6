"""The pages that show the site, its jobs and its audit log, and the buttons on them."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Form, Request
from starlette.responses import Response

from skmeans_node.methods.registry import would_reveal
from skmeans_node.report.views import offered_columns
from skmeans_node.service.audit_page import audit_page
from skmeans_node.service.http.console.entries import facts, summary
from skmeans_node.service.http.console.form import asks
from skmeans_node.service.http.console.rendering import page, see
from skmeans_node.service.http.console.ring import link_state, ring_picture
from skmeans_node.service.http.gate import Anyone, Steward, TheDesk
from skmeans_node.service.http.jobs import MOST_REASON_CHARACTERS
from skmeans_node.service.http.results import file_names
from skmeans_node.spec.wire import printable

router = APIRouter()

_LISTED_JOBS = 200
_ENTRIES_A_PAGE = 50


@router.get("/")
async def overview(request: Request, desk: TheDesk) -> Response:
    return page(request, "overview.html", status=desk.status(), ring_picture=ring_picture, link_state=link_state)


@router.get("/datasets")
async def datasets(request: Request, desk: TheDesk) -> Response:
    return page(request, "datasets.html", catalogue=await desk.datasets(), offered_columns=offered_columns)


@router.post("/datasets/{name}/renew")
async def renew(name: str, desk: TheDesk, user: Steward) -> Response:
    desk.renew(name, user.name)
    return see("/")


@router.get("/jobs")
async def jobs(request: Request, desk: TheDesk) -> Response:
    return page(request, "jobs.html", jobs=desk.latest_jobs(_LISTED_JOBS), most=_LISTED_JOBS)


@router.get("/jobs/{job_id}")
async def job(request: Request, job_id: str, desk: TheDesk, user: Anyone, submitted: bool = False) -> Response:
    """Sites refuse a moment after the form has gone. Whoever has just `submitted` it is then led back to it."""
    view, spec, status = desk.job(job_id), desk.spec(job_id), desk.status()
    if submitted and view["state"] in ("refused", "failed") and view["option"]:
        return see(f"/new?again={view['id']}")
    return page(
        request,
        "job.html",
        job=view,
        asks=list(asks(spec)),
        reveals=would_reveal(spec, view["sites"]),
        dataset=next((each for each in status["datasets"] if each["name"] == spec.dataset), None),
        files=await file_names(job_id, desk, user) if view["state"] == "done" else [],
    )


@router.post("/jobs/{job_id}/approve")
async def approve(job_id: str, desk: TheDesk, user: Steward) -> Response:
    desk.approve(job_id, user.name)
    return see(f"/jobs/{job_id}")


@router.post("/jobs/{job_id}/deny")
async def deny(job_id: str, desk: TheDesk, user: Steward, reason: Annotated[str, Form()] = "") -> Response:
    desk.deny(job_id, printable(reason.strip()[:MOST_REASON_CHARACTERS]), user.name)
    return see(f"/jobs/{job_id}")


@router.post("/jobs/{job_id}/cancel")
async def cancel(job_id: str, desk: TheDesk, user: Anyone) -> Response:
    desk.cancel(job_id, user.name)
    return see(f"/jobs/{job_id}")


@router.post("/jobs/{job_id}/delete")
async def delete(job_id: str, desk: TheDesk, user: Steward) -> Response:
    desk.delete(job_id, user.name)
    return see("/jobs")


@router.get("/audit")
async def audit(request: Request, desk: TheDesk, user: Steward, job: str = "", before: int | None = None) -> Response:
    log = await to_thread.run_sync(audit_page, desk.folder, job.strip() or None, before, _ENTRIES_A_PAGE)
    return page(request, "audit.html", log=log, job=job.strip(), before=before, facts=facts, summary=summary)
