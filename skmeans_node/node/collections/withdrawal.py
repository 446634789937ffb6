"""Destroying shares: one contribution's before its collection closes, or a whole collection's at any time.

A withdrawn upload leaves only its receipt and its invitation's id, so that it is not taken for a lost one.
"""

from collections.abc import Mapping

from skmeans_node.node.site import Site
from skmeans_node.node.store import uploads
from skmeans_node.node.store.uploads import CollectionRecord
from skmeans_node.spec.errors import Refusal

_BACKUPS = "backups from before now still hold this site's shares"


def withdraw(site: Site, name: str, invitation: bytes, by: str | None) -> int:
    """Every try with that invitation. It returns how many there were. `by` is None for the contributor."""
    if (record := uploads.record(site.store, name)) is not None and record.state in ("closing", "closed"):
        raise Refusal(
            f"the collection '{name}' is {record.state}, so no single contribution can be taken out of it. A "
            f"holder's steward can destroy all of it with `skmeans erase {name}`"
        )
    tries = {each.receipt: invitation for each in uploads.of_invitation(site.store, name, invitation)}
    delete_uploads(site, name, tries, "withdrawn", by)
    return len(tries)


def delete_uploads(site: Site, name: str, by_receipt: Mapping[bytes, bytes], event: str, by: str | None) -> None:
    if by_receipt:
        with site.store.transaction():
            uploads.remove(site.store, name, by_receipt.items())
            uploads.note_withdrawn(site.store, name, by_receipt)
            receipts = [receipt.hex() for receipt in by_receipt]
            site.audit.append(event, dataset=name, receipts=receipts, by=by, remains=_BACKUPS)
        if not site.store.db.in_transaction:
            site.checkpoints.publish()
            site.store.db.forget()


def erase(site: Site, record: CollectionRecord, by: str) -> int:
    """It returns the number of contributors. The name stays taken, so that the collection cannot begin again."""
    store, name = site.store, record.terms.name
    n_contributors = uploads.count_invitations(store, name)
    with store.transaction():
        uploads.remove_all(store, name)
        uploads.save(store, CollectionRecord(terms=record.terms, state="erased"))
        site.audit.append("erased", dataset=name, contributors=n_contributors, by=by, remains=_BACKUPS)
    site.checkpoints.publish()
    store.db.forget()
    return n_contributors
