"""A consortium of real job managers, protocol code and stores, in one thread and in no time."""

import asyncio
import random
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path
from typing import Any, TypeVar
from unittest.mock import patch

import numpy as np
import pyarrow as pa

from skmeans_node.arrays import Floats, Labels
from skmeans_node.crypto.identity import Identity
from skmeans_node.crypto.roster import Card, Roster, Route
from skmeans_node.lab.simulator.network import Hang, Port, VirtualLoop, Wires
from skmeans_node.node.jobs.manager import Jobs
from skmeans_node.node.peers.messages import Failure
from skmeans_node.node.rows import LocalRows, Rows
from skmeans_node.node.settings.config import Dataset
from skmeans_node.node.site import Site
from skmeans_node.node.store import Store
from skmeans_node.node.store.jobs import JobRecord
from skmeans_node.report.transcript import transcript_lines
from skmeans_node.service.local.sites import EVERY_CONSENT
from skmeans_node.service.options import K, make_spec
from skmeans_node.spec.model import Model
from skmeans_node.spec.wire import digest
from skmeans_node.tables.table import Table

T = TypeVar("T")
DATASET = "data"

_POLL_SECONDS = 0.25
_LONGEST_JOB_SECONDS = 7_200.0


@dataclass
class SimulatedMachine:
    """A site's `Machine`, and its own `Worker`: a table in memory, work that takes a seeded time, and seeded keys.

    A test may change the table or the dataset between jobs, or during one.
    """

    table: Table
    dataset: Dataset
    noise_secret: bytes
    rng: random.Random
    most_work_seconds: float
    checkpoint: bytes = b""

    def datasets(self) -> dict[str, Dataset]:
        return {DATASET: self.dataset}

    def kept_rosters(self) -> Iterator[Roster]:
        return iter(())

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


@dataclass
class Ending:
    """How a job ended, at every running site that heard of it."""

    records: dict[str, JobRecord]
    site_models: dict[str, list[Model]]
    site_labels: dict[str, pa.Table]
    rounds: list[tuple[bytes, bytes]]

    @property
    def failure(self) -> Failure | None:
        outcome = next(iter(self.records.values())).outcome
        return outcome if isinstance(outcome, Failure) else None

    @property
    def models(self) -> list[Model]:
        assert self.failure is None, self.failure.message
        return next(iter(self.site_models.values()))

    @property
    def model(self) -> Model:
        return self.models[0]

    @property
    def centers(self) -> Floats:
        return np.array(self.model.centers)

    @property
    def labels(self) -> Labels:
        return np.concatenate([table["cluster"].fill_null(-1).to_numpy() for table in self.site_labels.values()])

    @cached_property
    def transcript(self) -> list[dict[str, Any]]:
        return list(transcript_lines(self.rounds))


