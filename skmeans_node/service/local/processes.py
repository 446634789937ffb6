"""Starting, asking and stopping the node processes of a loopback consortium.

They serve no HTTP, which would take each longer to import than a small job takes to run. Their services are asked
through a pipe. This file imports little, so that the nodes load their libraries while the caller loads its own.
"""

import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import send_handle
from operator import methodcaller
from pathlib import Path
from typing import Any

from skmeans_node.spec.errors import SkmeansError

MOST_PROCESSES = 16  # further sites share them


@dataclass
class NodeProcess:
    sites: list[str]
    log: Path
    pipe: Connection
    far_end: Connection
    pid: int = 0  # until it has started


class Starter:
    """The process that loads the libraries, and then forks the nodes in the folder `root`."""

    def __init__(self) -> None:
        self._folder = tempfile.TemporaryDirectory(prefix="skmeans-")
        self.root = Path(self._folder.name)
        self.orders, theirs = Pipe()
        with theirs, (self.root / "start.log").open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "skmeans_node.service.local.starter", self.root, str(theirs.fileno())],
                bufsize=0,
                env={"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C goes to us alone, and we stop them
            )

    def close(self) -> None:
        """The nodes' state is about to be removed, so they need no orderly stop."""
        with self._folder, self.orders:
            with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group that has ended
                os.killpg(self.process.pid, signal.SIGKILL)
            self.process.communicate()  # the nodes share its output, which ends when the last of them has


_early: list[Starter] = []


class _NoPandas:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def do_without_pandas() -> None:
    """PyArrow imports it wherever it is installed, which takes longer than a small job. Only for our own processes."""
    sys.meta_path.insert(0, _NoPandas())


@contextmanager
def head_start() -> Iterator[None]:
    """Around a command: the nodes of its consortium load their libraries while it still loads its own."""
    _early.append(Starter())
    do_without_pandas()
    try:
        yield
    finally:
        if _early:
            _early.pop().close()


class _CallRecorder:
    """Stands in for a node's service. A call on it gives that same call in a form that can go through a pipe."""

    def __getattr__(self, method: str) -> Callable[..., object]:
        return partial(methodcaller, method)


class NodeProcesses:
    def __init__(self, starter: Starter, listening: Mapping[str, socket.socket], n_processes: int) -> None:
        assert starter.process.stdout is not None
        self.root = starter.root
        self.ports = {site: sock.getsockname()[1] for site, sock in listening.items()}
        self._each = []
        for first in range(n_processes):
            sites = list(listening)[first::n_processes]
            self._each.append(NodeProcess(sites, self.root / sites[0] / "node.log", *Pipe()))
        self.of = {site: process for process in self._each for site in process.sites}
        self._listening = listening
        self._starter = starter
        self._asking = threading.Lock()
        self._news = starter.process.stdout

    def start(self) -> None:
        """Once each site's folder is ready, in `root`."""
        with suppress(ConnectionError):
            self._starter.orders.send([process.sites for process in self._each])
            for process in self._each:
                for descriptor in (process.far_end.fileno(), *(self._listening[s].fileno() for s in process.sites)):
                    send_handle(self._starter.orders, descriptor, self._starter.process.pid)
        if not (line := self._news.readline()):
            raise self._stopped(b"")
        for process, pid in zip(self._each, json.loads(line), strict=True):
            process.pid = pid
            process.far_end.close()
        for sock in self._listening.values():
            sock.close()

    def close(self) -> None:
        for process in self._each:
            process.pipe.close()
            process.far_end.close()

    def ask(self, site: str, question: Callable[[Any], object]) -> Any:
        pipe, call = self.of[site].pipe, question(_CallRecorder())
        try:
            with self._asking:
                pipe.send((site, call))
                problem, value = pipe.recv()
        except (EOFError, OSError):
            raise self._stopped(self._news.readline()) from None
        if problem is not None:
            raise SkmeansError(problem)
        return value

    def require_alive(self) -> None:
        news = select.poll()
        news.register(self._news, select.POLLIN)
        if news.poll(0):
            raise self._stopped(self._news.readline())

    def _stopped(self, news: bytes) -> SkmeansError:
        if news:
            pid, status = json.loads(news)
            process = next(each for each in self._each if each.pid == pid)
            who, log = f"the node of {process.sites[0]}", process.log
        else:
            who, log, status = (
                "the process that starts the nodes",
                self.root / "start.log",
                self._starter.process.wait(),
            )
        last_line = ""
        with suppress(OSError):
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        cause = f": {last_line}" if last_line and not last_line.startswith("{") else ""
        return SkmeansError(f"{who} stopped with status {status}{cause}")


@contextmanager
def node_processes(sites: Sequence[str], most_processes: int = MOST_PROCESSES) -> Iterator[NodeProcesses]:
    with ExitStack() as stack:
        starter = stack.enter_context(closing(_early.pop() if _early else Starter()))
        listening = {site: stack.enter_context(socket.create_server(("127.0.0.1", 0))) for site in sites}
        yield stack.enter_context(closing(NodeProcesses(starter, listening, min(len(sites), most_processes))))
