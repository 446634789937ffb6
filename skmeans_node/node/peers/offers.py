"""What a site offers to the others, and the catalogue that puts all their offers side by side.

An offer holds a dataset's settings, and its table's columns where they may be told. The catalogue shows where the
sites differ, and what a job of each cohort could use.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from skmeans_node.crypto.roster import Roster
from skmeans_node.methods.offers import (
    Aspect,
    DatasetOffer,
    OfferedColumn,
    Offers,
    default_columns,
    differences,
    may_filter,
)
from skmeans_node.methods.registry import looks_at_values
from skmeans_node.node.settings.config import Dataset
from skmeans_node.spec.fields import Privacy
from skmeans_node.spec.policy import EVERY_COLUMN
from skmeans_node.spec.views import Catalogue, DifferenceView, OfferedDataset, SiteOffer, UsableView
from skmeans_node.tables.names import key_of, looks_like_id, unit_in_header

if TYPE_CHECKING:
    from skmeans_node.tables.column import Column


_WITH_LABELS = (".sav", ".zsav", ".por", ".dta", ".sas7bdat", ".xpt")  # their value labels can make categories
_ALWAYS: tuple[Aspect, ...] = ("offered", "levels", "unit")
_BOUNDED: Privacy = "dp"


def tells_of_table(dataset: Dataset) -> bool:
    """An offer does if a job would learn the columns with no steward asked. Under dp, one row could tip them."""
    return dataset.has_table and dataset.approval == "automatic" and looks_at_values(dataset)


def offer_of(name: str, dataset: Dataset, asker: str, table: Sequence[Column] | None) -> DatasetOffer:
    bounds = {key_of(column): list(pair) for column, pair in dataset.bounds.items()}
    columns = _declared(dataset) if table is None else [_as_read(column, dataset) for column in table]
    return DatasetOffer(
        name=name,
        dealer=dataset.dealer,
        is_collection=dataset.is_collection,
        privacy=dataset.privacy,
        modes=dataset.modes,
        approval=dataset.approval,
        may_submit=dataset.submitters is None or asker in dataset.submitters,
        columns=[
            each
            if each.levels
            else each.model_copy(update={"bounds": bounds.get(key_of(each.name), bounds.get(EVERY_COLUMN))})
            for each in columns
        ],
        is_listed=dataset.columns is not None,
        may_have_labels=_may_have_labels(dataset),
        is_complete=dataset.dealer or dataset.columns is not None or table is not None,
        filters=dataset.filters,
        id_columns=dataset.id_columns,
        other_bounds=bounds.get(EVERY_COLUMN),
    )


def _may_have_labels(dataset: Dataset) -> bool:
    return (dataset.path or "").lower().endswith(_WITH_LABELS)


def _as_read(column: Column, dataset: Dataset) -> OfferedColumn:
    is_left_out = not column.is_measurement or (dataset.columns is None and (column.is_text or column.is_row_number))
    return OfferedColumn(name=column.name, levels=list(column.levels), unit=column.unit, is_default=not is_left_out)


def _declared(dataset: Dataset) -> list[OfferedColumn]:
    levels = {key_of(name): list(each) for name, each in dataset.categories.items()}
    units = {key_of(name): unit for name, unit in dataset.units.items()}
    multiplied = set(map(key_of, dataset.multiply))  # a header's unit no longer holds for those
    named = [*dataset.categories, *dataset.units, *(name for name in dataset.bounds if name != EVERY_COLUMN)]
    undeclared: list[str] | None = None if _may_have_labels(dataset) else []
    return [
        OfferedColumn(
            name=name,
            levels=levels.get(key, undeclared),
            unit=units.get(key, None if key in multiplied else unit_in_header(name)),
            is_default=not looks_like_id(name),
        )
        for key, name in {key_of(name): name for name in dataset.columns or named}.items()
    ]


def catalogue(own: str, roster: Roster, by_site: Mapping[str, Sequence[DatasetOffer]]) -> Catalogue:
    by_name: dict[str, dict[str, DatasetOffer]] = {}
    for site in roster.names:
        for offer in by_site.get(site, ()):
            by_name.setdefault(offer.name, {})[site] = offer
    ours = roster.groups_of(own)
    datasets = [
        OfferedDataset(
            name=name,
            sites=[_site_offer(site, offer) for site, offer in offers.items()],
            cohorts=[_usable(cohort, own, sites, offers, by_site) for cohort, sites in ours.items()],
            differences=_differences({site: offer for site, offer in offers.items() if not offer.dealer}),
        )
        for name, offers in sorted(by_name.items())
    ]
    return Catalogue(datasets=datasets, unheard=[site for site in roster.names if site not in by_site])


def _site_offer(site: str, offer: DatasetOffer) -> SiteOffer:
    return SiteOffer(
        site=site,
        dealer=offer.dealer,
        privacy=list(offer.privacy),
        modes=list(offer.modes),
        approval=offer.approval,
        may_submit=offer.may_submit,
        is_complete=offer.is_complete,
        columns=[
            {"name": each.name, "levels": each.levels, "unit": each.unit, "bounds": each.bounds}
            for each in offer.columns
            if each.is_default
        ],
    )


def _differences(offers: Offers) -> list[DifferenceView]:
    names, bounded = default_columns(offers), {site: each for site, each in offers.items() if _BOUNDED in each.privacy}
    found = [*differences(offers, names, _ALWAYS), *differences(bounded, names, ["bounds"])]
    return [DifferenceView(column=each.column, what=each.aspect, by_site=each.by_site) for each in found]


def _usable(cohort: str | None, own: str, sites: list[str], of_all: Offers, heard: Mapping[str, object]) -> UsableView:
    """Say what a job on rows can use. A sealed job that is split by columns can use every site's columns."""
    problems = [f"{site} did not answer" for site in sites if site not in heard]
    problems += [f"{site} does not offer it" for site in sites if site in heard and site not in of_all]
    problems += [
        f"{site} does not let {own} submit" for site in sites if site in of_all and not of_all[site].may_submit
    ]
    offers = {site: of_all[site] for site in sites if site in of_all and not of_all[site].dealer}
    if any(site in heard and site not in of_all for site in sites) or not offers:
        return UsableView(cohort=cohort, privacy=[], columns=[], dp_columns=[], filters=[], problems=problems)
    privacy = [
        level for level in next(iter(offers.values())).privacy if all(level in each.privacy for each in offers.values())
    ]
    if not privacy:
        problems.append("no privacy level is allowed at all of its sites")
    names = default_columns(offers)
    unfit = differences(offers, names, _ALWAYS)
    columns = [name for name in names if name not in {each.column for each in unfit}]
    unbounded = {each.column for each in differences(offers, columns, ["bounds"])}
    bounded = [
        name
        for name in columns
        if name not in unbounded
        and all((each := offer.column(name)) and (each.levels or each.bounds) for offer in offers.values())
    ]
    return UsableView(
        cohort=cohort,
        privacy=list(privacy),
        columns=columns,
        dp_columns=bounded if _BOUNDED in privacy else [],
        filters=[name for name in columns if all(may_filter(offer.filters, name) for offer in offers.values())],
        problems=[*problems, *map(str, unfit)],
    )
