"""The page on which an analyst fills in a study."""

import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from urllib.parse import urlencode

from fastapi import APIRouter, Request
from starlette.responses import Response

from skmeans_node.content.numbers import listed
from skmeans_node.node.jobs.admission import objections_to
from skmeans_node.service.console import form
from skmeans_node.service.console.drafts import Draft, Texts, draft_id_of, drafts_of, posted_texts, with_draft
from skmeans_node.service.console.rendering import page, see
from skmeans_node.service.console.review import reviewed
from skmeans_node.service.costs import budget_standing, cost_in_words
from skmeans_node.service.http.gate import Anyone, Service
from skmeans_node.service.node_service import NodeService
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.option import GROUPS, Option
from skmeans_node.spec.views import OPEN_STATES, ColumnOffer, JobView, OfferedDataset, SiteOffer
from skmeans_node.tables.names import key_of

router = APIRouter()

_EARLIER_JOBS = 100
_REFUSAL_SECONDS = 2.0  # so long a submission waits for the sites, since a page with no script would miss their refusal


@router.get("/new")
async def new_study(request: Request, service: Service, again: str | None = None) -> Response:
    """With `again`, it is filled in as that job was, with any refusal beside its field."""
    if "draft" not in request.query_params:
        return see(with_draft(str(request.url), draft_id_of(request)))
    draft, ended = drafts_of(request).find(request), None
    if draft is None and again is not None:
        view, texts = service.job(again), form.texts_from(service.chosen_options(again))
        ended = view if view["state"] in ("refused", "failed") else None
        draft = Draft(texts, {view["option"] or "": view["message"] or ""} if ended else {})
    draft = draft or Draft({"apply": request.query_params.getlist("apply")})
    chosen = {name: [text] for name in form.CHOSEN_FIRST if (text := request.query_params.get(name))}
    return await _form(request, service, replace(draft, texts={**draft.texts, **chosen}), ended)


@router.post("/new")
async def submit(request: Request, service: Service, user: Anyone) -> Response:
    """Its other buttons choose a dataset or a cohort, or only check the study."""
    texts, drafts, draft_id = await posted_texts(request), drafts_of(request), draft_id_of(request)
    button, _, value = "".join(texts.pop("button", ())).partition(":")
    if button in form.CHOSEN_FIRST:
        drafts.keep(request, draft_id, Draft(texts := texts | {button: [value]}))
        return see(f"{_address(texts, draft_id)}#field-{button}")
    offers = await service.offers_of("".join(texts.get("dataset", ())))
    spec, faults = reviewed(service, texts, partial(service.objections, heard=offers))
    if spec is None or button == "check":
        drafts.keep(request, draft_id, Draft(texts, faults))
        return see(_address(texts, draft_id) + ("" if faults else "#cost"))
    earlier = drafts.find(request) or Draft({})
    if earlier.job and earlier.job in service.jobs.open and earlier.texts == texts:  # a second click
        job_id = earlier.job
    else:
        job_id = service.submit(spec, user.name)
    drafts.keep(request, draft_id, Draft(texts, job=job_id))
    deadline = time.monotonic() + _REFUSAL_SECONDS
    while time.monotonic() < deadline and _may_end_soon(await service.next_view(job_id)):
        pass
    return see(f"/jobs/{job_id}?submitted=1")


@router.post("/new/cost")
async def cost(request: Request, service: Service) -> Response:
    """The page's script sends the form as it is typed, which also keeps it."""
    texts, drafts = await posted_texts(request), drafts_of(request)
    if (earlier := drafts.find(request) or Draft({})).texts != texts:
        faults = {name: cause for name, cause in earlier.faults.items() if earlier.texts.get(name) == texts.get(name)}
        drafts.keep(request, draft_id_of(request), Draft(texts, faults))
    return page(request, "cost.html", costs=_costs(service, texts))


def _address(texts: Texts, draft_id: str) -> str:
    chosen = {name: text for name in form.CHOSEN_FIRST for text in texts.get(name, ())}
    return with_draft(f"/new?{urlencode(chosen)}", draft_id)


def _may_end_soon(job: JobView) -> bool:
    return job["state"] in OPEN_STATES and not any(each["doing"] in ("approval", "gone") for each in job["awaited"])


def _costs(service: NodeService, texts: Texts) -> list[str]:
    with suppress(SkmeansError):
        if spec := reviewed(service, texts, lambda _: ())[0]:
            others = "Each other site charges its own accounts, whose state it does not tell."
            job = service.jobs.signed(spec).job
            refusals = [f"{form.in_forms_words(str(each))}." for each in objections_to(service.jobs.site, job, {})]
            return [*refusals, *cost_in_words(service.cost(job)), others]
    told = ["The cost shows once the study is filled in, and has no mistake."]
    for own in (each for each in service.status()["datasets"] if each["name"] in texts.get("dataset", ())):
        told.append(f"At this site, the dataset has used {own['jobs_used']:,} of its {own['max_jobs']:,} jobs.")
        told += budget_standing(own["budget"])[:1] if own["budget"] else []
    return told


def _preset(option: Option) -> list[str]:
    return [] if option.default is None else [form.as_text(option, option.default)]


