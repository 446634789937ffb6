"""A collection's stored record, checked against its declaration and against what it is to be used for."""

from skmeans_node.contributions.terms import FrozenSet
from skmeans_node.node.settings.config import CollectionSettings
from skmeans_node.node.site import Site
from skmeans_node.node.store import accounts, uploads
from skmeans_node.node.store.uploads import CollectionRecord
from skmeans_node.spec.errors import Refusal


def current_record(site: Site, name: str, settings: CollectionSettings) -> CollectionRecord:
    terms, stored = settings.terms(name), uploads.record(site.store, name)
    if stored is not None and stored.terms != terms:
        raise Refusal(
            f"the collection '{name}' has contributions, and was then declared otherwise than now "
            f"({stored.terms.difference(terms)}); put that back in site.toml, or give the new one another name"
        )
    return stored or CollectionRecord(terms=terms)


def unerased(record: CollectionRecord) -> CollectionRecord:
    if record.state == "erased":
        raise Refusal(f"the shares of the collection '{record.terms.name}' were erased at this holder")
    return record


def require_unused(site: Site, name: str) -> None:
    """A restored backup can make a closed collection seem open, but the count of the jobs that it served is kept."""
    if accounts.jobs_used(site.store, name):
        raise Refusal(
            f"'{name}' has served jobs, so it takes no more contributions and cannot be closed anew. After a restore, "
            f"`skmeans close {name}` recovers it from the other holder; a new collection needs a name of its own"
        )


def frozen_set(site: Site, name: str, settings: CollectionSettings) -> FrozenSet:
    record = unerased(current_record(site, name, settings))
    if record.frozen is None:
        raise Refusal(f"the collection '{name}' is not closed yet; a holder's steward can run `skmeans close {name}`")
    return record.frozen
