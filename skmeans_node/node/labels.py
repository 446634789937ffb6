"""The files in which a site keeps its labels. They hold the ids, since the table may change before they are fetched."""

from collections.abc import Iterable
from pathlib import Path

import pyarrow as pa

from skmeans_node import files
from skmeans_node.arrays import Floats, Labels
from skmeans_node.compute.labels import label_rows
from skmeans_node.node.rows import Rows
from skmeans_node.spec.model import Model


def write_labels(path: Path, rows: Rows, model: Model, found: Iterable[tuple[Labels, Floats]] | None = None) -> None:
    _write(path, label_rows(rows, model, found))


def write_joint_labels(path: Path, rows: Rows, labels: Labels) -> None:
    """The clusters alone, since the rest would show other sites' columns. A row that took no part has a null."""
    columns = [pa.chunked_array(list(rows.id_chunks()), pa.string()), pa.array(labels, mask=labels < 0)]
    _write(path, pa.Table.from_arrays(columns, names=[rows.id_name, "cluster"]).to_reader())


def _write(path: Path, batches: pa.RecordBatchReader) -> None:
    with files.replacing(path) as file, pa.ipc.new_stream(file, batches.schema) as writer:
        for batch in batches:
            writer.write_batch(batch)
