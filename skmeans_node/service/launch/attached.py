"""The nodes of a loopback consortium: python -m skmeans_node.service.launch.attached FOLDER PLAN

This process loads the libraries and the kernels once, and then forks a process for each line of the plan. It prints
each one's id when it starts and its status when it ends.

The nodes stop when standard input closes, and the folder, which holds copies of the tables, is removed. So nothing is
left even if the process that started them is killed.
"""

import asyncio
import gc
import inspect
import json
import os
import shutil
import socket
import sys
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from skmeans_node.compute.local import warm_up
from skmeans_node.node.failures import explain
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.service.daemon import Daemon
from skmeans_node.service.desk import Desk
from skmeans_node.service.process import run_nodes
from skmeans_node.spec.errors import SkmeansError


class _Pipe:
    """Answers the process that started us. Only it holds the other end, so there is no port and no credential."""

    def __init__(self, descriptor: int, n_sites: int) -> None:
        self._connection = Connection(descriptor)
        self._n_sites = n_sites
        self._desks: dict[str, Desk] = {}

    @asynccontextmanager
    async def serving(self, desk: Desk) -> AsyncIterator[None]:
        self._desks[desk.site] = desk
        if len(self._desks) == self._n_sites:
            asyncio.get_running_loop().add_reader(self._connection, self._read)
            # uvloop has just turned this off, and a message larger than the pipe's buffer would be cut short.
            os.set_blocking(self._connection.fileno(), True)
        yield

    def _read(self) -> None:
        try:
            self._answering = asyncio.create_task(self._answer(*self._connection.recv()))
        except (EOFError, OSError):
            asyncio.get_running_loop().remove_reader(self._connection)

    async def _answer(self, site: str, method: str, arguments: tuple[object, ...]) -> None:
        try:
            value = getattr(self._desks[site], method)(*arguments)
            reply = None, await value if inspect.isawaitable(value) else value
        except Exception as error:
            reply = str(explain(error)), None  # type: ignore[assignment]
        with suppress(ConnectionError):
            self._connection.send(reply)


def _be_nodes(root: Path, pipe_descriptor: int, listening: Mapping[str, int]) -> NoReturn:
    with (root / next(iter(listening)) / "node.log").open("wb") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    pipe = _Pipe(pipe_descriptor, len(listening))
    daemons = [
        Daemon(SiteFolder(root / name), pipe.serving, socket.socket(fileno=descriptor))
        for name, descriptor in listening.items()
    ]
    try:
        run_nodes(daemons, stop_with=sys.stdin.fileno())
    except SkmeansError as error:
        sys.exit(str(error))


def main(root: Path, plan: list[tuple[int, dict[str, int]]]) -> NoReturn:
    with suppress(SkmeansError):  # a node tries again, with a cache of its own, and says what is wrong
        warm_up()
    gc.freeze()  # a collection in a node would copy every page that they now share
    children = []
    if os.read(sys.stdin.fileno(), 1):  # the sites' folders are ready
        unclaimed = [[pipe, *listening.values()] for pipe, listening in plan]
        for pipe, listening in plan:
            own = unclaimed.pop(0)
            if (pid := os.fork()) == 0:
                for descriptor in (each for others in unclaimed for each in others):
                    os.close(descriptor)
                _be_nodes(root, pipe, listening)
            for descriptor in own:
                os.close(descriptor)
            children.append(pid)
        _tell(children)
    for _ in children:
        pid, status = os.wait()
        _tell([pid, os.waitstatus_to_exitcode(status)])
    shutil.rmtree(root, ignore_errors=True)
    os._exit(0)


def _tell(numbers: list[int]) -> None:
    with suppress(BrokenPipeError):
        os.write(sys.stdout.fileno(), f"{json.dumps(numbers)}\n".encode())


if __name__ == "__main__":
    main(Path(sys.argv[1]), json.loads(sys.argv[2]))
