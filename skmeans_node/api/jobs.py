"""Submitting jobs to a site's node, and rows to a collection, from Python."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skmeans_node.api.fitted import Described, FittedModel, table_for
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.report.result import Result
from skmeans_node.service.client import Client
from skmeans_node.service.holder import follow_to_end
from skmeans_node.service.options import K, make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import job_options
from skmeans_node.spec.option import Option, reworded
from skmeans_node.spec.views import Catalogue, JobView, Status
from skmeans_node.tables.load import load_table

if TYPE_CHECKING:
    from skmeans_node.service.contributing import Receipt


@contextmanager
def in_pythons_words() -> Iterator[None]:
    """An error then names a job's options as Python takes them, and not by their flags."""
    try:
        yield
    except SkmeansError as error:
        if error.option is not None:
            error.args = (reworded(str(error), job_options(), _keyword),)
        raise


def _keyword(option: Option, value: str | None) -> str:
    if value is None:
        return f"`{option.name}`"
    return f"`{option.name}={value}`" if value.replace(".", "", 1).isdigit() else f'`{option.name}="{value}"`'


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

    @in_pythons_words()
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

    @in_pythons_words()
    def submit(self, dataset: str | None = None, k: K = None, **options: Any) -> Job:
        """`k` is a number, or several such as `range(2, 11)`. The options are those of `skmeans run`."""
        return self.job(self._client.submit(make_spec(dataset, k, options)))

    def describe(self, dataset: str | None = None, **options: Any) -> Described:
        """Summarise the pooled columns, and wait for the end. The options are those of `skmeans describe`."""
        options["describe"] = True
        return self.submit(dataset, None, **options).description()

    def apply(self, model: Any, dataset: str | None = None, **options: Any) -> FittedModel:
        """Apply a model, or its file, and wait for the end. The options are those of `skmeans apply`."""
        return self.submit(dataset, None, apply=model, **options).result()

    def job(self, job_id: str) -> Job:
        return Job(self._client, job_id)


def connect(site: str | PathLike[str] = ".", credential: str | PathLike[str] | None = None) -> Node:
    """The running node of the site in that folder, or at that URL. A person's credential names its node itself."""
    url = site if isinstance(site, str) and "://" in site else None
    folder = SiteFolder(Path.cwd() if url else Path(site).absolute())
    node = Node(Client(folder, None if credential is None else Path(credential).absolute(), url))
    node.status()
    return node


def contribute(rows: Any, invitation: str | PathLike[str] | Mapping[str, Any], **reading: Any) -> "Receipt":
    """Upload one share of the rows to each of a collection's two holders.

    `rows` is a file, a data frame, a dict of columns, or an array with the collection's columns in their order.
    `invitation` is the file from `skmeans invite`, or its JSON. `reading` takes settings such as `missing`.
    """
    from skmeans_node.service import contributing

    invited = contributing.read_invitation(invitation if isinstance(invitation, Mapping) else Path(invitation))
    if isinstance(rows, str | PathLike):
        table = load_table(contributing.source_under(invited, reading | {"path": str(Path(rows))}), Path())
    else:
        table = table_for(invited.terms, rows, reading)
    return contributing.send(invited, contributing.words_for(invited, table))
