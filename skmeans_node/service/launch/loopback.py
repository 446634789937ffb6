"""A consortium on this machine: one real node for each table, over TLS on loopback.

Whoever starts it holds all the tables, so every site gives every consent. The nodes stop when this
process ends, however it ends, because they watch a pipe that only it holds open.
"""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, get_args

import tomli_w
from pydantic import ValidationError

from skmeans_node import files
from skmeans_node.crypto.roster import Roster, Route
from skmeans_node.methods.registry import method_of
from skmeans_node.node.settings.config import Dataset
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.node.settings.setup import create_site
from skmeans_node.service.client import Client, NodeDown
from skmeans_node.service.launch.follow import JobFailed, follow_to_end
from skmeans_node.spec import limits
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.job import JobSpec, Mode, Privacy, Split
from skmeans_node.spec.views import JobView

DATASET = "local"
EVERY_CONSENT = {
    "privacy": list(get_args(Privacy)),
    "modes": list(get_args(Mode)),
    "splits": list(get_args(Split)),
    "role_holders": ["*"],
    "allow_joint_labels": True,
    "allow_init": True,
    "confirmed_units": ["*"],
    "min_sites": 2,
    "max_rounds": 2 * limits.MAX_ITER,
    "max_jobs": 10**9,
    "epsilon_budget": 1_000,
}
MOST_PROCESSES = 16  # each takes about 200 MB, so further sites share them
_STOP_SECONDS = 10.0


@dataclass(frozen=True)
class LocalNode:
    name: str
    log: Path
    process: subprocess.Popen[bytes]
    client: Client

    def require_alive(self) -> None:
        if self.process.poll() is not None:
            last_line = self.log.read_text(errors="replace").strip().rpartition("\n")[2] if self.log.exists() else ""
            cause = f": {last_line}" if last_line and not last_line.startswith("{") else ""
            raise SkmeansError(f"the node of {self.name} stopped with status {self.process.returncode}{cause}")


class Consortium:
    def __init__(self, nodes: Sequence[LocalNode]) -> None:
        self.nodes = nodes
        self.clients = [node.client for node in nodes]

    def run(self, spec: JobSpec, on_progress: Callable[[JobView], None] = lambda view: None) -> str:
        """The id of the job, once it is done at every site."""

        def watch(view: JobView) -> None:
            for node in self.nodes:
                node.require_alive()
            on_progress(view)

        job_id: str = self.clients[0].call("submit", spec=spec.model_dump())
        try:
            for client in self.clients:
                follow_to_end(client, job_id, watch)
        except JobFailed as error:
            raise JobFailed(error.view, self._detail(job_id, error.view)) from None
        return job_id

    def _detail(self, job_id: str, view: JobView) -> str | None:
        """The file and line, which only the site at fault knows."""
        at_fault = [node for node in self.nodes if node.name == view["site"]]
        return at_fault[0].client.job(job_id)["detail"] if at_fault else None

    def await_links(self) -> None:
        for node in self.nodes:
            while not self._sees_all(node):
                for each in self.nodes:
                    each.require_alive()
                time.sleep(0.02)

    @staticmethod
    def _sees_all(node: LocalNode) -> bool:
        try:
            return all(site["state"] == "up" for site in node.client.status()["sites"])
        except NodeDown:
            return False


