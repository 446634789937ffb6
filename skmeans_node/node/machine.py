"""All that a node takes from its machine, beside the network and the store. The simulator replaces it."""

import asyncio
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Protocol, TypeVar

from skmeans_node import files
from skmeans_node.crypto.roster import Card, Roster, is_loopback, split_address
from skmeans_node.node import warm_up
from skmeans_node.node.rows import Rows, open_rows
from skmeans_node.node.settings.config import Dataset, kept_rosters, read_config, read_noise_secret, usable_cores
from skmeans_node.node.settings.folder import SiteFolder

T = TypeVar("T")


class Worker(Protocol):
    """Does one job's blocking work, a piece at a time, in the order given."""

    async def run(self, work: Callable[[], T]) -> T: ...

    def later(self, work: Callable[[], None]) -> None:
        """Do the work after whatever is under way, which cannot be interrupted."""

    def close(self) -> None: ...


class Machine(Protocol):
    @property
    def noise_secret(self) -> bytes: ...

    def datasets(self) -> dict[str, Dataset]:
        """Read them as the steward has them now."""

    def kept_rosters(self) -> Iterator[Roster]:
        """All that the site has used."""

    def load(self, name: str, dataset: Dataset, progress: Callable[[int], None]) -> Rows:
        """It blocks."""

    def compile_kernels(self) -> None:
        """It blocks, for many seconds after an install."""

    def worker(self) -> Worker: ...

    def read_checkpoint(self) -> bytes:
        """It is empty if there is none."""

    def write_checkpoint(self, checkpoint: bytes) -> None: ...

    def random_bytes(self, count: int) -> bytes: ...


class ThreadWorker:
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "skmeans-job")

    async def run(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._thread, work)

    def later(self, work: Callable[[], None]) -> None:
        self._thread.submit(work)

    def close(self) -> None:
        self._thread.shutdown(wait=False)


class RealMachine:
    def __init__(self, folder: SiteFolder, threads: int, *, durable: bool = True) -> None:
        self._folder = folder
        self._durable = durable
        self.threads = threads
        self.noise_secret = read_noise_secret(folder)

    def datasets(self) -> dict[str, Dataset]:
        return read_config(self._folder).offered

    def kept_rosters(self) -> Iterator[Roster]:
        return kept_rosters(self._folder)

    def load(self, name: str, dataset: Dataset, progress: Callable[[int], None]) -> Rows:
        return open_rows(self._folder, name, dataset, progress, self.threads, durable=self._durable)

    def compile_kernels(self) -> None:
        warm_up.for_common_jobs()

    def worker(self) -> Worker:
        return ThreadWorker()

    def read_checkpoint(self) -> bytes:
        return self._folder.checkpoint.read_bytes() if self._folder.checkpoint.exists() else b""

    def write_checkpoint(self, checkpoint: bytes) -> None:
        with files.replacing(self._folder.checkpoint) as file:
            file.write(checkpoint)

    def random_bytes(self, count: int) -> bytes:
        return os.urandom(count)


def default_threads(name: str, roster: Roster) -> int:
    """Share the cores among the sites whose address is this site's host or a loopback one."""
    own = _host(roster.card(name))
    hosts = [_host(card) for card in roster.sites if card.name != name]
    n_neighbours = sum(host is not None and (host == own or is_loopback(host)) for host in hosts)
    return max(1, usable_cores() // (1 + n_neighbours))


def _host(card: Card) -> str | None:
    return split_address(card.address)[0] if card.address else None
