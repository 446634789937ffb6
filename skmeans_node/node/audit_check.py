"""Reading a site's whole audit log, and checking it against its key and its checkpoint. The node need not run."""

from collections.abc import Iterator
from typing import Any

from skmeans_node.crypto.identity import Identity
from skmeans_node.node.audit import verified
from skmeans_node.node.checkpoints import Checkpoint
from skmeans_node.node.settings.config import read_noise_secret
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.store.entries import read_entries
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
