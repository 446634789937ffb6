"""Reading a site's whole audit log, and checking it against its key and its checkpoint. The node need not run."""

import json
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from cryptography import x509
from typing_extensions import TypedDict

from skmeans_node.crypto.identity import Identity, is_signed
from skmeans_node.node.accounts.audit import entry_hash
from skmeans_node.node.accounts.checkpoints import Checkpoint
from skmeans_node.node.settings.config import read_noise_secret
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.store.accounts import read_entries
from skmeans_node.spec.errors import SkmeansError

_WAY_BACK = "keep a copy of the file as evidence, and restore the site's newest backup"


def _verified(path: Path, own: x509.Certificate) -> Iterator[dict[str, Any]]:
    """Give each entry with its `hash`. Raise at the first that fails, or at the end if the last key is not ours."""
    previous, certificate = None, None
    for number, (text, signature) in enumerate(read_entries(path), 1):
        try:
            entry = json.loads(text)
            if entry["event"] == "key":
                certificate = x509.load_pem_x509_certificate(entry["certificate"].encode())
            chained = entry["number"] == number and entry["previous"] == previous
            signed = certificate is not None and is_signed(certificate, "audit", text.encode(), signature)
        except (ValueError, KeyError, TypeError, AttributeError):
            chained, signed = True, False
        if not (chained and signed):
            cause = "an entry was removed, added or changed before it" if signed else "it was changed"
            raise SkmeansError(f"the audit log in {path} fails at entry {number}: {cause}; {_WAY_BACK}")
        previous = entry_hash(text)
        yield entry | {"hash": previous}
    if certificate != own:
        raise SkmeansError(f"the audit log in {path} is empty, or not signed with this site's key; {_WAY_BACK}")


class LogCheck:
    def __init__(self, folder: SiteFolder) -> None:
        self.loss: str | None = None  # that the log itself records; known once all entries are read
        self._folder = folder

    def entries(self) -> Iterator[dict[str, Any]]:
        """Give each entry with its `hash`. Raise at the first that fails, or at the end if later ones are missing."""
        folder, kept = self._folder, None
        if folder.checkpoint.exists():  # before the log, which a running node adds to
            kept = Checkpoint.opened(read_noise_secret(folder), folder.checkpoint.read_bytes())
        for entry in _verified(folder.database, Identity.load(folder.key).certificate):
            if entry["event"] == "restored":
                self.loss = f"entries were lost in a restore (see entry {entry['number']:,})"
            if kept is not None and kept.newest_hash in (entry["hash"], entry.get("had_hash")):
                kept = None
            yield entry
        if kept is not None:
            raise SkmeansError(
                f"the log in {folder.database} lacks entry {kept.n_entries:,}: its end was cut off, or it was restored "
                "from an older copy. Restore the newest backup, or start the node, which records the loss"
            )


class AuditPage(TypedDict):
    intact: bool
    verifies: bool  # it does, without being intact, if it records a restore
    problem: str | None
    n_entries: int  # that verified
    newest_hash: str | None  # of those
    entries: list[dict[str, Any]]  # the oldest first
    has_earlier: bool


class AuditFilter(NamedTuple):
    """An empty part lets every entry pass."""

    job: str = ""  # an id, or its start
    by: str = ""
    event: str = ""

    def passes(self, entry: Mapping[str, Any]) -> bool:
        return (
            (entry.get("job") or "").startswith(self.job.strip().lower())
            and self.by.lower() in ("", (entry.get("by") or "").lower())
            and self.event in ("", entry["event"])
        )


def audit_page(
    folder: SiteFolder,
    wanted: AuditFilter,
    before: int | None,
    limit: int,
    is_listed: Callable[[dict[str, Any]], bool] = bool,
) -> AuditPage:
    """Give a part of the log, with the verdict on all of it. It blocks, and has a connection of its own.

    `is_listed` sees every entry in its order, and may add to it.
    """
    page = AuditPage(
        intact=True, verifies=True, problem=None, n_entries=0, newest_hash=None, entries=[], has_earlier=False
    )
    chosen: deque[dict[str, Any]] = deque(maxlen=limit + 1)
    check = LogCheck(folder)
    try:
        for entry in check.entries():
            page["n_entries"], page["newest_hash"] = entry["number"], entry["hash"]
            if is_listed(entry) and wanted.passes(entry) and (before is None or entry["number"] < before):
                chosen.append(entry)
        page["intact"], page["problem"] = check.loss is None, check.loss
    except SkmeansError as error:
        page["intact"], page["verifies"], page["problem"] = False, False, str(error)
    return page | {"entries": list(chosen)[-limit:], "has_earlier": len(chosen) > limit}
