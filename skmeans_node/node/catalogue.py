"""The sites' offers side by side: what each has, where they differ, and what a job of each cohort could use."""

from collections.abc import Mapping, Sequence

from skmeans_node.crypto.roster import Roster
from skmeans_node.methods.offers import Aspect, DatasetOffer, Offers, default_columns, differences, may_filter
from skmeans_node.spec.fields import Privacy
from skmeans_node.spec.views import Catalogue, DifferenceView, OfferedDataset, SiteOffer, UsableView

_ALWAYS: tuple[Aspect, ...] = ("offered", "levels", "unit")
_BOUNDED: Privacy = "dp"


def catalogue(own: str, roster: Roster, by_site: Mapping[str, Sequence[DatasetOffer]]) -> Catalogue:
    by_name: dict[str, dict[str, DatasetOffer]] = {}
    for site in roster.names:
        for offer in by_site.get(site, ()):
            by_name.setdefault(offer.name, {})[site] = offer
    ours = {name: sites for name, sites in roster.groups.items() if own in sites}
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
    """For a job on rows. A sealed job that is split by columns can use every site's."""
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
