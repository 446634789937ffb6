"""The pages that show the site, its jobs and its audit log, their buttons, and signing in and out."""

from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Form, Request, UploadFile
from starlette.responses import Response

from skmeans_node.methods.registry import would_reveal
from skmeans_node.node.accounts.audit_check import audit_page
from skmeans_node.report.views import offered_columns
from skmeans_node.service.console.entries import facts, summary
from skmeans_node.service.console.form import asks
from skmeans_node.service.console.rendering import link_state, page, ring_picture, see
from skmeans_node.service.credential import parse_credential
from skmeans_node.service.errors import Unauthenticated
from skmeans_node.service.http.address import LOOPBACK_NAMES
from skmeans_node.service.http.gate import SESSION_SECONDS, Anyone, Service, Steward, cookie_name
from skmeans_node.service.http.results import file_names
from skmeans_node.service.users import holder_of, token_hash
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.wire import printable

router = APIRouter()
sign_in_router = APIRouter(max_body_size=2**16)  # anyone may post here

_LISTED_JOBS = 200
_ENTRIES_A_PAGE = 50


@router.get("/")
async def overview(request: Request, service: Service) -> Response:
    return page(request, "overview.html", status=service.status(), ring_picture=ring_picture, link_state=link_state)


@router.get("/datasets")
async def datasets(request: Request, service: Service) -> Response:
    return page(request, "datasets.html", catalogue=await service.datasets(), offered_columns=offered_columns)


@router.post("/datasets/{name}/renew")
async def renew(name: str, service: Service, user: Steward) -> Response:
    service.renew(name, user.name)
    return see("/")


@router.get("/jobs")
async def jobs(request: Request, service: Service) -> Response:
    return page(request, "jobs.html", jobs=service.latest_jobs(_LISTED_JOBS), most=_LISTED_JOBS)


@router.get("/jobs/{job_id}")
async def job(request: Request, job_id: str, service: Service, user: Anyone, submitted: bool = False) -> Response:
    """Sites refuse a moment after the form has gone. Whoever has just `submitted` it is then led back to it."""
    view, spec, status = service.job(job_id), service.record(job_id).job.spec, service.status()
    if submitted and view["state"] in ("refused", "failed") and view["option"]:
        return see(f"/new?again={view['id']}")
    return page(
        request,
        "job.html",
        job=view,
        asks=list(asks(spec)),
        reveals=would_reveal(spec, view["sites"]),
        dataset=next((each for each in status["datasets"] if each["name"] == spec.dataset), None),
        files=await file_names(job_id, service, user) if view["state"] == "done" else [],
    )


@router.post("/jobs/{job_id}/approve")
async def approve(job_id: str, service: Service, user: Steward) -> Response:
    service.approve(job_id, user.name)
    return see(f"/jobs/{job_id}")


@router.post("/jobs/{job_id}/deny")
async def deny(job_id: str, service: Service, user: Steward, reason: Annotated[str, Form()] = "") -> Response:
    service.deny(job_id, printable(reason.strip()[: limits.MAX_REASON_CHARACTERS]), user.name)
    return see(f"/jobs/{job_id}")


@router.post("/jobs/{job_id}/cancel")
async def cancel(job_id: str, service: Service, user: Anyone) -> Response:
    service.cancel(job_id, user.name)
    return see(f"/jobs/{job_id}")


@router.post("/jobs/{job_id}/delete")
async def delete(job_id: str, service: Service, user: Steward) -> Response:
    service.delete(job_id, user.name)
    return see("/jobs")


@router.get("/audit")
async def audit(
    request: Request, service: Service, user: Steward, job: str = "", before: int | None = None
) -> Response:
    log = await to_thread.run_sync(audit_page, service.folder, job.strip() or None, before, _ENTRIES_A_PAGE)
    return page(request, "audit.html", log=log, job=job.strip(), before=before, facts=facts, summary=summary)


@sign_in_router.get("/sign-in")
async def with_ticket(request: Request, ticket: str = "") -> Response:
    if (sha256 := request.app.state.tickets.redeem(ticket)) is not None:
        return _signed_in(request, sha256)
    if request.app.state.sessions.look_up(request.cookies.get(cookie_name(request), "")):
        return see("/")
    raise Unauthenticated("This link has been used, or is too old." if ticket else "")


@sign_in_router.post("/sign-in")
async def with_credential(request: Request, credential: UploadFile, service: Service) -> Response:
    try:
        token = parse_credential(await credential.read(), "it").token
    except SkmeansError:
        raise Unauthenticated("That file is not a credential.") from None
    if (user := holder_of(service.folder, token_hash(token))) is None or user.role == "monitor":
        raise Unauthenticated("This node does not accept that credential. Ask the site's steward for a current one.")
    return _signed_in(request, user.sha256)


@sign_in_router.post("/sign-out")
async def sign_out(request: Request) -> Response:
    request.app.state.sessions.redeem(request.cookies.get(cookie_name(request), ""))
    response = see("/sign-in")
    response.delete_cookie(cookie_name(request))
    return response


def _signed_in(request: Request, sha256: str) -> Response:
    response = see("/")
    response.set_cookie(
        cookie_name(request),
        request.app.state.sessions.issue(sha256),
        max_age=SESSION_SECONDS,
        httponly=True,
        samesite="lax",
        secure=request.url.hostname not in LOOPBACK_NAMES,  # `skmeans console` serves plain HTTP there
    )
    return response
