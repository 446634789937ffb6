"""What the protocol needs from the site that runs it. The node provides it; so does the simulator."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from skmeans_node.arrays import Floats
from skmeans_node.compute.partition import Partition
from skmeans_node.features.feature import Feature
from skmeans_node.tables.column import Column

if TYPE_CHECKING:  # it brings numba, which reading a transcript does not need
    from skmeans_node.compute.clipped import ClippedRows

T = TypeVar("T")


class Journal(Protocol):
    """The rounds of one job at one site. It outlives a crash."""

    def admit(self, round_index: int, context: bytes) -> None:
        """Note the question before it is answered. Raises if this round was once asked differently,
        or if the dataset's allowance does not cover it."""

    def record(self, round_index: int, question: bytes, totals: bytes) -> None: ...

    def recall(self, round_index: int) -> tuple[bytes, bytes] | None:
        """The question and the totals of a round that was completed."""


class Ledger(Protocol):
    """The noised vectors of one private job at one site, and what they cost. It outlives a crash."""

    def stored(self, round_index: int) -> bytes:
        """Empty if this round has not been answered."""

    def charge(self, round_index: int, parts: int, vector: bytes) -> None:
        """Both are on the disk when it returns, or neither. Raises if the job's budget does not cover it."""


class Host(Protocol):
    @property
    def n_rows(self) -> int: ...

    @property
    def columns(self) -> Sequence[Column]: ...

    @property
    def filtered_out(self) -> Collection[int]:
        """The places in `columns` of those in which the job's filter leaves out enough values to count."""

    @property
    def columns_are_declared(self) -> bool:
        """Whether the steward listed them, or offers whatever the table holds."""

    @property
    def repeated_ids(self) -> bool:
        """Whether the steward accepts several rows for one person."""

    @property
    def noise_secret(self) -> bytes: ...

    @property
    def fences_extremes(self) -> bool: ...

    @property
    def min_sites(self) -> int: ...

    @property
    def load_seconds(self) -> float:
        """From the job's arrival to its first attempt."""

    @property
    def journal(self) -> Journal: ...

    @property
    def bounds(self) -> Mapping[str, tuple[float, float]]: ...

    @property
    def ledger(self) -> Ledger: ...

    def open_clipped(self, features: Sequence[Feature], low: Floats, high: Floats) -> "ClippedRows": ...

    def open(self, features: Sequence[Feature]) -> Partition:
        """The host closes it when the attempt ends."""

    async def compute(self, work: Callable[[], T]) -> T:
        """Run `work` off the event loop."""

    def audit(self, event: str, **facts: object) -> None: ...

    def warn(self, text: str) -> None:
        """Tell this site's own people. It never leaves the site."""

    def doubt_units(self, columns: Sequence[str]) -> None:
        """These columns lie so far from the other sites' that their unit is in doubt. It warns of each, and raises
        to hold the job for the steward unless they are confirmed. The job is then replayed from its first round."""

    def report(self, phase: str, round_index: int) -> None: ...

    def now_seconds(self) -> float: ...
