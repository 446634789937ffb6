"""Waiting for a job to end."""

from collections.abc import Callable, Iterator
from typing import Protocol

from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.views import JobView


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
