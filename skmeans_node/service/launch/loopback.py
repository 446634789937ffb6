"""A consortium on this machine: one real node for each table, over TLS on loopback.

Whoever starts it holds all the tables, so every site gives every consent. The nodes stop when this
process ends, however it ends, because they watch a pipe that only it holds open.
"""

import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import tomli_w
from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.crypto.roster import Roster, Route
from skmeans_node.methods.registry import method_of
from skmeans_node.node.settings.config import Dataset, read_config
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.settings.setup import create_site
from skmeans_node.service.desk_holder import DeskHolder
from skmeans_node.service.launch.follow import JobFailed, follow_to_end
from skmeans_node.service.launch.names import filled_up
from skmeans_node.service.launch.processes import MOST_PROCESSES, NodeProcesses, node_processes
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.fields import Mode, Privacy, Split
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.policy import Policy
from skmeans_node.spec.views import OPEN_STATES, JobView, Status
from skmeans_node.spec.where import parse_where
from skmeans_node.tables.column import QUESTION, Suspect, suspects_error
from skmeans_node.tables.names import column_key

DATASET = "local"
_AFFORDABLE_BYTES = 3e9  # about half a minute on one machine
EVERY_CONSENT = {
    "privacy": list(get_args(Privacy)),
    "modes": list(get_args(Mode)),
    "splits": list(get_args(Split)),
    "role_holders": ["*"],
    "allow_joint_labels": True,
    "allow_init": True,
    "filters": ["*"],
    "confirmed_units": ["*"],
    "min_sites": 2,
    "max_traffic_gb": 10**6,
    "max_rounds": 2 * limits.MAX_ITER,
    "max_jobs": 10**9,
    "epsilon_budget": 1_000,
}
_PERSON = "steward"


class LocalNode(DeskHolder):
    def __init__(self, name: str, processes: NodeProcesses) -> None:
        super().__init__(partial(processes.ask, name), _PERSON)
        self.name = name
        self.process = processes.of[name]
        self.folder = SiteFolder(processes.root / name)

    def status(self) -> Status:
        status: Status = self._ask("status")
        return status

    def submit(self, spec: JobSpec) -> str:
        return str(self._ask("submit", spec, _PERSON))

    def job(self, job_id: str) -> JobView:
        view: JobView = self._ask("job", job_id)
        return view

    def follow(self, job_id: str) -> Iterator[JobView]:
        view = self.job(job_id)
        while view["state"] in OPEN_STATES:
            yield view
            view = self._ask("next_view", job_id)
        yield view


class Consortium:
    def __init__(self, processes: NodeProcesses) -> None:
        self._processes = processes
        self.nodes = self.clients = [LocalNode(name, processes) for name in processes.ports]

    def run(self, spec: JobSpec, on_progress: Callable[[JobView], None] = lambda view: None) -> str:
        """The id of the job, once it is done at every site."""

        def watch(view: JobView) -> None:
            self._processes.require_alive()
            on_progress(view)

        job_id = self.nodes[0].submit(spec)
        try:
            for node in self.nodes:
                follow_to_end(node, job_id, watch)
        except JobFailed as error:
            detail = self._detail(job_id, error.view)
            if QUESTION in (detail or "") and (suspects := self._suspects(spec)):
                detail = str(suspects_error(suspects))
            raise JobFailed(error.view, detail) from None
        return job_id

    def _detail(self, job_id: str, view: JobView) -> str | None:
        """The file and line, which only the site at fault knows."""
        at_fault = [node for node in self.nodes if node.name == view["site"]]
        return at_fault[0].job(job_id)["detail"] if at_fault else None

    def _suspects(self, spec: JobSpec) -> list[Suspect]:
        """In all the tables. The first site to find any has ended the job, and the others may have more."""
        from skmeans_node.features.agreement import columns_read  # these are slow to import
        from skmeans_node.tables.load import load_table

        by_site = {}
        for node in self.nodes:
            with suppress(SkmeansError):  # the next run says what is wrong with that table
                source = read_config(node.folder).offered[DATASET].source
                by_site[node.name] = columns_read(spec, load_table(source, Path()).columns)
        merged: dict[tuple[str, str | None], Suspect] = {}
        for site, columns in by_site.items():
            for suspect in filter(None, (column.suspect(for_labels=False) for column in columns)):
                key = column_key(suspect.column)
                alike = ({(column_key(each.name), each.declared_codes) for each in own} for own in by_site.values())
                place = key, None if all((key, suspect.declared) in own for own in alike) else site
                first = merged.get(place, suspect)
                merged[place] = replace(first, codes=list(dict.fromkeys([*first.codes, *suspect.codes])), site=place[1])
        return list(merged.values())

    def await_links(self) -> None:
        for node in self.nodes:
            while not all(site["state"] == "up" for site in node.status()["sites"]):
                self._processes.require_alive()
                time.sleep(0.01)


