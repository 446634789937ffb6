"""Submitting jobs from Python to a site's node."""

from collections.abc import Callable, Iterator
from os import PathLike
from pathlib import Path
from typing import Unpack

from skmeans_node.api.described import Described
from skmeans_node.api.fitted import FittedModel
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.report.result import Result
from skmeans_node.service.client import Client
from skmeans_node.service.holder import follow_to_end
from skmeans_node.service.options import JobOptions, K, make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.views import Catalogue, JobView, Status

OnProgress = Callable[[JobView], None]


def ignore_progress(view: JobView) -> None:
    pass


class Job:
    """It runs in the nodes, so it goes on if this process ends. `Node.job` finds it again."""

    def __init__(self, client: Client, job_id: str) -> None:
        self.id = job_id
        self._client = client

    def status(self) -> JobView:
        return self._client.job(self.id)

    def follow(self) -> Iterator[JobView]:
        """The job's state several times a second, until it has ended."""
        return self._client.follow(self.id)

    def cancel(self) -> None:
        self._client.cancel(self.id)

    def result(self, on_progress: OnProgress = ignore_progress) -> FittedModel:
        """Wait for the end. Raises `JobFailed` if there is no model."""
        result = self._fetch(on_progress)
        if result.description:
            raise SkmeansError(f"job {self.id} only describes the columns, and has no model; use description()")
        return FittedModel(result.models[0], result, self._client.reading(self.id))

    def description(self, on_progress: OnProgress = ignore_progress) -> Described:
        """As `result`, for a job that was submitted with `describe=True`."""
        return Described(self._fetch(on_progress))

    def _fetch(self, on_progress: OnProgress) -> Result:
        follow_to_end(self._client, self.id, on_progress)
        return Result.fetch(self.id, [self._client]).in_memory()

    def __repr__(self) -> str:
        return f"<Job {self.id}>"


class Node:
    def __init__(self, client: Client) -> None:
        self._client = client

    def status(self) -> Status:
        return self._client.status()

    def datasets(self) -> Catalogue:
        """What each site offers, and what a job could use. It costs no allowance."""
        return self._client.datasets()

    def submit(self, dataset: str | None = None, k: K = None, **options: Unpack[JobOptions]) -> Job:
        """`k` is a number, or several such as `range(2, 11)`. The options are those of `skmeans run`."""
        return self.job(self._client.submit(make_spec(dataset, k, options)))

    def describe(self, dataset: str | None = None, **options: Unpack[JobOptions]) -> Described:
        """Summarise the pooled columns, and wait for the end. The options are those of `skmeans describe`."""
        options["describe"] = True
        return self.submit(dataset, None, **options).description()

    def job(self, job_id: str) -> Job:
        return Job(self._client, job_id)


def connect(site: str | PathLike[str] = ".", credential: str | PathLike[str] | None = None) -> Node:
    """The running node of the site in that folder, or at that URL. A person's credential names its node itself."""
    url = site if isinstance(site, str) and "://" in site else None
    folder = SiteFolder(Path.cwd() if url else Path(site).absolute())
    node = Node(Client(folder, None if credential is None else Path(credential).absolute(), url))
    node.status()
    return node
