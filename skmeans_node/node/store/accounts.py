"""The stored accounts: each dataset's charges and spending, the questions answered, checkpoints and audit entries."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from pathlib import Path

from skmeans_node.node.store.database import Database
from skmeans_node.node.store.jobs import Store
from skmeans_node.spec.errors import ConfigError

_BATCH = 1_000


def jobs_used(store: Store, dataset: str) -> int:
    return store.db.value("SELECT sum(cost) FROM charges WHERE dataset = ? AND NOT renewed", dataset) or 0


def charge_of(store: Store, job_id: str) -> int:
    return store.db.value("SELECT cost FROM charges WHERE job = ?", job_id) or 0


def is_charged(store: Store, job_id: str) -> bool:
    return charge_of(store, job_id) > 0


def charge(store: Store, job_id: str, dataset: str, cost: int) -> None:
    store.db.run("INSERT INTO charges VALUES (?, ?, ?, 0)", job_id, dataset, cost)


def renew(store: Store, dataset: str) -> None:
    store.db.run("UPDATE charges SET renewed = 1 WHERE dataset = ?", dataset)


def is_answered(store: Store, question: bytes) -> bool:
    return bool(store.db.value("SELECT 1 FROM answered WHERE question = ?", question))


def note_answered(store: Store, question: bytes) -> None:
    store.db.run("INSERT OR IGNORE INTO answered VALUES (?)", question)


def spending_on(store: Store, dataset: str) -> list[tuple[float, int, bool]]:
    """Give each job's price, the parts of that which it has spent, and whether it has ended."""
    under_way = _under_way(store)
    rows = store.db.get("spending", "WHERE dataset = ?", dataset)
    return [(rho, parts, job_id not in under_way) for job_id, _, rho, parts in rows]


def spending_of(store: Store, job_id: str) -> list[tuple[float, int]]:
    return [row[2:] for row in store.db.get("spending", "WHERE job = ?", job_id)]


def spend(store: Store, job_id: str, dataset: str, rho: float, parts: int) -> None:
    store.db.put("spending", job_id, dataset, float(rho), parts)


def confirmed_columns(store: Store, dataset: str) -> set[str]:
    return {key for (key,) in store.db.run("SELECT column_key FROM confirmed WHERE dataset = ?", dataset)}


def confirm_column(store: Store, dataset: str, key: str) -> None:
    store.db.run("INSERT OR IGNORE INTO confirmed VALUES (?, ?)", dataset, key)


def newest_charges(store: Store, most: int) -> list[tuple[str, str, int]]:
    return store.db.run("SELECT job, dataset, cost FROM charges WHERE NOT renewed ORDER BY rowid DESC LIMIT ?", most)


def newest_spending(store: Store, most: int, all_parts: int) -> list[tuple[str, str, float, int]]:
    """A job under way is given with `all_parts`, which it may yet spend."""
    under_way, rows = _under_way(store), store.db.get("spending", "ORDER BY rowid DESC LIMIT ?", most)
    return [(job, dataset, rho, all_parts if job in under_way else parts) for job, dataset, rho, parts in rows]


def take_back(
    store: Store, charges: Iterable[tuple[str, str, int]], spending: Iterable[tuple[str, str, float, int]]
) -> list[str]:
    """Enter what the store lacks of these, and return the jobs concerned."""
    jobs = set()
    for job_id, dataset, cost in charges:
        if not is_charged(store, job_id):
            charge(store, job_id, dataset, cost)
            jobs.add(job_id)
    for job_id, dataset, rho, parts in spending:
        if parts > sum(known for _, known in spending_of(store, job_id)):
            spend(store, job_id, dataset, rho, parts)
            jobs.add(job_id)
    return sorted(jobs)


def checkpoint_of(store: Store, site: str) -> bytes:
    return store.db.value("SELECT checkpoint FROM checkpoints WHERE site = ?", site) or b""


def keep_checkpoint(store: Store, site: str, checkpoint: bytes) -> None:
    with store.transaction(flush=False):
        store.db.run("INSERT OR REPLACE INTO checkpoints VALUES (?, ?)", site, checkpoint)


def _under_way(store: Store) -> set[str]:
    return {job_id for (job_id,) in store.db.run("SELECT id FROM jobs WHERE NOT settled")}


def add_entry(store: Store, number: int, entry: str, signature: bytes) -> None:
    store.db.run("INSERT INTO audit VALUES (?, ?, ?)", number, entry, signature)


def last_entry(store: Store) -> tuple[int, str] | None:
    return next(iter(store.db.run("SELECT number, entry FROM audit ORDER BY number DESC LIMIT 1")), None)


def entry_numbered(store: Store, number: int) -> str:
    return store.db.value("SELECT entry FROM audit WHERE number = ?", number) or ""


def notes_loss_of(store: Store, entry_hash: str) -> bool:
    return bool(store.db.value("SELECT 1 FROM audit WHERE json_extract(entry, '$.had_hash') = ?", entry_hash))


def last_entry_of(store: Store, event: str) -> str | None:
    query = "SELECT entry FROM audit WHERE json_extract(entry, '$.event') = ? ORDER BY number DESC LIMIT 1"
    entry: str | None = store.db.value(query, event)
    return entry


def read_entries(path: Path) -> Iterator[tuple[str, bytes]]:
    """Read each entry and its signature, whether or not the node is running."""
    if not path.exists():
        raise ConfigError(f"there is no audit log in {path}; has the node ever run?")
    query, number = "SELECT number, entry, signature FROM audit WHERE number > ? ORDER BY number LIMIT ?", -(2**63)
    with closing(Database(path, read_only=True)) as db:
        while rows := db.run(query, number, _BATCH):
            yield from (row[1:] for row in rows)
            number = rows[-1][0]