@contextmanager
def consortium(
    tables: Sequence[Mapping[str, Any]],
    route: Route = "ring",
    public_port: Callable[[int], int] = lambda port: port,
    most_processes: int = MOST_PROCESSES,
    names: Sequence[str] = (),
) -> Iterator[Consortium]:
    """Each table is a dataset's settings as site.toml has them. Sites past `names` are named by number: p1, p2, ...

    `public_port` gives the port that the roster shows for a listening one, such as that of a proxy.
    """
    if len(tables) < 2:
        raise SkmeansError("give at least two files, one for each site")
    # As at real sites, a column needs three that fill it, unless there are only two.
    enough = {"min_sites": min(Policy().min_sites, max(2, sum(not each.get("dealer") for each in tables)))}
    tables = [{**enough, **settings} for settings in tables]
    datasets = [local_dataset(settings).model_dump(exclude_unset=True, exclude_none=True) for settings in tables]
    with node_processes(filled_up(names, len(tables)), most_processes) as processes:
        folders = [SiteFolder(processes.root / name) for name in processes.ports]
        addresses = [f"127.0.0.1:{public_port(port)}" for port in processes.ports.values()]
        cards = [
            create_site(folder, folder.path.name, address) for folder, address in zip(folders, addresses, strict=True)
        ]
        roster = Roster(route=route, sites=cards)
        for number, (folder, dataset) in enumerate(zip(folders, datasets, strict=True), 1):
            roster.save(folder.path / "roster.toml")
            with folder.config.open("ab") as config:
                tomli_w.dump({"datasets": {DATASET: dataset}}, config)
            # The noise is keyed by the rows too. A fixed secret only makes the same command repeat its result.
            folder.noise_secret.write_text(f"the noise secret of a local site named p{number}")
        processes.start()
        running = Consortium(processes)
        running.await_links()
        yield running


def require_distinct(tables: Sequence[Mapping[str, Any]], names: Sequence[str] = ()) -> None:
    """A file may serve twice only for different parts of it, such as two sheets."""
    holders: dict[str, str] = {}
    for site, dataset in zip(filled_up(names, len(tables)), map(local_dataset, tables), strict=True):
        if dataset.path is None or not Path(dataset.path).exists():
            continue  # its node says what is wrong
        found = Path(dataset.path).stat()
        part = (found.st_dev, found.st_ino, dataset.sheet, dataset.skip_rows, dataset.skip_last_rows, dataset.columns)
        if (first := holders.setdefault(repr(part), site)) != site:
            raise SkmeansError(
                f"{first} and {site} have the same file, {dataset.path}, so its rows would count twice; give it once"
            )


def with_levels(tables: Sequence[Mapping[str, Any]], spec: JobSpec) -> list[dict[str, Any]]:
    """A text column that the job names takes its levels from the tables, unless nothing may depend on single rows."""
    names = [*(spec.columns or ()), *(spec.profile or ()), *(condition.column for condition in parse_where(spec.where))]
    if not names or method_of(spec).has_price:
        return list(map(dict, tables))
    from skmeans_node.tables.suggestion import with_found_levels  # slow to import

    return with_found_levels(tables, names)


def with_levels_to_describe(tables: Sequence[Mapping[str, Any]], spec: JobSpec) -> list[dict[str, Any]]:
    """A description of all columns also shows text with few levels. A study that goes on from it does not keep them."""
    if not spec.describe or spec.columns or method_of(spec).has_price:
        return list(map(dict, tables))
    from skmeans_node.tables.suggestion import with_few_levels  # slow to import

    return with_few_levels(tables)


def with_dealer(tables: Sequence[Mapping[str, Any]], spec: JobSpec) -> list[Mapping[str, Any]]:
    """Two tables get a third node with no data if --roles names one, or if doing without would cost too much."""
    if not method_of(spec).takes_dealer or len(tables) != 2:
        return list(tables)
    needs_one = len(spec.roles) == 3 if spec.roles else _bytes_without_dealer(tables, spec) > _AFFORDABLE_BYTES
    return [*tables, {"dealer": True}] if needs_one else list(tables)


def _bytes_without_dealer(tables: Sequence[Mapping[str, Any]], spec: JobSpec) -> float:
    from skmeans_node.methods.sealed.traffic import Shapes  # these are slow to import, and few jobs need them
    from skmeans_node.tables.load import load_table

    try:
        loaded = [load_table(local_dataset(own).source, Path()) for own in tables]
    except SkmeansError:  # its node says what is wrong
        return 0.0
    return Shapes.guessed(spec, [(table.n_rows, table.columns) for table in loaded]).expected_bytes(spec)


def own_settings(dataset: Dataset, without: Collection[str] = ()) -> dict[str, Any]:
    """As plain data for a study, without the consents that every local site gives."""
    settings = dataset.model_dump(mode="json", exclude_unset=True, exclude_none=True, exclude=set(without))
    return {name: value for name, value in settings.items() if EVERY_CONSENT.get(name) != value}


def local_dataset(settings: Mapping[str, Any]) -> Dataset:
    dataset = EVERY_CONSENT | {name: value for name, value in settings.items() if value is not None}
    if "path" in dataset:
        dataset["path"] = str(Path(str(dataset["path"])).absolute())
    try:
        return Dataset.model_validate(dataset)
    except ValidationError as error:
        raise SkmeansError(files.explain(error)) from None
