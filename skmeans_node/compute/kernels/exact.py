"""The float64 distance, bit for bit as `compute.reference` defines it."""

import math

from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.jit import inlined, lean_kernel
from skmeans_node.compute.kernels.rows import SCALE, Rows, or_mean, prefetch_row, read
from skmeans_node.compute.kernels.simd import load, store
from skmeans_node.compute.kernels.vector import LANES


@inlined
def squared_distance(
    rows: Rows, frame: Floats, row: int, centers: Floats, cluster: int, terms: Floats
) -> float:
    """`centers` is (k, slots), and `terms` (slots,) is working space."""
    for slot in range(0, len(terms), LANES):
        x = or_mean(read(rows, row, slot), frame, slot)
        difference = (x - load(centers, (cluster, slot))) / load(frame, (SCALE, slot))
        store(terms, slot, difference * difference)
    total = 0.0
    for slot in rows.slots:
        total += terms[slot]
    return total


@lean_kernel
def measure(
    rows: Rows, frame: Floats, centers: Floats, start: int, labels: Labels, terms: Floats, distances: Floats
) -> None:
    """The distance to its centre of each row from `start` on."""
    for i in range(len(labels)):
        prefetch_row(rows, start + i + 16)
        distances[i] = math.sqrt(squared_distance(rows, frame, start + i, centers, labels[i], terms))
