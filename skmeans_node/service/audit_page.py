"""A part of the audit log, with the verdict on all of it."""

from collections import deque
from typing import Any

from typing_extensions import TypedDict

from skmeans_node.node.audit_check import LogCheck
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.spec.errors import SkmeansError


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
