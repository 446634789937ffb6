"""Starting, asking and stopping the node processes of a loopback consortium.

Run as a program, this file is the starter. It loads the libraries and the kernels once, and then forks a process for
each group of sites. The file imports little, so that the starter loads its libraries while the caller loads its own.

The nodes serve no HTTP, which would take longer to import than a small job takes to run. They are asked through a
pipe. They stop when the starter's standard input closes, and it then removes their folder, which holds copies of the
tables. So nothing is left even if the caller is killed.

`multiprocessing`'s fork server is about as fast, but it belongs to the whole program: it runs a script's `__main__`
again, cannot be used from a pool's worker, and would pass on our imports to the caller's own processes.
"""

import gc
import os
import shutil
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
from multiprocessing.reduction import recv_handle, send_handle
from operator import methodcaller
from pathlib import Path
from typing import Any, NoReturn

from skmeans_node.spec.errors import SkmeansError

MOST_PROCESSES = 16  # further sites share them
_COMPILING: list[int] = []
# Arrow's own allocator takes memory in huge pages, and clearing those costs a short job a tenth of its time.
_ARROW_POOL = "ARROW_DEFAULT_MEMORY_POOL", "system"


@dataclass
class NodeProcess:
    sites: list[str]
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
                [sys.executable, "-P", "-m", __name__, self.root, str(theirs.fileno())],
                env=dict([("OPENBLAS_NUM_THREADS", "1"), _ARROW_POOL, *os.environ.items()]),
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


def _do_without_pandas() -> None:
    """PyArrow imports it if it is installed, which takes longer than a small job. Do this only in our own processes."""
    sys.meta_path.insert(0, _NoPandas())


@contextmanager
def head_start() -> Iterator[None]:
    """Put it around a command, and the starter loads its libraries while the command still loads its own."""
    os.environ.setdefault(*_ARROW_POOL)  # here too, since a command owns its process; `Starter` must not assume that
    _early.append(Starter())
    _do_without_pandas()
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
        self.root = starter.root
        self.ports = {site: sock.getsockname()[1] for site, sock in listening.items()}
        self._each = [NodeProcess(list(listening)[first::n_processes], *Pipe()) for first in range(n_processes)]
        self.of = {site: process for process in self._each for site in process.sites}
        self._listening = listening
        self._starter = starter
        self._asking = threading.Lock()

    def start(self, on_compiling: Callable[[], None]) -> None:
        """Call it once each site's folder is ready, in `root`."""
        orders = self._starter.orders
        try:
            orders.send([process.sites for process in self._each])
            for process in self._each:
                for descriptor in (process.far_end.fileno(), *(self._listening[s].fileno() for s in process.sites)):
                    send_handle(orders, descriptor, self._starter.process.pid)
            while (pids := orders.recv()) == _COMPILING:
                on_compiling()
        except (EOFError, ConnectionError):
            raise self._stopped() from None
        for process, pid in zip(self._each, pids, strict=True):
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
            raise self._stopped() from None
        if problem is not None:
            raise SkmeansError(problem)
        return value

    def require_alive(self) -> None:
        if self._starter.orders.poll():
            raise self._stopped()

    def _stopped(self) -> SkmeansError:
        try:
            pid, status = self._starter.orders.recv()
            site = next(each.sites[0] for each in self._each if each.pid == pid)
            who, log = f"the node of {site}", self.root / site / "node.log"
        except (EOFError, ConnectionError):
            status = self._starter.process.wait()
            who, log = "the process that starts the nodes", self.root / "start.log"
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


def _be_starter(root: Path, orders: Connection) -> NoReturn:
    """It answers its orders with the processes' ids, and then with each one's id and status when it ends.

    Before that, it says so if it has to compile.
    """

    def tell(numbers: list[int]) -> None:
        with suppress(ConnectionError):
            orders.send(numbers)

    gc.disable()  # imports make many objects and no garbage
    _do_without_pandas()
    from skmeans_node.node import warm_up
    from skmeans_node.service.local.nodes import be_nodes

    with suppress(SkmeansError):  # a node tries again, with a cache of its own, and says what is wrong
        warm_up.in_two_processes(on_compiling=partial(tell, _COMPILING))
    warm_up.messages()
    gc.freeze()  # a collection in a node would copy every page that they now share
    gc.enable()
    children = []
    with suppress(EOFError):
        for sites in orders.recv():
            pipe, listening = recv_handle(orders), {site: recv_handle(orders) for site in sites}
            if (pid := os.fork()) == 0:
                orders.close()
                be_nodes(root, pipe, listening)
            for descriptor in (pipe, *listening.values()):
                os.close(descriptor)
            children.append(pid)
        tell(children)
    for _ in children:
        pid, status = os.wait()
        tell([pid, os.waitstatus_to_exitcode(status)])
    shutil.rmtree(root, ignore_errors=True)
    os._exit(0)


if __name__ == "__main__":
    _be_starter(Path(sys.argv[1]), Connection(int(sys.argv[2])))
