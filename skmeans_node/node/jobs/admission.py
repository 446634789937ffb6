"""Whether a site could take a job now, as far as its settings and accounts tell. The table stays unread."""

from collections.abc import Iterator, Mapping

from skmeans_node.crypto.signed import JobBody
from skmeans_node.methods.method import Circumstances
from skmeans_node.methods.offers import DatasetOffer, refusals, unoffered
from skmeans_node.methods.registry import method_of
from skmeans_node.node.accounts.allowance import check_allowance
from skmeans_node.node.accounts.budget import StoredLedger, prices
from skmeans_node.node.settings.config import Dataset
from skmeans_node.node.site import Site
from skmeans_node.spec.errors import Refusal, SkmeansError


def permitted_dataset(site: Site, job: JobBody) -> Dataset:
    """Raises unless the dataset's policy allows the job."""
    name = job.spec.dataset
    dataset = site.machine.datasets().get(name)
    if dataset is None:
        raise Refusal(f"it offers no dataset named '{name}'", rule="datasets")
    dataset.check_submitter(job.submitter, name)
    is_exposed, is_unverified = site.name in site.roster.exposed, not site.verifies_models(job.spec)
    circumstances = Circumstances(dataset.dask is not None, dataset.is_collection, is_exposed, is_unverified)
    method_of(job.spec).check(job, dataset, circumstances)
    return dataset


def check_accounts(site: Site, job: JobBody, dataset: Dataset) -> None:
    check_allowance(site, job, dataset)
    if job.spec.is_paid_from_budget:
        StoredLedger(site.store, site.audit, job).check(dataset, *prices(job, dataset))


def obstacle_to(site: Site, job: JobBody) -> SkmeansError | None:
    """What would end the job here, if it were approved or submitted now."""
    try:
        check_accounts(site, job, permitted_dataset(site, job))
    except SkmeansError as error:
        return error
    return None


def objections_to(site: Site, job: JobBody, heard: Mapping[str, DatasetOffer | None]) -> Iterator[SkmeansError]:
    """Before it is submitted. Of the other sites' rules it knows only those that their offers tell."""
    if obstacle := obstacle_to(site, job):
        yield SkmeansError(f"{site.name} would refuse the job: {obstacle}", option=obstacle.option)
    answered = {name: heard[name] for name in job.sites if name in heard}
    offers = {name: offer for name, offer in answered.items() if offer and not offer.dealer}
    yield from refusals(job.spec, offers)
    if not all(map(answered.get, job.sites)):
        return
    yield from unoffered(job.spec, offers)
    method, dealers = method_of(job.spec), answered.keys() - offers.keys()
    try:
        method.check_offers(job.spec, offers)
        holders = [name for name, offer in offers.items() if offer.is_collection]
        method.check_roles(job.spec, permitted_dataset(site, job), site.name, job.sites, dealers, holders)
    except SkmeansError as error:
        yield error
