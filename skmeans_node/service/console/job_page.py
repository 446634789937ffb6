"""The page of one job, and its buttons."""

from collections.abc import Callable

from fastapi import APIRouter, Request
from starlette.responses import Response

from skmeans_node.methods.registry import would_reveal
from skmeans_node.report.result import STALE_LABELS
from skmeans_node.report.views import decisions_on
from skmeans_node.service.console.drafts import Draft, Texts, draft_id_of, drafts_of, posted_texts, with_draft
from skmeans_node.service.console.form import asks
from skmeans_node.service.console.rendering import page, see
from skmeans_node.service.costs import cost_in_words, needs_renewal
from skmeans_node.service.http.gate import Anyone, Service, Steward
from skmeans_node.service.http.results import file_names
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.wire import printable

router = APIRouter(prefix="/jobs/{job_id}")


@router.get("")
async def job(
    request: Request, job_id: str, service: Service, user: Anyone, k: int | None = None, submitted: bool = False
) -> Response:
    """Sites refuse a moment after the form has gone. Whoever has just `submitted` it is then led back to it."""
    view, body = service.job(job_id), service.record(job_id).job
    if submitted and view["state"] in ("refused", "failed") and view["option"]:
        return see(f"/new?again={view['id']}")
    ks, cost = service.ks_of(job_id) if view["state"] == "done" else [], service.cost(body)
    return page(
        request,
        "job.html",
        job=view,
        decisions=decisions_on(view),
        asks=list(asks(body.spec)),
        reveals=would_reveal(body.spec, view["sites"]),
        cost=cost,
        costs=cost_in_words(cost, view["state"]),
        needs_renewal=needs_renewal(cost),
        ks=ks,
        other_k=k if k in ks[1:] else None,
        files=await file_names(job_id, service, user, k) if ks else [],
        STALE_LABELS=STALE_LABELS,
    )


@router.post("/approve")
async def approve(request: Request, job_id: str, service: Service, user: Steward) -> Response:
    return await _act(request, job_id, lambda texts: service.approve(job_id, user.name, texts.get("confirm", ())))


@router.post("/deny")
async def deny(request: Request, job_id: str, service: Service, user: Steward) -> Response:
    def reason_in(texts: Texts) -> str:
        return printable(" ".join(" ".join(texts.get("reason", ())).split())[: limits.MAX_REASON_CHARACTERS])

    return await _act(request, job_id, lambda texts: service.deny(job_id, reason_in(texts), user.name))


@router.post("/renew")
async def renew(request: Request, job_id: str, service: Service, user: Steward) -> Response:
    return await _act(request, job_id, lambda _: service.renew(service.job(job_id)["dataset"], user.name))


@router.post("/cancel")
async def cancel(request: Request, job_id: str, service: Service, user: Anyone) -> Response:
    return await _act(request, job_id, lambda _: service.cancel(job_id, user.name))


@router.post("/delete")
async def delete(job_id: str, service: Service, user: Steward) -> Response:
    service.delete(job_id, user.name)
    return see("/jobs")


async def _act(request: Request, job_id: str, action: Callable[[Texts], None]) -> Response:
    """The page may have been out of date. It then shows the job as it stands, and why the button did nothing."""
    texts, address = await posted_texts(request), f"/jobs/{job_id}"
    try:
        action(texts)
    except SkmeansError as error:
        drafts_of(request).keep(request, draft_id := draft_id_of(request), Draft(texts, {"": str(error)}))
        address = with_draft(address, draft_id)
    return see(address)
