"""What is public about one model's resamples. Shapes: r resamples, k clusters, d features."""

from pydantic import Field

from skmeans_node.arrays import Floats
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import unpacked
from skmeans_node.spec.wire import Message, digest

UNITS_PER_SPREAD = 2**12


class Resampled(Message):
    """One model of the job, and the centres so far in some of its resamples."""

    k: int
    centers: bytes
    spreads: bytes  # (d,) within its clusters, and above zero
    numbers: list[int]
    own_centers: list[bytes]
    strides: list[int] = Field(default=[])  # each of its clusters gives the resamples about one row in so many

    @property
    def own(self) -> Floats:
        """The model's centres."""
        return unpacked(self.centers).reshape(-1, len(self.unit))

    @property
    def unit(self) -> Floats:
        return unpacked(self.spreads) / UNITS_PER_SPREAD

    @property
    def resamples(self) -> Floats:
        """Their centres (r, k, d)."""
        return unpacked(b"".join(self.own_centers)).reshape(len(self.numbers), -1, len(self.unit))

    def names(self, rows: OwnRows) -> list[bytes]:
        version = digest(*rows.versions)
        return [digest(version, number) for number in self.numbers]
