"""How two holders compare their uploads, so that both learn of a loss, and a withdrawal reaches both.

A contributor goes to the second holder only after the first. So every upload at the second was acknowledged by both,
and the first notes those as paired, on its word or the contributor's. One that a holder knows to be acknowledged, and
that the other lacks, is lost.
"""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from skmeans_node.contributions.terms import RECEIPT_BYTES, CollectionTerms
from skmeans_node.node.collections.withdrawal import delete_uploads
from skmeans_node.node.site import Site, Tasks
from skmeans_node.node.store import uploads
from skmeans_node.node.store.uploads import CollectionRecord
from skmeans_node.spec.wire import Message

_RETRY_SECONDS, _LONGEST_SECONDS = 1.0, 20.0
_PAUSES = 10  # after a comparison, in its own lengths, since a long list takes the loop a while


class ReceiptLists(Message):
    """Receipts, end to end."""

    acknowledged: bytes
    withdrawn: bytes
    lacking: bytes = b""  # in an answer: of the asker's acknowledged ones
    lost: list[int]  # as the sender last counted them, for the first holder and the second


@dataclass
class Comparisons:
    """It runs one after each change, and again until the other holder answers. Changes in a burst share one."""

    tasks: Tasks
    compare: Callable[[str], Awaitable[bool]]
    _due: set[str] = field(default_factory=set)
    _running: asyncio.Task[None] | None = None

    def schedule(self, collection: str) -> None:
        self._due.add(collection)
        if self._running is None or self._running.done():
            self._running = self.tasks.spawn(self._run())

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        while self._due:
            due, self._due, began = self._due, set(), loop.time()
            unanswered = [name for name in sorted(due) if not await self.compare(name)]
            self._due.update(unanswered)
            await asyncio.sleep(
                _RETRY_SECONDS if unanswered else min(_PAUSES * (loop.time() - began), _LONGEST_SECONDS)
            )


def split_receipts(joined: bytes) -> set[bytes]:
    return {joined[at : at + RECEIPT_BYTES] for at in range(0, len(joined), RECEIPT_BYTES)}


def holdings_of(site: Site, record: CollectionRecord) -> ReceiptLists:
    name = record.terms.name
    return ReceiptLists(
        acknowledged=b"".join(_acknowledged(site, record.terms)),
        withdrawn=b"".join(uploads.withdrawn(site.store, name)),
        lost=record.lost,
    )


def take_in(site: Site, record: CollectionRecord, theirs: ReceiptLists, other: str) -> set[bytes]:
    """Follow the other holder's word. It returns the acknowledged uploads that this one lacks."""
    store, name = site.store, record.terms.name
    own, acknowledged = uploads.receipts(store, name), split_receipts(theirs.acknowledged)
    if record.frozen is None:
        gone = {receipt: own[receipt] for receipt in own.keys() & split_receipts(theirs.withdrawn)}
        delete_uploads(site, name, gone, "withdrawn", by=other)
        if record.terms.holders[0] == site.name:
            newly = (acknowledged & own.keys()) - gone.keys() - uploads.paired(store, name)
            uploads.note_paired(store, name, {receipt: own[receipt] for receipt in newly})
    return acknowledged - own.keys() - uploads.withdrawn(store, name)


def note_losses(site: Site, record: CollectionRecord, lacking_here: set[bytes], theirs: ReceiptLists) -> bool:
    """After `take_in` of an answer. It returns whether the other holder has counted otherwise."""
    lacking_there = split_receipts(theirs.lacking) & _acknowledged(site, record.terms)  # less those sent again since
    counts = [len(lacking_here), len(lacking_there)]
    lost = counts if record.terms.holders[0] == site.name else counts[::-1]
    if lost != record.lost:
        with site.store.transaction():
            uploads.save(site.store, record.model_copy(update={"lost": lost}))
            for holder, now, before in zip(record.terms.holders, lost, record.lost, strict=True):
                if now > before:
                    site.audit.append("lost", dataset=record.terms.name, holder=holder, contributions=now)
    return lost != theirs.lost


def loss_in_words(record: CollectionRecord) -> str:
    losses = [f"{holder} has lost {n:,}" for holder, n in zip(record.terms.holders, record.lost, strict=True) if n]
    return (
        f"{' and '.join(losses)} of the contributions to '{record.terms.name}' that had a receipt, as happens when a "
        "backup is restored. Their contributors can send again with the same invitations, and all others are told that "
        "theirs stands"
    )


def _acknowledged(site: Site, terms: CollectionTerms) -> set[bytes]:
    if terms.holders[0] == site.name:
        return uploads.paired(site.store, terms.name)
    return set(uploads.receipts(site.store, terms.name))
