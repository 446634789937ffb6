"""The pages that show the site, its list of jobs and its audit log."""

from anyio import to_thread
from fastapi import APIRouter, Request
from starlette.responses import Response

from skmeans_node.node.accounts.audit_check import AuditFilter, audit_page
from skmeans_node.report.views import offered_columns
from skmeans_node.service.console.entries import LogLines, facts, summary
from skmeans_node.service.console.rendering import link_state, page, ring_picture, see
from skmeans_node.service.costs import budget_standing
from skmeans_node.service.http.gate import Service, Steward

router = APIRouter()

_LISTED_JOBS = 200
_ENTRIES_A_PAGE = 50


@router.get("/")
async def overview(request: Request, service: Service) -> Response:
    helpers = {"ring_picture": ring_picture, "link_state": link_state, "budget_standing": budget_standing}
    return page(request, "overview.html", 200, status=service.status(), **helpers)


@router.get("/datasets")
async def datasets(request: Request, service: Service) -> Response:
    catalogue = await service.datasets()
    return page(request, "datasets.html", catalogue=catalogue, status=service.status(), offered_columns=offered_columns)


@router.post("/datasets/{name}/renew")
async def renew(name: str, service: Service, user: Steward) -> Response:
    service.renew(name, user.name)
    return see("/")


@router.get("/jobs")
async def jobs(request: Request, service: Service) -> Response:
    return page(request, "jobs.html", jobs=service.latest_jobs(_LISTED_JOBS), most=_LISTED_JOBS)


@router.get("/audit")
async def audit(
    request: Request,
    service: Service,
    user: Steward,
    job: str = "",
    by: str = "",
    event: str = "",
    before: int | None = None,
) -> Response:
    wanted, lines = AuditFilter(job, by, event), LogLines()
    log = await to_thread.run_sync(audit_page, service.folder, wanted, before, _ENTRIES_A_PAGE, lines.take)
    return page(request, "audit.html", log=log, wanted=wanted, lines=lines, before=before, facts=facts, summary=summary)
