"""A site's own count of its audit log and of what it has spent, kept outside its stored state.

Restoring an old `node.db` would refill allowances and budgets. So the site keeps a checkpoint beside its key, and its
peers keep a copy and hand it back on every new link. If the log lacks the entry that a checkpoint names, state was
lost, and the site takes back the charges that the checkpoint lists.

A checkpoint is encrypted and authenticated under the site's noise secret. A peer can neither read nor forge one, and
it outlasts a new key.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import msgpack
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from skmeans_node.crypto.randomness import derive_key
from skmeans_node.crypto.roster import Roster
from skmeans_node.log import log
from skmeans_node.node.accounts.audit import AuditLog, entry_hash
from skmeans_node.node.machine import Machine
from skmeans_node.node.peers.messages import StoreCheckpoint, StoredCheckpoint
from skmeans_node.node.store import Store, StoreError, accounts
from skmeans_node.privacy.dp import PARTS
from skmeans_node.spec.wire import Message, pack

_MOST_JOBS = 20_000  # the newest that were charged, and as many that spent
_PADDED_BYTES = 4_096  # so that its size does not count the jobs
_NONCE_BYTES = 12
_N_KEEPERS = 2  # of a coordinator's checkpoint


class Checkpoint(NamedTuple):
    n_entries: int
    newest_hash: str
    charges: Sequence[tuple[str, str, int]]  # job, dataset, cost; since the last renewal
    spending: Sequence[tuple[str, str, float, int]]  # job, dataset, ρ, parts; a job under way counts in full

    def sealed(self, secret: bytes, nonce: bytes) -> bytes:
        plain = pack(self)
        return nonce + _cipher(secret).encrypt(nonce, plain + bytes(-len(plain) % _PADDED_BYTES), None)

    @classmethod
    def opened(cls, secret: bytes, sealed: bytes) -> "Checkpoint | None":
        try:
            plain = _cipher(secret).decrypt(sealed[:_NONCE_BYTES], sealed[_NONCE_BYTES:], None)
        except (InvalidTag, ValueError):
            return None
        unpacker = msgpack.Unpacker()
        unpacker.feed(plain)
        return cls(*unpacker.unpack())


def _cipher(secret: bytes) -> AESGCM:
    return AESGCM(derive_key(secret, salt=b"", purpose="checkpoint"))


@dataclass
class Checkpoints:
    name: str
    roster: Roster
    store: Store
    audit: AuditLog
    machine: Machine
    send: Callable[[str, Message], None]

    def __post_init__(self) -> None:
        self._keepers = {peer for sites in self.roster.groups.values() for peer in self._keepers_among(sites)}
        self._compared: set[str] = set()  # no peer gets a checkpoint before we have seen the one that it would replace
        self._newest: tuple[int, StoreCheckpoint] | None = None

    def _keepers_among(self, sites: Sequence[str]) -> Sequence[str]:
        if self.name not in sites:
            return []
        return sites[1 : 1 + _N_KEEPERS] if sites[0] == self.name else sites[:1]

    def start(self) -> bool:
        """Return whether spending had to be taken back."""
        return self._catch_up(self.machine.read_checkpoint(), self.name)

    def publish(self, sites: Sequence[str] = ()) -> None:
        """Call it after a commit. Only a job's own sites get it, since its arrival tells that something happened."""
        try:
            message = self._current()
        except (StoreError, OSError):
            log("cannot write the checkpoint", level="error")
            return
        for peer in self._compared.intersection(self._keepers_among(sites)):
            self.send(peer, message)

    def _current(self) -> StoreCheckpoint:
        number, entry = accounts.last_entry(self.store) or (0, "")
        if self._newest is None or self._newest[0] != number:
            charges = accounts.newest_charges(self.store, _MOST_JOBS)
            spending = accounts.newest_spending(self.store, _MOST_JOBS, PARTS)
            checkpoint = Checkpoint(number, entry_hash(entry), charges, spending)
            sealed = checkpoint.sealed(self.machine.noise_secret, self.machine.random_bytes(_NONCE_BYTES))
            self.machine.write_checkpoint(sealed)
            self._newest = number, StoreCheckpoint(checkpoint=sealed)
        return self._newest[1]

    def link_up(self, peer: str) -> None:
        self._compared.discard(peer)
        with suppress(StoreError):
            self.send(peer, StoredCheckpoint(checkpoint=accounts.checkpoint_of(self.store, peer)))

    def keep(self, peer: str, message: StoreCheckpoint) -> None:
        accounts.keep_checkpoint(self.store, peer, message.checkpoint)

    def compare(self, peer: str, message: StoredCheckpoint) -> bool:
        """Return whether spending had to be taken back."""
        has_caught_up = self._catch_up(message.checkpoint, peer)
        self._compared.add(peer)
        if peer in self._keepers:
            with suppress(OSError):
                self.send(peer, self._current())
        return has_caught_up

    def _catch_up(self, sealed: bytes, keeper: str) -> bool:
        store, found = self.store, Checkpoint.opened(self.machine.noise_secret, sealed)
        if found is None or entry_hash(accounts.entry_numbered(store, found.n_entries)) == found.newest_hash:
            return False
        if accounts.notes_loss_of(store, found.newest_hash):
            return False
        with store.transaction():
            jobs = accounts.take_back(store, found.charges, found.spending)
            self.audit.append(
                "restored", had_entries=found.n_entries, had_hash=found.newest_hash, kept_by=keeper, charged_again=jobs
            )
        log("stored state is older than its checkpoint", level="warning", kept_by=keeper, jobs_charged_again=len(jobs))
        self.publish()
        return bool(jobs)
