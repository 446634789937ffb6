"""Waiting for a job's end and reading its result, for code that runs outside the node's loop."""

import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any, Protocol

from skmeans_node.files import PARTIAL_SUFFIX
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.views import Holding, JobView


class JobFailed(SkmeansError):
    """The job ended with no model. `view["state"]` says whether it failed, was refused or was cancelled."""

    def __init__(self, view: JobView, detail: str | None) -> None:
        super().__init__(f"{view['message']}\n{detail}" if detail else str(view["message"]))
        self.view = view


class Follower(Protocol):
    def follow(self, job_id: str) -> Iterator[JobView]: ...


def follow_to_end(client: Follower, job_id: str, on_progress: Callable[[JobView], None]) -> JobView:
    for view in client.follow(job_id):
        on_progress(view)
    if view["state"] != "done":
        raise JobFailed(view, view["detail"])
    return view


class DeskHolder:
    def __init__(self, ask: Callable[..., Any], by: str, *, with_rows: bool = True) -> None:
        """`ask` takes the name of one of `NodeService`'s methods and its arguments, and runs it on the loop."""
        self._ask = ask
        self._by = by
        self._with_rows = with_rows

    def holding(self, job_id: str) -> Holding:
        held: Holding = self._ask("holding", job_id, self._with_rows)
        return held

    def rounds(self, job_id: str) -> Iterator[tuple[bytes, bytes]]:
        return itertools.takewhile(bool, (self._ask("round", job_id, at) for at in itertools.count()))

    def labels_are_stale(self, job_id: str) -> bool:
        return bool(self._ask("labels_are_stale", job_id))

    def labels(self, job_id: str, k: int | None = None) -> IO[bytes]:
        return open_labels(self._ask("labels_file", job_id, self._by, k))


def open_labels(path: Path) -> IO[bytes]:
    """Those that were made for one request go with it."""
    file = path.open("rb")
    if path.suffix == PARTIAL_SUFFIX:
        path.unlink()
    return file
