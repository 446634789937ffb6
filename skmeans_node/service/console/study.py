"""The page on which an analyst fills in a study."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

from fastapi import APIRouter, Request
from starlette.responses import Response

from skmeans_node.service.console import form
from skmeans_node.service.console.rendering import page, see
from skmeans_node.service.errors import OptionError
from skmeans_node.service.http.gate import Anyone, Service
from skmeans_node.service.node_service import NodeService
from skmeans_node.service.options import spec_of
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.option import GROUPS, Option
from skmeans_node.spec.views import ColumnOffer, OfferedDataset, SiteOffer
from skmeans_node.tables.names import key_of

router = APIRouter()

_EARLIER_JOBS = 100


@router.get("/new")
async def new_study(request: Request, service: Service, again: str | None = None) -> Response:
    """With `again`, it is filled in as that job was, with any refusal beside its field."""
    if again is None:
        return await _form(
            request, service, {name: request.query_params.getlist(name) for name in (*form.CHOSEN_FIRST, "apply")}, {}
        )
    view = service.job(again)
    faults = {}
    if view["state"] in ("refused", "failed") and view["message"]:
        # A denial is in a steward's own words, and names no option.
        faults[view["option"] or ""] = view["message"]
    return await _form(request, service, form.texts_from(service.chosen_options(again)), faults)


@router.post("/new")
async def submit(request: Request, service: Service, user: Anyone) -> Response:
    posted = await request.form(max_files=0, max_fields=3 * limits.MAX_FEATURES, max_part_size=limits.MAX_FRAME_BYTES)
    texts = {name: list(map(str, posted.getlist(name))) for name in posted}
    try:
        job_id = service.submit(spec_of(service.with_own_models(form.request_from(texts))), user.name)
    except OptionError as error:
        return await _form(request, service, texts, error.fields, 422)
    except SkmeansError as error:
        return await _form(request, service, texts, {error.option or "": str(error)}, 422)
    return see(f"/jobs/{job_id}?submitted=1")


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
        job
        for job in service.latest_jobs(_EARLIER_JOBS)
        if job["n_models"] and not (job["options"]["describe"] or job["options"]["apply"])
    ]
    places = {
        "dataset",
        *(["cohort"] if cohort and cohort["name"] else []),
        *(option.name for option in form.form_options()),
    }
    return page(
        request,
        "study.html",
        status_code,
        datasets=list(offered),
        dataset=dataset,
        cohorts=cohorts,
        cohort=cohort,
        earlier=[job for job in clustered if job["dataset"] == dataset],
        models=[
            (job, k) for job in clustered for k in [None, *(service.ks_of(job["id"]) if job["n_models"] > 1 else ())]
        ],
        columns=column_choices(found, sites) if found else [],
        may_have_more=not offers or not all(offer["is_complete"] for offer in offers),
        offers=offers,
        refusing_sites=refusing_sites,
        usable=usable.get(cohort["name"]) if cohort else None,
        groups={group: [option for option in form.form_options() if option.group == group] for group in GROUPS},
        texts=texts,
        filled=[
            each.name for each in form.form_options() if list(texts.get(each.name, ())) not in ([], [""], _preset(each))
        ],
        labels={name: name.capitalize() for name in form.CHOSEN_FIRST}
        | {each.name: each.label for each in form.form_options()},
        faults={name: form.in_forms_words(cause) for name, cause in faults.items() if name in places},
        other_faults=[
            form.in_forms_words(cause) if name else cause for name, cause in faults.items() if name not in places
        ],
        TYPED=form.TYPED,
        HOW_TO_ENTER=form.HOW_TO_ENTER,
    )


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
            caution = _DIFFERING.get(difference["what"], f"not offered at {_some(lacking, ', ')}")
            cautions.setdefault(key_of(difference["column"]), caution)
    return [ColumnChoice(each["name"], _detail(each), cautions.get(key, "")) for key, each in columns.items()]


def refusing_sites(option: Option, value: str, offers: list[SiteOffer]) -> str:
    """Those whose steward does not allow this choice. It is empty for an option of which offers say nothing."""
    allowed = {offer["site"]: {"privacy": offer["privacy"], "mode": offer["modes"]} for offer in offers}
    refusing = [site for site, rules in allowed.items() if value not in rules.get(option.name, [value])]
    return "any site" if offers and len(refusing) == len(offers) else _some(refusing, ", ")


def _detail(column: ColumnOffer) -> str:
    detail = _some(column["levels"] or [], " / ") or column["unit"] or ""
    return "" if detail in column["name"] else detail


def _some(names: list[str], between: str) -> str:
    n_more = len(names) - _MOST_NAMED
    return between.join(names[:_MOST_NAMED]) + (f" and {n_more} more" if n_more > 0 else "")
