"""Starting, asking and stopping the node processes of a loopback consortium.

They serve no HTTP, which would take each longer to import than a small job takes to run. Their desks are asked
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
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any

from skmeans_node.spec.errors import SkmeansError

MOST_PROCESSES = 16  # further sites share them


@dataclass
class NodeProcess:
    sites: list[str]
    log: Path
    pipe: Connection
    pid: int = 0  # until it has started


class NodeProcesses:
    def __init__(
        self, root: Path, ports: dict[str, int], each: Sequence[NodeProcess], starter: subprocess.Popen[bytes]
    ) -> None:
        assert starter.stdin is not None and starter.stdout is not None
        self.root = root
        self.ports = ports
        self.of = {site: process for process in each for site in process.sites}
        self._each = each
        self._starter = starter
        self._orders, self._news = starter.stdin, starter.stdout

    def start(self) -> None:
        """Once each site's folder is ready, in `root`."""
        with suppress(BrokenPipeError):
            self._orders.write(b"\n")
        if not (line := self._news.readline()):
            raise self._stopped(b"")
        for process, pid in zip(self._each, json.loads(line), strict=True):
            process.pid = pid

    def ask(self, site: str, method: str, *arguments: object) -> Any:
        pipe = self.of[site].pipe
        try:
            pipe.send((site, method, arguments))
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
            who, log, status = "the process that starts the nodes", self.root / "start.log", self._starter.wait()
        last_line = ""
        with suppress(OSError):
            last_line = log.read_text(errors="replace").strip().rpartition("\n")[2]
        cause = f": {last_line}" if last_line and not last_line.startswith("{") else ""
        return SkmeansError(f"{who} stopped with status {status}{cause}")


@contextmanager
def node_processes(sites: Sequence[str], most_processes: int = MOST_PROCESSES) -> Iterator[NodeProcesses]:
    with ExitStack() as stack:
        root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="skmeans-")))
        with ExitStack() as handed_over:
            listening = {site: handed_over.enter_context(socket.create_server(("127.0.0.1", 0))) for site in sites}
            ports = {site: sock.getsockname()[1] for site, sock in listening.items()}
            each, plan = [], []
            for first in range(min(len(sites), most_processes)):
                own, (ours, theirs) = list(sites[first::most_processes]), Pipe()
                each.append(NodeProcess(own, root / own[0] / "node.log", stack.enter_context(ours)))
                plan.append((handed_over.enter_context(theirs).fileno(), {s: listening[s].fileno() for s in own}))
            starter = subprocess.Popen(
                [sys.executable, "-P", "-m", "skmeans_node.service.launch.attached", root, json.dumps(plan)],
                bufsize=0,
                env={"OPENBLAS_NUM_THREADS": "1"} | dict(os.environ),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=handed_over.enter_context((root / "start.log").open("wb")),
                pass_fds=[number for pipe, sockets in plan for number in (pipe, *sockets.values())],
                start_new_session=True,  # Ctrl-C goes to us alone, and we stop them
            )
            stack.callback(_stop, starter)
        yield NodeProcesses(root, ports, each, starter)


def _stop(starter: subprocess.Popen[bytes]) -> None:
    """Their state is about to be removed, so they need no orderly stop."""
    with suppress(ProcessLookupError, PermissionError):  # macOS gives the latter for a group that has ended
        os.killpg(starter.pid, signal.SIGKILL)
    starter.communicate()  # the nodes share its output, which ends when the last of them has
