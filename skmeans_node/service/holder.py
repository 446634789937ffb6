"""Waiting for a job's end and reading its result, for code that runs outside the node's loop."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, TYPE_CHECKING, Protocol, TypeVar, overload

from skmeans_node.files import PARTIAL_SUFFIX
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.views import Holding, JobView

if TYPE_CHECKING:  # the command `local` would take long to import it
    from skmeans_node.service.node_service import NodeService

T = TypeVar("T")


class JobFailed(SkmeansError):
    """The job ended with no model. `view["state"]` says whether it failed, was refused or was cancelled."""

    def __init__(self, view: JobView, detail: str | None) -> None:
        super().__init__(f"{view['message']}\n{detail}" if detail else str(view["message"]), option=view["option"])
        self.rule = view["rule"]
        self.view = view


class Follower(Protocol):
    def follow(self, job_id: str) -> Iterator[JobView]: ...


def follow_to_end(client: Follower, job_id: str, on_progress: Callable[[JobView], None]) -> JobView:
    for view in client.follow(job_id):
        on_progress(view)
    if view["state"] != "done":
        raise JobFailed(view, view["detail"])
    return view


class AskService(Protocol):
    """Has the node's loop make one call to its service, and waits for the answer."""

    @overload
    def __call__(self, question: Callable[["NodeService"], Awaitable[T]], /) -> T: ...

    @overload
    def __call__(self, question: Callable[["NodeService"], T], /) -> T: ...


@dataclass
class ServiceHolder:
    """A finished job's parts, as a node on this machine holds them."""

    ask: AskService
    by: str
    with_rows: bool = True

    def holding(self, job_id: str) -> Holding:
        return self.ask(lambda service: service.holding(job_id, self.with_rows))

    def rounds(self, job_id: str) -> Iterator[tuple[bytes, bytes]]:
        index = 0
        while stored := self._round(job_id, index):
            yield stored
            index += 1

    def _round(self, job_id: str, index: int) -> tuple[bytes, bytes] | None:
        return self.ask(lambda service: service.round(job_id, index))

    def labels_are_stale(self, job_id: str) -> bool:
        return bool(self.ask(lambda service: service.labels_are_stale(job_id)))

    def labels(self, job_id: str, k: int | None = None) -> IO[bytes]:
        return open_labels(self.ask(lambda service: service.labels_file(job_id, self.by, k)))


def open_labels(path: Path) -> IO[bytes]:
    """Labels that were made for one request are removed with it."""
    file = path.open("rb")
    if path.suffix == PARTIAL_SUFFIX:
        path.unlink()
    return file
