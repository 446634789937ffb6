"""The files in which a site keeps its labels. They hold the ids, since the table may change before they are fetched."""

import zlib
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from skmeans_node import files
from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.labels import label_rows, with_carried
from skmeans_node.node.rows import Rows
from skmeans_node.node.store.migrations import ends_its_stream
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import Model


def write_labels(path: Path, rows: Rows, model: Model, found: Iterable[tuple[Labels, Floats]] | None = None) -> None:
    _write(path, label_rows(rows, model, found, model.where))


def write_joint_labels(path: Path, rows: Rows, labels: Labels) -> None:
    """Write only clusters, since the rest would show other sites' columns. A row that took no part has a null."""
    _write(path, with_carried(rows, [("cluster", pa.int32())], [[pa.array(labels, pa.int32(), mask=labels < 0)]]))


def _write(path: Path, batches: pa.RecordBatchReader) -> None:
    with files.replacing(path) as file, pa.ipc.new_stream(file, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)


def checksum_labels(path: Path) -> int:
    checksum = 0
    with path.open("rb") as file:
        while chunk := file.read(2**20):
            checksum = zlib.crc32(chunk, checksum)
    return checksum


def check_labels(path: Path, checksum: int | None) -> None:
    is_whole = ends_its_stream(path) if checksum is None else checksum_labels(path) == checksum
    if not is_whole:
        raise SkmeansError(f"{path} is damaged; restore it from a backup, or label the rows with `skmeans predict`")
