"""Reading a site's whole audit log, and checking it against its key and its checkpoint. The node need not run."""

from collections import deque
from collections.abc import Iterator
from typing import Any

from typing_extensions import TypedDict

from skmeans_node.crypto.identity import Identity
from skmeans_node.node.accounts.audit import verified
from skmeans_node.node.accounts.checkpoints import Checkpoint
from skmeans_node.node.settings.config import read_noise_secret
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.store.accounts import read_entries
from skmeans_node.spec.errors import SkmeansError


class LogCheck:
    def __init__(self, folder: SiteFolder) -> None:
        self.loss: str | None = None  # that the log itself records; known once all entries are read
        self._folder = folder

    def entries(self) -> Iterator[dict[str, Any]]:
        """Each with its `hash`. Raises at the first that fails, or at the end if later ones are missing."""
        folder, kept = self._folder, None
        if folder.checkpoint.exists():  # before the log, which a running node adds to
            kept = Checkpoint.opened(read_noise_secret(folder), folder.checkpoint.read_bytes())
        for entry in verified(read_entries(folder.database), [Identity.load(folder.key).certificate], folder.database):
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


def audit_page(folder: SiteFolder, job_id: str | None, before: int | None, limit: int) -> AuditPage:
    """It blocks, and reads through a connection of its own."""
    page = AuditPage(
        intact=True, verifies=True, problem=None, n_entries=0, newest_hash=None, entries=[], has_earlier=False
    )
    chosen: deque[dict[str, Any]] = deque(maxlen=limit + 1)
    check = LogCheck(folder)
    try:
        for entry in check.entries():
            page["n_entries"], page["newest_hash"] = entry["number"], entry["hash"]
            if job_id in (None, entry.get("job")) and (before is None or entry["number"] < before):
                chosen.append(entry)
        page["intact"], page["problem"] = check.loss is None, check.loss
    except SkmeansError as error:
        page["intact"], page["verifies"], page["problem"] = False, False, str(error)
    return page | {"entries": list(chosen)[-limit:], "has_earlier": len(chosen) > limit}