@contextmanager
def consortium(
    tables: Sequence[Mapping[str, Any]],
    route: Route = "ring",
    public_port: Callable[[int], int] = lambda port: port,
    most_processes: int = MOST_PROCESSES,
) -> Iterator[Consortium]:
    """Each table is a dataset's settings as site.toml has them. The sites are named p1, p2, ...

    `public_port` gives the port that the roster shows for a listening one, such as that of a proxy.
    """
    if len(tables) < 2:
        raise SkmeansError("give at least two files, one for each site")
    datasets = [local_dataset(settings).model_dump(exclude_unset=True, exclude_none=True) for settings in tables]
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="skmeans-")))
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in tables]
        folders = [SiteFolder(root / name) for name in site_names(len(tables))]
        addresses = [f"127.0.0.1:{public_port(sock.getsockname()[1])}" for sock in sockets]
        cards = [
            create_site(folder, folder.path.name, address) for folder, address in zip(folders, addresses, strict=True)
        ]
        roster = Roster(route=route, sites=cards)
        nodes: list[LocalNode] = []
        stack.callback(_stop, nodes)
        for folder, dataset in zip(folders, datasets, strict=True):
            roster.save(folder.path / "roster.toml")
            with folder.config.open("ab") as config:
                tomli_w.dump({"datasets": {DATASET: dataset}}, config)
            # The noise is keyed by the rows too. A fixed secret only makes the same command repeat its result.
            folder.noise_secret.write_text(f"the noise secret of a local site named {folder.path.name}")
        sites = list(zip(folders, sockets, strict=True))
        for first in range(min(len(sites), most_processes)):
            nodes += _start(dict(sites[first::most_processes]))
        running = Consortium(sorted(nodes, key=lambda node: roster.positions[node.name]))
        running.await_links()
        yield running


def site_names(n_sites: int) -> list[str]:
    return [f"p{number}" for number in range(1, n_sites + 1)]


def require_distinct(tables: Sequence[Mapping[str, Any]]) -> None:
    """A file may serve twice only for different parts of it, such as two sheets."""
    holders: dict[str, str] = {}
    for site, dataset in zip(site_names(len(tables)), map(local_dataset, tables), strict=True):
        if dataset.path is None or not Path(dataset.path).exists():
            continue  # its node says what is wrong
        found = Path(dataset.path).stat()
        part = (found.st_dev, found.st_ino, dataset.sheet, dataset.skip_rows, dataset.skip_last_rows, dataset.columns)
        if (first := holders.setdefault(repr(part), site)) != site:
            raise SkmeansError(
                f"{first} and {site} have the same file, {dataset.path}, so its rows would count twice; give it once"
            )


def with_dealer(tables: Sequence[Mapping[str, Any]], spec: JobSpec) -> list[Mapping[str, Any]]:
    """A sealed job has three roles, so two tables get a third node with no data."""
    return [*tables, {"dealer": True}] if method_of(spec).takes_dealer and len(tables) == 2 else list(tables)


def local_dataset(settings: Mapping[str, Any]) -> Dataset:
    dataset = EVERY_CONSENT | {name: value for name, value in settings.items() if value is not None}
    if "path" in dataset:
        dataset["path"] = str(Path(str(dataset["path"])).absolute())
    try:
        return Dataset.model_validate(dataset)
    except ValidationError as error:
        raise SkmeansError(files.explain(error)) from None


def _start(sockets: Mapping[SiteFolder, socket.socket]) -> list[LocalNode]:
    """One process for these sites."""
    arguments = [str(part) for folder, sock in sockets.items() for part in (folder.path, sock.fileno())]
    log = next(iter(sockets)).path / "node.log"
    with log.open("wb") as output:
        process = subprocess.Popen(
            [sys.executable, "-P", "-m", "skmeans_node.service.launch.attached", *arguments],
            env={"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ),
            stdin=subprocess.PIPE,
            stdout=output,
            stderr=output,
            pass_fds=[sock.fileno() for sock in sockets.values()],
            start_new_session=True,  # Ctrl-C goes to us alone, and we stop them in order
        )
    for sock in sockets.values():
        sock.close()
    return [LocalNode(each.path.name, log, process, Client(each, each.credential("steward"))) for each in sockets]


def _stop(nodes: Sequence[LocalNode]) -> None:
    for node in nodes:
        node.client.close()
        node.process.terminate()
    for process in {node.process for node in nodes}:
        try:
            process.communicate(timeout=_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            process.kill()
            process.communicate()
