"""A process with nodes of a loopback consortium, which answer through a pipe."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NoReturn

from skmeans_node.node.peers.messages import explain
from skmeans_node.node.settings.folder import SiteFolder
from skmeans_node.service.daemon import Daemon, run_nodes
from skmeans_node.service.node_service import NodeService
from skmeans_node.spec.errors import SkmeansError


class _Pipe:
    """Answers the process that started us. Only it holds the other end, so there is no port and no credential."""

    def __init__(self, descriptor: int, n_sites: int) -> None:
        self._connection = Connection(descriptor)
        self._n_sites = n_sites
        self._services: dict[str, NodeService] = {}

    @asynccontextmanager
    async def serving(self, service: NodeService) -> AsyncIterator[None]:
        self._services[service.site] = service
        if len(self._services) == self._n_sites:
            asyncio.get_running_loop().add_reader(self._connection, self._read)
            # uvloop has just turned this off, and a message larger than the pipe's buffer would be cut short.
            os.set_blocking(self._connection.fileno(), True)
        yield

    def _read(self) -> None:
        try:
            self._answering = asyncio.create_task(self._answer(*self._connection.recv()))
        except (EOFError, OSError):
            asyncio.get_running_loop().remove_reader(self._connection)

    async def _answer(self, site: str, call: Callable[[NodeService], object]) -> None:
        problem, value = None, None
        try:
            value = await self._services[site].answer(call)
        except Exception as error:
            problem = str(explain(error))
        with suppress(ConnectionError):
            self._connection.send((problem, value))


def be_nodes(root: Path, pipe_descriptor: int, listening: Mapping[str, int]) -> NoReturn:
    with (root / next(iter(listening)) / "node.log").open("wb") as log:
        os.dup2(log.fileno(), sys.stderr.fileno())
    pipe = _Pipe(pipe_descriptor, len(listening))
    daemons = [
        Daemon(SiteFolder(root / name), pipe.serving, socket.socket(fileno=descriptor), is_throwaway=True)
        for name, descriptor in listening.items()
    ]
    try:
        run_nodes(daemons, stop_with=sys.stdin.fileno())
    except SkmeansError as error:
        sys.exit(str(error))
