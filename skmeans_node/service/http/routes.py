"""The routes that show the site, that submit, follow and decide jobs, that manage collections, and for monitors."""

import json
from collections import Counter
from collections.abc import AsyncIterator
from importlib.metadata import version
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Body, Query, Request, Response
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Gauge, Info, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.responses import StreamingResponse

from skmeans_node.contributions.invitation import Ticket
from skmeans_node.node.accounts.audit_check import AuditFilter, AuditPage, audit_page
from skmeans_node.service.errors import RequestError
from skmeans_node.service.http.gate import Anyone, Service, Steward
from skmeans_node.service.node_service import DISK, NodeService
from skmeans_node.service.options import spec_of
from skmeans_node.service.users import holder_of
from skmeans_node.spec import limits
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.views import (
    OPEN_STATES,
    Catalogue,
    Closed,
    CostView,
    Invited,
    JobView,
    Status,
    Withdrawn,
    awaits_approval_at,
)
from skmeans_node.spec.wire import Text

site_router = APIRouter(tags=["site"])
jobs_router = APIRouter(prefix="/jobs", tags=["jobs"])
collections_router = APIRouter(prefix="/collections/{name}", tags=["collections"])
monitoring_router = APIRouter(tags=["monitoring"])
_JOB_REQUEST = {"content": {"application/json": {"schema": {"$ref": "#/components/schemas/JobRequest"}}}}


@site_router.get("/status")
async def status(service: Service) -> Status:
    """The sites and their links, this site's allowances and budgets, and the latest jobs."""
    return service.status()


@site_router.get("/datasets")
async def datasets(service: Service) -> Catalogue:
    """What each site offers, where they differ, and what a job could use. It asks the sites, for up to 5 s."""
    return await service.datasets()


@site_router.post("/datasets/{name}/renew")
async def renew(name: str, service: Service, user: Steward) -> dict[str, Any]:
    """As a steward, give a dataset its full allowance of jobs again."""
    service.renew(name, user.name)
    return {}


@site_router.post("/console")
async def console(request: Request, user: Anyone) -> dict[str, str]:
    """A `path` that signs a browser in to the console as this person, once and within ten minutes."""
    return {"path": f"/sign-in?ticket={request.app.state.tickets.issue(user.sha256)}"}


@site_router.get("/audit")
async def audit(
    service: Service,
    user: Steward,
    job: str = "",
    by: str = "",
    event: str = "",
    before: int | None = None,
    limit: Annotated[int, Query(ge=1, le=10_000)] = 1_000,
) -> AuditPage:
    """As a steward, verify the whole audit log, and get its last entries that are numbered below `before`.

    `job` is an id or its start, `by` is a person, and `event` is a kind of entry.
    """
    return await to_thread.run_sync(audit_page, service.folder, AuditFilter(job, by, event), before, limit)


@jobs_router.get("")
async def latest_jobs(service: Service, limit: Annotated[int, Query(ge=1, le=1_000)] = 100) -> list[JobView]:
    """The newest first."""
    return service.latest_jobs(limit)


@jobs_router.post("", status_code=201, openapi_extra={"requestBody": _JOB_REQUEST})
async def submit(request: dict[str, Any], response: Response, service: Service, user: Anyone) -> JobView:
    """Submit a job to the sites. A site that refuses it does so a moment later, in the job's state."""
    job_id = service.submit(spec_of(service.with_own_models(request)), user.name)
    response.headers["Location"] = f"/api/v1/jobs/{job_id}"
    return service.job(job_id)


@jobs_router.get("/{job_id}")
async def job(job_id: str, service: Service) -> JobView:
    return service.job(job_id)


@jobs_router.get("/{job_id}/cost")
async def cost(job_id: str, service: Service) -> CostView:
    """What it uses, or has used, of this site's allowance and budget, and what is left of those."""
    return service.cost(service.record(job_id).job)


@jobs_router.get("/{job_id}/events", response_class=Response, responses={200: {"content": {"text/event-stream": {}}}})
async def events(job_id: str, service: Service, user: Anyone) -> Response:
    """Server-sent events, each with the job as JSON: `progress` five times a second, then one `end`."""

    async def stream(view: JobView) -> AsyncIterator[str]:
        while view["state"] in OPEN_STATES:
            yield f"event: progress\ndata: {json.dumps(view)}\n\n"
            view = await service.next_view(view["id"])
            if holder_of(service.folder, user.sha256) is None:
                return
        yield f"event: end\ndata: {json.dumps(view)}\n\n"

    return StreamingResponse(stream(service.job(job_id)), media_type="text/event-stream")


@jobs_router.post("/{job_id}/cancel")
async def cancel(job_id: str, service: Service, user: Anyone) -> JobView:
    """End a job at every site."""
    service.cancel(job_id, user.name)
    return service.job(job_id)


@jobs_router.post("/{job_id}/approve")
async def approve(
    job_id: str, service: Service, user: Steward, confirm: Annotated[list[Text] | None, Body(embed=True)] = None
) -> JobView:
    """As a steward, let a waiting job use this site's dataset.

    A job that is held for its `doubted_columns` needs those as `confirm`. That lasts for all later jobs on the dataset.
    """
    service.approve(job_id, user.name, confirm or ())
    return service.job(job_id)


@jobs_router.post("/{job_id}/deny")
async def deny(
    job_id: str, service: Service, user: Steward, reason: Annotated[Text | None, Body(embed=True)] = None
) -> JobView:
    """As a steward, refuse a waiting job. Every site sees the reason."""
    service.deny(job_id, reason and reason[: limits.MAX_REASON_CHARACTERS], user.name)
    return service.job(job_id)


