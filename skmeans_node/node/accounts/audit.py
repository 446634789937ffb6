"""The audit log. Each entry holds the hash of the one before, and is signed with the site's key.

So the newest signature vouches for all that came before it, under earlier keys too. Entries cut from
the end leave no trace in the log itself: only its newest hash, kept elsewhere, shows that (`checkpoints.py`).
"""

import json
from typing import Any

from skmeans_node.crypto.identity import Identity
from skmeans_node.log import log, timestamp
from skmeans_node.node.store import Store, StoreError, accounts
from skmeans_node.spec.wire import digest

_MOST_DEFERRED = 100


class AuditLog:
    def __init__(self, store: Store, identity: Identity) -> None:
        self._store = store
        self._identity = identity
        self._deferred: list[dict[str, Any]] = []

    def announce(self, roster_fingerprint: str, sites: list[str]) -> None:
        """Enter the key and the roster in use, if they are not the ones last entered."""
        if self.last("key").get("certificate") != self._identity.certificate_pem:
            self.append("key", certificate=self._identity.certificate_pem)
        if self.last("roster").get("fingerprint") != roster_fingerprint:
            self.append("roster", fingerprint=roster_fingerprint, sites=sites)

    def append(self, event: str, **fields: object) -> None:
        while self._deferred and not self._store.db.in_transaction:
            self._add(**self._deferred[0])
            del self._deferred[0]
        self._add(event, **fields)

    def append_or_defer(self, event: str, **fields: object) -> None:
        """Use it for what must work on a full disk. The node's own log has the entry until there is room here."""
        try:
            self.append(event, **fields)
        except StoreError:
            if len(self._deferred) >= _MOST_DEFERRED:
                raise
            log("audit entry deferred", level="warning", entry=event, **fields)
            self._deferred.append({"event": event, **fields, "happened": timestamp()})

    def _add(self, event: str, **fields: object) -> None:
        with self._store.transaction():
            last = accounts.last_entry(self._store)
            number, previous = (last[0] + 1, entry_hash(last[1])) if last else (1, None)
            entry = json.dumps({"number": number, "time": timestamp(), "event": event, **fields, "previous": previous})
            signature = self._identity.sign("audit", entry.encode())
            accounts.add_entry(self._store, number, entry, signature)

    def last(self, event: str) -> dict[str, Any]:
        return dict(json.loads(accounts.last_entry_of(self._store, event) or "{}"))


def entry_hash(entry: str) -> str:
    return digest(entry).hex()