async def _form(request: Request, service: NodeService, draft: Draft, ended: JobView | None) -> Response:
    """`ended` is the job whose refusal or failure the draft's faults are."""
    offered = {each["name"]: each for each in (await service.datasets())["datasets"]}
    status, texts = service.status(), draft.texts
    dataset = next(iter(texts.get("dataset") or [each["name"] for each in status["datasets"]] or offered), None)
    cohorts = [each for each in status["cohorts"] if service.site in (site["name"] for site in each["sites"])]
    found = offered.get(dataset or "")
    usable = {each["cohort"]: each for each in found["cohorts"]} if found else {}
    able = [each for each in cohorts if each["name"] in usable and usable[each["name"]]["privacy"]]
    cohort = next(iter([each for each in cohorts if each["name"] in texts.get("cohort", ())] or able or cohorts), None)
    sites = [site["name"] for site in cohort["sites"]] if cohort else [site["name"] for site in status["sites"]]
    offers = data_offers(found, sites) if found else []
    chosen = {"dataset": [dataset or ""], "cohort": [cohort["name"]] if cohort and cohort["name"] else []}
    labels = {name: name.capitalize() for name, given in chosen.items() if given}
    labels |= {each.name: each.label for each in form.form_options()}
    # A denial is in a steward's own words, and names no option.
    faults = {name: form.in_forms_words(cause) if name else cause for name, cause in draft.faults.items()}
    faults = {name: cause.removeprefix(f"“{labels.get(name)}”: ") for name, cause in faults.items()}
    return page(
        request,
        "study.html",
        status=status,
        datasets=list(offered),
        dataset=dataset,
        cohorts=cohorts,
        cohort=cohort,
        models=_own_models(service),
        columns=column_choices(found, sites) if found else [],
        may_have_more=not offers or not all(offer["is_complete"] for offer in offers),
        offers=offers,
        refusing_sites=refusing_sites,
        usable=usable.get(cohort["name"]) if cohort else None,
        groups={group: [option for option in form.form_options() if option.group == group] for group in GROUPS},
        draft_id=draft_id_of(request),
        texts=texts,
        filled=[
            each.name for each in form.form_options() if list(texts.get(each.name, ())) not in ([], [""], _preset(each))
        ],
        labels=labels,
        faults={name: faults[name] for name in labels if name in faults},
        other_faults=[cause for name, cause in faults.items() if name not in labels],
        ended=ended,
        ended_costs=cost_in_words(service.cost(service.record(ended["id"]).job), ended["state"]) if ended else [],
        costs=_costs(service, {**texts, **chosen}),
        model_title=form.model_title,
        TYPED=form.TYPED,
        HOW_TO_ENTER=form.HOW_TO_ENTER,
    )


def _own_models(service: NodeService) -> list[tuple[JobView, str, int | None]]:
    """Each with its job, the text that names it, and its k if the job has several."""
    models: list[tuple[JobView, str, int | None]] = []
    for job in service.latest_jobs(_EARLIER_JOBS):
        if job["n_models"] and not (job["options"]["describe"] or job["options"]["apply"]):
            first, *others = service.ks_of(job["id"]) if job["n_models"] > 1 else [None]
            models += [(job, job["id"], first), *((job, f"{job['id']}:{k}", k) for k in others)]
    return models


_MOST_NAMED = 3  # sites or levels, beside a check box
_DIFFERING = {"levels": "the sites' categories differ", "unit": "the sites' units differ"}


@dataclass(frozen=True)
class ColumnChoice:
    name: str
    detail: str = ""  # its unit or its levels
    caution: str = ""  # why a job on rows could not use it


def data_offers(dataset: OfferedDataset, sites: Collection[str]) -> list[SiteOffer]:
    return [offer for offer in dataset["sites"] if offer["site"] in sites and not offer["dealer"]]


def column_choices(dataset: OfferedDataset, sites: Collection[str]) -> list[ColumnChoice]:
    """Every column that one of these sites offers, since a job that is split by columns can use them all."""
    columns: dict[str, ColumnOffer] = {}
    for offer in data_offers(dataset, sites):
        for column in offer["columns"]:
            columns.setdefault(key_of(column["name"]), column)
    cautions: dict[str, str] = {}
    for difference in dataset["differences"]:
        sides = {site: side for site, side in difference["by_site"].items() if site in sites}
        if len(set(sides.values())) > 1 and difference["what"] != "bounds":
            lacking = [site for site, side in sides.items() if side == "not offered"]
            caution = _DIFFERING.get(difference["what"], f"not offered at {listed(lacking, _MOST_NAMED)}")
            cautions.setdefault(key_of(difference["column"]), caution)
    return [ColumnChoice(each["name"], _detail(each), cautions.get(key, "")) for key, each in columns.items()]


def refusing_sites(option: Option, value: str, offers: list[SiteOffer]) -> str:
    """Those whose steward does not allow this choice. It is empty for an option of which offers say nothing."""
    allowed = {offer["site"]: {"privacy": offer["privacy"], "mode": offer["modes"]} for offer in offers}
    refusing = [site for site, rules in allowed.items() if value not in rules.get(option.name, [value])]
    return "any site" if offers and len(refusing) == len(offers) else listed(refusing, _MOST_NAMED)


def _detail(column: ColumnOffer) -> str:
    detail = listed(column["levels"] or [], _MOST_NAMED, " / ") or column["unit"] or ""
    return "" if detail in column["name"] else detail
