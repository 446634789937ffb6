"""The collections that a site holds, and its share of each upload."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from typing import Literal, NamedTuple

from pydantic import Field

from skmeans_node.contributions.terms import CollectionTerms, FrozenSet
from skmeans_node.node.store.database import Database
from skmeans_node.node.store.jobs import Store
from skmeans_node.spec.wire import Message, decode, digest, encode

_IN_ORDER = "WHERE collection = ? ORDER BY invitation, receipt"


class CollectionRecord(Message):
    """It is written with the first upload, and from then on the terms cannot change."""

    terms: CollectionTerms
    state: Literal["open", "closing", "closed", "erased"] = "open"
    frozen: FrozenSet | None = None
    lost: list[int] = Field(default=[0, 0])  # contributions with a receipt that the first holder lacks, and the second


class Upload(NamedTuple):
    invitation: bytes
    receipt: bytes
    n_rows: int
    received: int  # in seconds since 1970
    share: bytes


def record(store: Store, name: str) -> CollectionRecord | None:
    rows = store.db.get("collections", "WHERE name = ?", name)
    return decode(rows[0][1], CollectionRecord) if rows else None


def records(store: Store) -> list[CollectionRecord]:
    return [decode(stored, CollectionRecord) for _, stored in store.db.get("collections", "ORDER BY name")]


def save(store: Store, collection: CollectionRecord) -> None:
    with store.transaction():
        store.db.put("collections", collection.terms.name, encode(collection))


def add(store: Store, name: str, upload: Upload) -> None:
    with store.transaction():
        store.db.put("uploads", name, *upload)


def of_invitation(store: Store, name: str, invitation: bytes) -> list[Upload]:
    rows = store.db.get("uploads", "WHERE collection = ? AND invitation = ?", name, invitation)
    return [Upload(*row[1:]) for row in rows]


def count_invitations(store: Store, name: str) -> int:
    return int(store.db.value("SELECT COUNT(DISTINCT invitation) FROM uploads WHERE collection = ?", name))


def count_rows(store: Store, name: str) -> int:
    return int(store.db.value("SELECT TOTAL(n_rows) FROM uploads WHERE collection = ?", name))


def rows_by_receipt(store: Store, name: str) -> dict[bytes, int]:
    return dict(store.db.run("SELECT receipt, n_rows FROM uploads WHERE collection = ?", name))


def receipts(store: Store, name: str) -> dict[bytes, bytes]:
    """Map each receipt to its invitation, in the order of the invitations."""
    return dict(store.db.run(f"SELECT receipt, invitation FROM uploads {_IN_ORDER}", name))


def remove(store: Store, name: str, by_receipt: Iterable[tuple[bytes, bytes]]) -> None:
    for receipt, invitation in by_receipt:
        for table in ("uploads", "paired"):
            clause = "WHERE collection = ? AND invitation = ? AND receipt = ?"
            store.db.run(f"DELETE FROM {table} {clause}", name, invitation, receipt)


def remove_all(store: Store, name: str) -> None:
    for table in ("uploads", "paired", "withdrawn"):
        store.db.run(f"DELETE FROM {table} WHERE collection = ?", name)


def paired(store: Store, name: str) -> set[bytes]:
    """At the first holder: for each invitation, the last receipt that the second was seen to have."""
    return {receipt for (receipt,) in store.db.run("SELECT receipt FROM paired WHERE collection = ?", name)}


def note_paired(store: Store, name: str, by_receipt: Mapping[bytes, bytes]) -> None:
    with store.transaction():
        for receipt, invitation in by_receipt.items():
            store.db.run("INSERT OR REPLACE INTO paired VALUES (?, ?, ?)", name, invitation, receipt)


def withdrawn(store: Store, name: str) -> set[bytes]:
    return {receipt for (receipt,) in store.db.run("SELECT receipt FROM withdrawn WHERE collection = ?", name)}


def withdrawn_of(store: Store, name: str, invitation: bytes) -> list[bytes]:
    rows = store.db.run("SELECT receipt FROM withdrawn WHERE collection = ? AND invitation = ?", name, invitation)
    return [receipt for (receipt,) in rows]


def note_withdrawn(store: Store, name: str, by_receipt: Mapping[bytes, bytes]) -> None:
    for receipt, invitation in by_receipt.items():
        store.db.run("INSERT OR IGNORE INTO withdrawn VALUES (?, ?, ?)", name, invitation, receipt)


def digest_of_receipts(in_order: Sequence[bytes]) -> bytes:
    return digest("receipts", b"".join(in_order))


def shares(store: Store, frozen: FrozenSet) -> list[tuple[int, bytes]]:
    """Read each contribution's number of rows and its share. It blocks, and has a connection of its own."""
    with closing(Database(store.db.path, read_only=True)) as db:
        rows = db.get("uploads", _IN_ORDER, frozen.terms.name)
        if digest_of_receipts([row[2] for row in rows]) != frozen.receipts:
            raise db.damaged(f"the contributions to '{frozen.terms.name}' are not those that it was closed on")
    return [(n_rows, share) for _, _, _, n_rows, _, share in rows]
