"""What the protocol needs from the site that runs it. The node provides it; so does the simulator."""

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from skmeans_node.arrays import Floats
from skmeans_node.compute.partition import Partition
from skmeans_node.features.feature import Feature
from skmeans_node.spec.policy import Policy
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
    n_rows: int
    columns: Sequence[Column]
    filtered_out: Collection[int]  # the places in `columns` of those where the filter leaves out enough values to count
    columns_are_declared: bool  # else the steward offers whatever the table holds
    repeated_ids: bool  # whether the steward accepts several rows for one person
    policy: Policy
    noise_secret: bytes
    load_seconds: float  # from the job's arrival to its first attempt
    journal: Journal
    ledger: Ledger

    def open_clipped(self, features: Sequence[Feature], low: Floats, high: Floats) -> "ClippedRows": ...

    def open(self, features: Sequence[Feature]) -> Partition:
        """The host closes it when the attempt ends."""

    async def compute(self, work: Callable[[], T]) -> T:
        """Run `work` off the event loop."""

    def audit(self, event: str, **facts: object) -> None: ...

    def warn(self, text: str) -> None:
        """Tell this site's own people. It never leaves the site."""

    def doubt_units(self, columns: Sequence[str], others: str = "the other sites'") -> None:
        """These columns lie so far from the `others` values that their unit is in doubt. It warns of each, and raises
        to hold the job for the steward unless they are confirmed. The job is then replayed from its first round."""

    def report(self, phase: str, round_index: int) -> None: ...

    def now_seconds(self) -> float: ...
