"""Submitting jobs from Python: to your own site's node, or to a consortium on this machine."""

import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import pyarrow as pa
import pyarrow.parquet

from skmeans_node.api.fitted import FittedModel
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.report.result import Result
from skmeans_node.report.site_reading import for_other_rows
from skmeans_node.service.client import Client
from skmeans_node.service.launch.follow import follow_to_end
from skmeans_node.service.launch.loopback import DATASET, consortium, local_dataset, require_distinct, with_dealer
from skmeans_node.service.launch.options import JobOptions, K, make_spec
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.views import JobView, Status

OnProgress = Callable[[JobView], None]


def _ignore(view: JobView) -> None:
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

    def result(self, on_progress: OnProgress = _ignore) -> FittedModel:
        """Wait for the end. Raises `JobFailed` if there is no model."""
        follow_to_end(self._client, self.id, on_progress)
        result = Result.fetch(self.id, [self._client]).in_memory()
        return FittedModel(result.models[0], result, self._client.reading(self.id))

    def __repr__(self) -> str:
        return f"<Job {self.id}>"


class Node:
    def __init__(self, client: Client) -> None:
        self._client = client

    def status(self) -> Status:
        return self._client.status()

    def submit(self, dataset: str, k: K = None, **options: Unpack[JobOptions]) -> Job:
        """`k` is a number, or a range such as `range(2, 11)`. The options are those of `skmeans run`."""
        return self.job(self._client.submit(make_spec(dataset, k, options)))

    def job(self, job_id: str) -> Job:
        return Job(self._client, job_id)


def connect(site: str | PathLike[str] = ".", credential: str | PathLike[str] | None = None) -> Node:
    """The running node of the site in that folder, or at that URL. A person's credential names its node itself."""
    url = site if isinstance(site, str) and "://" in site else None
    folder = SiteFolder(Path.cwd() if url else Path(site).absolute())
    node = Node(Client(folder, None if credential is None else Path(credential).absolute(), url))
    node.status()
    return node


def local(
    tables: Sequence[Any],
    k: K = None,
    *,
    reading: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
    on_progress: OnProgress = _ignore,
    **options: Unpack[JobOptions],
) -> FittedModel:
    """Cluster files or data frames through one node process each.

    `reading` holds a dataset's settings as in site.toml, such as `id` and `categories`: one mapping for
    all the tables, or one for each.
    """
    if isinstance(tables, str | PathLike) or hasattr(tables, "columns") or not isinstance(tables, Collection):
        raise SkmeansError("give a list of tables, one for each site")
    held = [table for table in tables if not isinstance(table, str | PathLike)]
    if len(set(map(id, held))) < len(held) and not isinstance(reading, Sequence):
        raise SkmeansError("the same table is given twice, so its rows would count twice; give it once")
    settings = reading if isinstance(reading, Sequence) else [reading or {}] * len(tables)
    if not all(isinstance(own, Mapping) for own in settings):
        raise SkmeansError("reading is a mapping, such as {'id': 'patient'}, or a list with one for each table")
    if len(settings) != len(tables):
        raise SkmeansError(f"there are {len(tables)} tables, and settings for {len(settings)}")
    spec = make_spec(DATASET, k, options)
    with tempfile.TemporaryDirectory(prefix="skmeans-") as scratch:
        paths = [_as_file(table, Path(scratch, f"table {at}.parquet")) for at, table in enumerate(tables, 1)]
        datasets = [{**own, "path": path} for own, path in zip(settings, paths, strict=True)]
        require_distinct(datasets)
        with consortium(with_dealer(datasets, spec)) as sites:
            result = Result.fetch(sites.run(spec, on_progress), sites.clients).in_memory()
    first, *others = (for_other_rows(result.models[0], local_dataset(dataset)) for dataset in datasets)
    # Where the tables differ, nothing tells which of them new rows are like.
    return FittedModel(result.models[0], result, first if all(other == first for other in others) else None)


def _as_file(table: Any, path: Path) -> Path:
    if isinstance(table, str | PathLike):
        return Path(table)
    try:
        if hasattr(table, "reset_index"):  # a pandas index is not a column
            table = table.reset_index(drop=True)
        elif getattr(table, "ndim", None) == 2 and not hasattr(table, "columns"):
            table = {f"c{at}": column for at, column in enumerate(table.T, 1)}
        pyarrow.parquet.write_table(pa.table(table), path)
    except (TypeError, ValueError, pa.ArrowException):
        raise SkmeansError(f"{path.stem} is not a path, a 2-D array or a data frame with one type a column") from None
    return path
