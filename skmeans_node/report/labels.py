"""Labels as CSV. Ids and kept cells are written as quoted text, never as something that a spreadsheet would run."""

import re
from collections.abc import Iterable
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from skmeans_node.content.numbers import FORMULA, inert


def write_labels_csv(file: IO[bytes], batches: Iterable[pa.RecordBatch]) -> None:
    """A batch has its ids, our own columns from `cluster` on, and the kept columns. Without ids, rows count from 1."""
    n_written = 0
    for at, batch in enumerate(batches):
        types = batch.schema.types
        n_ids = types.index(pa.int32())
        if pa.float64() not in types:  # ids were matched, and a row with no cluster is one that another site lacks
            batch = batch.filter(batch.column(n_ids).is_valid())
        if at == 0:
            file.write(_header(batch.schema, n_ids).encode())
        numbers = [] if n_ids else [pa.array(np.arange(n_written + 1, n_written + len(batch) + 1))]
        columns = [*numbers, *(inert(column) if column.type == pa.string() else column for column in batch.columns)]
        lines = pa.BufferOutputStream()
        table = pa.Table.from_arrays(columns, names=[""] * len(columns))
        pyarrow.csv.write_csv(table, lines, pyarrow.csv.WriteOptions(include_header=False))
        file.write(lines.getvalue())
        n_written += len(batch)


def _header(schema: pa.Schema, n_ids: int) -> str:
    """Names from the table are quoted, the first only where it must be. That tells them from columns added later."""
    own = ([] if n_ids else ["row"]) + [field.name for field in schema if field.type != pa.string()]

    def title(name: str, suffix: str, is_first: bool = False) -> str:
        name = name + suffix if name in own else f"'{name}" if re.search(FORMULA, name) else name
        return name if is_first and not re.search(r'[",\r\n]', name) else '"' + name.replace('"', '""') + '"'

    texts = [field.name for field in schema if field.type == pa.string()]
    ids = [title(name, "_id", at == 0) for at, name in enumerate(texts[:n_ids])]
    return ",".join([*ids, *own, *(title(name, "_kept") for name in texts[n_ids:])]) + "\n"
