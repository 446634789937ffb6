"""The routes that show the site as a whole."""

from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Query, Request

from skmeans_node.service.audit_page import AuditPage, audit_page
from skmeans_node.service.http.gate import Anyone, Steward, TheDesk
from skmeans_node.spec.views import Catalogue, Status

router = APIRouter(tags=["site"])


@router.get("/status")
async def status(desk: TheDesk) -> Status:
    """The sites and their links, this site's allowances and budgets, and the latest jobs."""
    return desk.status()


@router.get("/datasets")
async def datasets(desk: TheDesk) -> Catalogue:
    """What each site offers, where they differ, and what a job could use. It asks the sites, for up to 5 s."""
    return await desk.datasets()


@router.post("/datasets/{name}/renew")
async def renew(name: str, desk: TheDesk, user: Steward) -> dict[str, Any]:
    """As a steward, give a dataset its full allowance of jobs again."""
    desk.renew(name, user.name)
    return {}


@router.post("/console")
async def console(request: Request, user: Anyone) -> dict[str, str]:
    """A `path` that signs a browser in to the console as this person, once and within ten minutes."""
    return {"path": f"/sign-in?ticket={request.app.state.tickets.issue(user.sha256)}"}


@router.get("/audit")
async def audit(
    desk: TheDesk,
    user: Steward,
    job: str | None = None,
    before: int | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1_000,
) -> AuditPage:
    """As a steward, verify the whole audit log, and get its last entries that are numbered below `before`."""
    return await to_thread.run_sync(audit_page, desk.folder, job, before, limit)
