"""The sites' offers, as the choices of the study form."""

from collections.abc import Collection
from dataclasses import dataclass

from skmeans_node.methods.offers import key_of
from skmeans_node.service.http.console.options import Option
from skmeans_node.spec.views import ColumnOffer, OfferedDataset, SiteOffer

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
    return between.join(names[:_MOST_NAMED]) + f" and {n_more} more" * (n_more > 0)