class Simulation:
    """Sites are named p1, p2, ... An array's columns are named c1, c2, ... None is a node with no data.

    `seed` decides the delays and keys, and `noise_seed` the sites' noise secrets. `settings` is a dataset's
    policy, for all sites or for each; by default every consent is given.
    """

    def __init__(
        self,
        tables: Sequence[Table | Floats | None],
        *,
        seed: int = 0,
        noise_seed: int = 0,
        settings: Mapping[str, Any] | Sequence[Mapping[str, Any]] = EVERY_CONSENT,
        route: Route = "ring",
        cohorts: Mapping[str, list[str]] | None = None,
        exposed: Sequence[str] = (),
        dial_out: Sequence[str] = (),
        most_delay_seconds: float = 0.02,
        record: bool = False,
    ) -> None:
        self.rng = random.Random(seed)
        self.names = [f"p{number}" for number in range(1, len(tables) + 1)]
        self.identities = {name: Identity.generate(name) for name in self.names}
        cards = [
            Card(name=name, address=None if name in dial_out else f"{name}:1", certificate=identity.certificate_pem)
            for name, identity in self.identities.items()
        ]
        self.roster = Roster(route=route, cohorts=dict(cohorts or {}), exposed=list(exposed), sites=cards)
        self.wires = Wires(self.rng, most_delay_seconds, record)
        by_site = settings if isinstance(settings, Sequence) else [settings] * len(tables)
        self.machines = {
            name: SimulatedMachine(
                as_table(table),
                Dataset.model_validate({"dealer": True} if table is None else {"path": "memory", **own}),
                digest("noise", noise_seed, name),
                self.rng,
                most_delay_seconds,
            )
            for name, table, own in zip(self.names, tables, by_site, strict=True)
        }
        self.nodes: dict[str, Jobs] = {}
        self._disk = tempfile.TemporaryDirectory(prefix="skmeans-")
        self._faults: list[BaseException] = []
        self._runner = asyncio.Runner(loop_factory=VirtualLoop)
        self.loop = self._runner.get_loop()
        self.loop.set_exception_handler(
            lambda _, context: self._faults.append(context.get("exception") or RuntimeError(context["message"]))
        )
        for name in self.names:
            self.do(partial(self.start, name))

    def __enter__(self) -> "Simulation":
        return self

    def __exit__(self, *_: object) -> None:
        for name in list(self.nodes):
            self.do(partial(self.kill, name))
        self._runner.close()
        self._disk.cleanup()

    def do(self, action: Callable[[], Any] = lambda: None, *, then_wait: float = 0.0) -> Any:
        """Call `action` inside the loop, and let time pass. It raises whatever escaped a node meanwhile."""

        async def step() -> Any:
            value = action()
            await asyncio.sleep(then_wait)
            return value

        value = self.loop.run_until_complete(step())
        if self._faults:
            raise self._faults.pop(0)
        return value

    def start(self, name: str, roster: Roster | None = None) -> None:
        """Like `kill`, call it inside the loop: through `do`, or from a timer."""
        roster, folder = roster or self.roster, Path(self._disk.name, name)
        folder.mkdir(exist_ok=True)
        port, store = Port(self.wires, name, roster), Store(folder / "node.db", folder, durable=False)
        jobs = Jobs(Site(name, self.identities[name], roster, port, store, self.machines[name]))
        port.receiver = self.nodes[name] = jobs
        jobs.start()
        self.wires.plug(port)

    def kill(self, name: str) -> None:
        """Only what the node has stored survives."""
        self.wires.unplug(name)
        jobs = self.nodes.pop(name)
        jobs.stop()
        jobs.site.store.close()

    @contextmanager
    def holding(self, tables: Mapping[int, Table]) -> Iterator[None]:
        """Meanwhile, the sites at these positions have other tables."""
        with ExitStack() as stack:
            for site, table in tables.items():
                stack.enter_context(patch.object(self.machines[self.names[site]], "table", table))
            yield

    def submit(self, k: K = None, *, at: str = "p1", **options: Any) -> str:
        spec = make_spec(DATASET, k, options)
        job_id: str = self.do(lambda: self.nodes[at].submit(spec))
        return job_id

    def run(self, k: K = None, *, at: str = "p1", **options: Any) -> Ending:
        return self.finish(self.submit(k, at=at, **options))

    def finish(self, job_id: str, *, until: Callable[[], bool] = lambda: True) -> Ending:
        """Run until the job is open at no running site, and `until` holds."""
        deadline = self.loop.time() + _LONGEST_JOB_SECONDS
        while not (until() and all(job_id not in jobs.open for jobs in self.nodes.values())):
            if self.loop.time() > deadline:
                raise Hang(f"job {job_id} is still open after {_LONGEST_JOB_SECONDS:.0f} s")
            self.do(then_wait=_POLL_SECONDS)
        self.do(then_wait=_POLL_SECONDS)
        return self._ending(job_id)

    def _ending(self, job_id: str) -> Ending:
        ending = Ending({}, {}, {}, [])
        for name in self.names:
            if name not in self.nodes or (record := self.nodes[name].record(job_id)) is None:
                continue
            ending.records[name], store = record, self.nodes[name].site.store
            if record.state == "done" and record.staged is not None:
                ending.site_models[name] = [Model.model_validate_json(text) for text in store.models(job_id)]
                if ending.site_models[name][0].has_labels_for(name):
                    ending.site_labels[name] = pa.ipc.open_stream(store.labels_file(job_id).read_bytes()).read_all()
                heard = (store.round(job_id, at) for at in range(store.count_rounds(job_id)[1]))
                ending.rounds = ending.rounds or list(filter(None, heard))
        return ending


def as_table(table: Table | Floats | None) -> Table:
    if table is None:
        return Table.from_array(np.empty((0, 0)), [])
    if isinstance(table, Table):
        return table
    return Table.from_array(table, [f"c{number}" for number in range(1, table.shape[1] + 1)])


def simulate(tables: Sequence[Table | Floats | None], k: K = None, *, noise_seed: int = 0, **options: Any) -> Ending:
    """One undisturbed job, with every consent."""
    with Simulation(tables, noise_seed=noise_seed) as simulation:
        return simulation.run(k, **options)