@jobs_router.delete("/{job_id}")
async def delete(job_id: str, service: Service, user: Steward) -> dict[str, Any]:
    """As a steward, delete an ended job's models, rounds and labels at this site."""
    service.delete(job_id, user.name)
    return {}


class InvitationRequest(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    count: Annotated[int, Field(ge=1, le=limits.MAX_INVITATIONS_AT_ONCE)]
    days: Annotated[float, Field(gt=0, le=limits.MAX_INVITATION_DAYS)] = limits.INVITATION_DAYS
    max_rows: Annotated[int, Field(ge=1)] | None = None


@collections_router.post("/invitations")
async def invite(name: str, asked: InvitationRequest, service: Service, user: Steward) -> Invited:
    """As a steward, sign invitations. Each one's file is `invitation` with one of `tokens` added as `token`."""
    invitation, tokens = await service.jobs.collections.invite(name, asked.count, asked.days, asked.max_rows, user.name)
    return Invited(invitation=invitation.model_dump(exclude={"token"}), tokens=tokens)


@collections_router.post("/close")
async def close(
    name: str, service: Service, user: Steward, without_lost: Annotated[int, Body(embed=True, ge=0)] = 0
) -> Closed:
    """As a steward, freeze a collection at both of its holders. If contributions were lost, it needs their number."""
    return await service.jobs.collections.close(name, user.name, without_lost)


class WithdrawalRequest(BaseModel):
    """One of the two names the contribution."""

    model_config = ConfigDict(extra="forbid", strict=True)

    token: Text | None = None  # of its invitation
    receipt: Annotated[str, Field(pattern=r"^[0-9a-fA-F]{32}$")] | None = None


@collections_router.post("/withdraw")
async def withdraw(name: str, asked: WithdrawalRequest, service: Service, user: Steward) -> Withdrawn:
    """As a steward, take a contribution out of an open collection, at both of its holders."""
    try:
        invitation = Ticket.in_token(asked.token).id if asked.token else None
    except ProtocolError:
        raise RequestError("that is not the token of an invitation") from None
    return await service.jobs.collections.withdraw(name, invitation, bytes.fromhex(asked.receipt or ""), user.name)


@collections_router.delete("")
async def erase(name: str, service: Service, user: Steward) -> dict[str, int]:
    """As a steward, destroy this site's shares of a collection. It gives the number of `contributors`."""
    return {"contributors": await service.erase(name, user.name)}


@monitoring_router.get("/healthz", openapi_extra={"security": []})
async def health(service: Service, response: Response) -> dict[str, str]:
    """It answers while the node's loop runs, whatever the state of the other sites. A full disk gives 503."""
    if DISK in service.notices:
        response.status_code = 503
        return {"status": "cannot write to the disk"}
    return {"status": "ok"}


@monitoring_router.get("/metrics", response_class=Response, responses={200: {"content": {"text/plain": {}}}})
async def metrics(service: Service) -> Response:
    """In Prometheus's text format."""
    return Response(generate_latest(_measure(service)), media_type=CONTENT_TYPE_PLAIN_0_0_4)


def _measure(service: NodeService) -> CollectorRegistry:
    """No metric comes from the data. That rules out memory, processor time and bytes sent, which grow with it."""
    registry, status = CollectorRegistry(), service.status()

    def gauge(name: str, meaning: str, label: str, values: dict[str, float]) -> None:
        family = Gauge(f"skmeans_{name}", meaning, [label], registry=registry)
        for key, value in values.items():
            family.labels(key).set(value)

    about = {"site": status["site"], "version": version("skmeans-node"), "roster": status["roster"]}
    Info("skmeans_node", "The site, its release and its roster.", registry=registry).info(about)
    Gauge("skmeans_notices", "Notices that `skmeans status` shows.", registry=registry).set(len(status["notices"]))

    Gauge("skmeans_disk_writable", "Whether the state can be written.", registry=registry).set(
        DISK not in service.notices
    )

    known = {site["name"]: float(site["state"] == "up") for site in status["sites"] if site["state"] != "unknown"}
    gauge("site_up", "Whether a site is linked.", "site", known)
    ends = {card.name: card.parsed.not_valid_after_utc.timestamp() for card in service.jobs.site.roster.sites}
    gauge("certificate_expiry_timestamp_seconds", "When a site's certificate ends.", "site", ends)

    states = Counter[str](job["state"] for job in status["jobs"])
    gauge("open_jobs", "Jobs that have not ended.", "state", {state: states[state] for state in OPEN_STATES})
    ended = {state: float(states[state]) for state in ("done", "failed", "refused", "cancelled")}
    gauge("recent_jobs", "How the latest 20 jobs ended.", "state", ended)
    undecided = Gauge("skmeans_jobs_awaiting_approval", "Jobs that wait for this site's steward.", registry=registry)
    undecided.set(sum(awaits_approval_at(job, status["site"]) for job in status["jobs"]))

    datasets = {each["name"]: each for each in status["datasets"]}
    budgets = {name: each["budget"] for name, each in datasets.items() if each["budget"]}
    used = {name: float(each["jobs_used"]) for name, each in datasets.items()}
    spent = {name: each["spent"] for name, each in budgets.items() if each["spent"] is not None}
    gauge("allowance_jobs", "A dataset's allowance.", "dataset", {n: each["max_jobs"] for n, each in datasets.items()})
    gauge("allowance_used_jobs", "How much of it is used.", "dataset", used)
    gauge("budget_epsilon", "A dataset's privacy budget.", "dataset", {n: b["epsilon"] for n, b in budgets.items()})
    gauge("budget_spent_epsilon", "How much of it is spent.", "dataset", spent)
    return registry
