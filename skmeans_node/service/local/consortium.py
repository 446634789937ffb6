"""A consortium on this machine: one real node for each table, over TLS on loopback.

Whoever starts it holds all the tables, so every site gives every consent. The nodes stop when this
process ends, however it ends, because they watch a pipe that only it holds open.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import tomli_w

from skmeans_node.crypto.roster import Roster, Route
from skmeans_node.node.settings.config import read_config, usable_cores
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.settings.setup import create_site
from skmeans_node.service.holder import JobFailed, ServiceHolder, follow_to_end
from skmeans_node.service.local.processes import MOST_PROCESSES, NodeProcesses, node_processes
from skmeans_node.service.local.sites import DATASET, filled_up, local_dataset
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec
from skmeans_node.spec.policy import Policy
from skmeans_node.spec.views import OPEN_STATES, JobView, Status
from skmeans_node.tables.column import Suspect, suspects_error
from skmeans_node.tables.names import column_key
from skmeans_node.tables.readers.files import fingerprint

_PERSON = "steward"
_SPARE = 1.25  # times a site's share of the cores, since the others do not keep theirs busy


class LocalNode(ServiceHolder):
    def __init__(self, name: str, processes: NodeProcesses) -> None:
        super().__init__(partial(processes.ask, name), _PERSON)
        self.name = name
        self.process = processes.of[name]
        self.folder = SiteFolder(processes.root / name)

    def status(self) -> Status:
        return self.ask(lambda service: service.status())

    def follow(self, job_id: str) -> Iterator[JobView]:
        view = self.ask(lambda service: service.job(job_id))
        while view["state"] in OPEN_STATES:
            yield view
            view = self.ask(lambda service: service.next_view(job_id))
        yield view


class Consortium:
    def __init__(self, processes: NodeProcesses) -> None:
        self._processes = processes
        self.clients = [LocalNode(name, processes) for name in processes.ports]

    def run(self, spec: JobSpec, on_progress: Callable[[JobView], None] = lambda view: None) -> str:
        """Return the id of the job, once it is done at every site."""

        def watch(view: JobView) -> None:
            self._processes.require_alive()
            on_progress(view)

        job_id = self.clients[0].ask(lambda service: service.submit(spec, _PERSON))
        try:
            for node in self.clients:
                follow_to_end(node, job_id, watch)
        except JobFailed as error:
            raise JobFailed(error.view, self._detail(job_id, spec, error.view["site"])) from None
        return job_id

    def _detail(self, job_id: str, spec: JobSpec, at_fault: str | None) -> str | None:
        """Give the cause in full, such as the file and line, which only the site at fault knows."""
        if (node := next((each for each in self.clients if each.name == at_fault), None)) is None:
            return None
        view = node.ask(lambda service: service.job(job_id))
        if view["kind"] == "codes" and (suspects := self._suspects(spec)):
            return str(suspects_error(suspects))
        return view["detail"]

    def _suspects(self, spec: JobSpec) -> list[Suspect]:
        """Look in all the tables. The first site to find any has ended the job, and the others may have more."""
        from skmeans_node.features.agreement import columns_read
        from skmeans_node.tables.load import load_table

        by_site = {}
        for node in self.clients:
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
        """The coordinator knows first. A job that began before a direct link was up would keep to a detour."""
        while not all(site["state"] == "up" and site["hop"] != "relayed" for site in self.clients[0].status()["sites"]):
            self._processes.require_alive()
            time.sleep(0.005)


@contextmanager
def consortium(
    tables: Sequence[Mapping[str, Any]],
    route: Route = "ring",
    public_port: Callable[[int], int] = lambda port: port,
    most_processes: int = MOST_PROCESSES,
    names: Sequence[str] = (),
    on_compiling: Callable[[], None] = lambda: None,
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
        for number, (folder, dataset, threads) in enumerate(zip(folders, datasets, _threads(datasets), strict=True), 1):
            roster.save(folder.path / "roster.toml")
            with folder.config.open("ab") as config:
                tomli_w.dump({"threads": threads, "datasets": {DATASET: dataset}}, config)
            # The noise is keyed by the rows too. A fixed secret only makes the same command repeat its result.
            folder.noise_secret.write_text(f"the noise secret of a local site named p{number}")
        processes.start(on_compiling)
        running = Consortium(processes)
        running.await_links()
        yield running


def _threads(datasets: Sequence[Mapping[str, Any]]) -> list[int]:
    """The cores are shared by the sizes of the files, since every round waits for the largest site."""
    sizes = []
    for dataset in datasets:
        try:
            sizes.append(sum(size for _, _, size, *_ in fingerprint(Path(dataset["path"]))))
        except (KeyError, SkmeansError):  # a dealer has no file, and a node says what is wrong with one
            sizes.append(0)
    cores = usable_cores()
    return [min(cores, max(1, math.ceil(_SPARE * cores * size / (sum(sizes) or 1)))) for size in sizes]
