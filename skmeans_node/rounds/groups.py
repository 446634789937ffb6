"""The groups of rows that a statistic is summed by: the clusters of some models, or the whole table."""

from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import Self

import numpy as np

from skmeans_node.arrays import Floats, Ints, Labels
from skmeans_node.compute.scan import Chunk
from skmeans_node.rounds.query import packed, unpacked
from skmeans_node.spec.wire import Message


class Groups(Message):
    """Each model's clusters in turn, and last one group of all rows. With models, that leaves out blank rows."""

    centers: list[bytes]
    ks: list[int]

    @classmethod
    def of(cls, models: Sequence[Floats] = ()) -> Self:
        return cls(centers=list(map(packed, models)), ks=list(map(len, models)))

    @property
    def models(self) -> list[Floats]:
        return [unpacked(centers).reshape(k, -1) for centers, k in zip(self.centers, self.ks, strict=True)]

    @property
    def count(self) -> int:
        return sum(self.ks) + 1

    @property
    def per_row(self) -> int:
        """How many of them hold any one row."""
        return len(self.ks) + 1

    @property
    def parts(self) -> list[slice]:
        """The groups of each model, and then that of all rows."""
        ends = list(accumulate([*self.ks, 1], initial=0))
        return list(map(slice, ends, ends[1:]))

    def in_chunk(self, chunk: Chunk) -> Iterator[tuple[slice, Labels]]:
        """Each of the parts, and each row's group within it or −1."""
        overall = np.minimum(chunk.labels[0], 0) if chunk.labels else np.zeros(len(chunk.stored), np.int32)
        return zip(self.parts, [*chunk.labels, overall], strict=True)

    def set_names(self, chunk: Chunk) -> Ints:
        """Added up over the chunks, they name each group's set of rows."""
        from skmeans_node.compute.kernels.summaries import name_sets  # reading a transcript needs no numba

        names = np.zeros(self.count, np.int64)
        for part, labels in self.in_chunk(chunk):
            name_sets(chunk.first_row, labels, names[part])
        return names
