"""The page on which an analyst fills in a study."""

from collections.abc import Mapping
from typing import Any

from fastapi import APIRouter, Request
from starlette.responses import Response

from skmeans_node.service.centers import as_earlier
from skmeans_node.service.errors import OptionError
from skmeans_node.service.http.console import form
from skmeans_node.service.http.console.offered import column_choices, data_offers, refusing_sites
from skmeans_node.service.http.console.options import CHOSEN_FIRST, GROUPS, OPTIONS, Option
from skmeans_node.service.http.console.rendering import page, see
from skmeans_node.service.http.gate import Anyone, Service
from skmeans_node.service.job_request import spec_of
from skmeans_node.service.node_service import NodeService
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import Model

router = APIRouter()

_EARLIER_JOBS = 100


@router.get("/new")
async def new_study(request: Request, service: Service, again: str | None = None) -> Response:
    """With `again`, it is filled in as that job was, with any refusal beside its field."""
    if again is None:
        return await _form(request, service, {name: request.query_params.getlist(name) for name in CHOSEN_FIRST}, {})
    view = service.job(again)
    faults = {}
    if view["state"] in ("refused", "failed") and view["message"]:
        faults[form.field_at_fault(view["message"]) or ""] = view["message"]
    return await _form(request, service, form.texts_from(service.chosen_options(again)), faults)


@router.post("/new")
async def submit(request: Request, service: Service, user: Anyone) -> Response:
    posted = await request.form(max_files=0, max_fields=3 * limits.MAX_FEATURES)
    texts = {name: list(map(str, posted.getlist(name))) for name in posted}
    try:
        job_id = service.submit(spec_of(_with_earlier_model(service, form.request_from(texts))), user.name)
    except OptionError as error:
        return await _form(request, service, texts, error.fields, 422)
    except SkmeansError as error:
        return await _form(request, service, texts, {form.field_at_fault(str(error)) or "": str(error)}, 422)
    return see(f"/jobs/{job_id}?submitted=1")


def _with_earlier_model(service: NodeService, request: dict[str, Any]) -> dict[str, Any]:
    """The form names a job of this site, where the command would name a model's file."""
    if "like" not in request:
        return request
    try:
        held = service.holding(request["like"], False)
    except SkmeansError as error:
        raise OptionError(str(error), {"like": str(error)}) from None
    earlier = as_earlier(Model.model_validate_json(held["models"][0]))
    return request | {"like": earlier | {"job": held["attestation"]["job"]}}


def _preset(option: Option) -> list[str]:
    return [] if option.default is None else [form.as_text(option, option.default)]


async def _form(
    request: Request, service: NodeService, texts: form.Texts, faults: Mapping[str, str], status_code: int = 200
) -> Response:
    offered = {each["name"]: each for each in (await service.datasets())["datasets"]}
    status = service.status()
    dataset = next(iter(texts.get("dataset") or [each["name"] for each in status["datasets"]] or offered), None)
    cohorts = [each for each in status["cohorts"] if service.site in (site["name"] for site in each["sites"])]
    found = offered.get(dataset or "")
    usable = {each["cohort"]: each for each in found["cohorts"]} if found else {}
    able = [each for each in cohorts if each["name"] in usable and usable[each["name"]]["privacy"]]
    cohort = next(iter([each for each in cohorts if each["name"] in texts.get("cohort", ())] or able or cohorts), None)
    sites = [site["name"] for site in cohort["sites"]] if cohort else [site["name"] for site in status["sites"]]
    offers = data_offers(found, sites) if found else []
    clustered = [
        job for job in service.latest_jobs(_EARLIER_JOBS) if job["n_models"] and not job["options"]["describe"]
    ]
    places = {"dataset", *["cohort"] * bool(cohort and cohort["name"]), *(option.name for option in OPTIONS)}
    return page(
        request,
        "study.html",
        status_code,
        datasets=list(offered),
        dataset=dataset,
        cohorts=cohorts,
        cohort=cohort,
        earlier=[job for job in clustered if job["dataset"] == dataset],
        columns=column_choices(found, sites) if found else [],
        may_have_more=not offers or not all(offer["is_complete"] for offer in offers),
        offers=offers,
        refusing_sites=refusing_sites,
        usable=usable.get(cohort["name"]) if cohort else None,
        groups={group: [option for option in OPTIONS if option.group == group] for group in GROUPS},
        texts=texts,
        filled=[each.name for each in OPTIONS if list(texts.get(each.name, ())) not in ([], [""], _preset(each))],
        labels={name: name.capitalize() for name in CHOSEN_FIRST} | {each.name: each.label for each in OPTIONS},
        faults={name: cause for name, cause in faults.items() if name in places},
        other_faults=[cause for name, cause in faults.items() if name not in places],
        TYPED=form.TYPED,
        as_text=form.as_text,
    )
