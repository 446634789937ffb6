"""A site's rows under a model that some job made earlier. They get its scales and centres, whatever their own are."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from skmeans_node.arrays import Bools, Floats, Ints, Labels
from skmeans_node.compute.partition import Grid, Partition
from skmeans_node.compute.scan import Chunk, ChunkWork
from skmeans_node.features.feature import Feature
from skmeans_node.features.plan import FeaturePlan


class FrozenClusters:
    """A `Scanner`. Its methods block."""

    def __init__(self, partition: Partition, plan: FeaturePlan, centers: Floats) -> None:
        """`partition` has the plan's features. It only labels, so its grid needs no steps."""
        partition.prepare(Grid(plan.mean, plan.scale, plan.mean, plan.scale, reach=1, fill=plan.fill == "mean"), None)
        self._partition = partition
        self.centers = centers
        self._numbers = np.array([*range(len(centers)), -1], np.int32)  # so that −1 stays −1

    def withhold(self, clusters: Bools) -> None:
        """Their rows are in no later total by cluster, and still get their labels."""
        self._numbers[:-1][clusters] = -1

    def scan(self, work: ChunkWork, models: Sequence[Floats], features: Sequence[Feature]) -> list[Ints]:
        return self._partition.scan(partial(_renumbered, self._numbers, work), models, features)

    def label(self) -> Iterator[tuple[Labels, Floats]]:
        return self._partition.label(self.centers)


def _renumbered(numbers: Labels, work: ChunkWork, chunk: Chunk) -> list[Ints]:
    return work(replace(chunk, labels=[numbers[labels] for labels in chunk.labels]))
