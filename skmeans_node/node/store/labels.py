"""The files in which a site keeps its labels. They hold the ids, since the table may change before they are fetched."""

import zlib
from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from skmeans_node import files
from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.labels import label_rows, with_carried
from skmeans_node.node.rows import Rows
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.spec.model import Model

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


def write_labels(path: Path, rows: Rows, model: Model, found: Iterable[tuple[Labels, Floats]] | None = None) -> None:
    _write(path, label_rows(rows, model, found, model.where))


def write_joint_labels(path: Path, rows: Rows, labels: Labels) -> None:
    """The clusters alone, since the rest would show other sites' columns. A row that took no part has a null."""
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
    """The first release kept no checksum, so its files are only checked for the mark that ends a stream."""
    if checksum is not None:
        is_whole = checksum_labels(path) == checksum
    else:
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - len(_END_OF_STREAM)))
            is_whole = file.read() == _END_OF_STREAM
    if not is_whole:
        raise SkmeansError(f"{path} is damaged; restore it from a backup, or label the rows with `skmeans predict`")
