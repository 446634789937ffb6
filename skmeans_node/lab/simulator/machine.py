"""A simulated site's `Machine`: a table in memory, work that takes a seeded time, and seeded keys."""

import asyncio
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from skmeans_node.node.rows import LocalRows, Rows
from skmeans_node.node.settings.config import Dataset
from skmeans_node.tables.table import Table

T = TypeVar("T")
DATASET = "data"


@dataclass
class SimulatedMachine:
    """It is its own `Worker`. A test may change the table or the dataset between jobs, or during one."""

    table: Table
    dataset: Dataset
    noise_secret: bytes
    rng: random.Random
    most_work_seconds: float
    checkpoint: bytes = b""

    def datasets(self) -> dict[str, Dataset]:
        return {DATASET: self.dataset}

    def load(self, name: str, dataset: Dataset, progress: Callable[[int], None]) -> Rows:
        return LocalRows(self.table)

    def random_bytes(self, count: int) -> bytes:
        return self.rng.randbytes(count)

    def read_checkpoint(self) -> bytes:
        return self.checkpoint

    def write_checkpoint(self, checkpoint: bytes) -> None:
        self.checkpoint = checkpoint

    def compile_kernels(self) -> None:
        """Simulated time stands still for a compiler."""

    def worker(self) -> "SimulatedMachine":
        return self

    async def run(self, work: Callable[[], T]) -> T:
        await asyncio.sleep(self.rng.uniform(0, self.most_work_seconds))
        return work()

    def later(self, work: Callable[[], None]) -> None:
        work()

    def close(self) -> None:
        """There is no thread to end."""
