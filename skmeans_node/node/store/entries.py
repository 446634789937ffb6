"""The rows of the audit log."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from skmeans_node.node.store.database import Database
from skmeans_node.node.store.jobs import Store
from skmeans_node.spec.errors import ConfigError

_BATCH = 1_000


def add(store: Store, number: int, entry: str, signature: bytes) -> None:
    store.db.run("INSERT INTO audit VALUES (?, ?, ?)", number, entry, signature)


def last(store: Store) -> tuple[int, str] | None:
    return next(iter(store.db.run("SELECT number, entry FROM audit ORDER BY number DESC LIMIT 1")), None)


def numbered(store: Store, number: int) -> str:
    return store.db.value("SELECT entry FROM audit WHERE number = ?", number) or ""


def notes_loss_of(store: Store, entry_hash: str) -> bool:
    return bool(store.db.value("SELECT 1 FROM audit WHERE json_extract(entry, '$.had_hash') = ?", entry_hash))


def last_of(store: Store, event: str) -> str | None:
    query = "SELECT entry FROM audit WHERE json_extract(entry, '$.event') = ? ORDER BY number DESC LIMIT 1"
    entry: str | None = store.db.value(query, event)
    return entry


def read_entries(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each entry and its signature, whether or not the node is running."""
    if not path.exists():
        raise ConfigError(f"there is no audit log in {path}; has the node ever run?")
    query, number = "SELECT number, entry, signature FROM audit WHERE number > ? ORDER BY number LIMIT ?", -(2**63)
    with closing(Database(path, read_only=True)) as db:
        while rows := db.run(query, number, _BATCH):
            yield from (row[1:] for row in rows)
            number = rows[-1][0]
