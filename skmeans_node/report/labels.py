"""Labels as CSV. Ids and kept cells are written as quoted text, never as something that a spreadsheet would run.

An id or a kept column may have any name, so our own columns go by their types: theirs alone are plain text.
"""

import re
from collections.abc import Iterable, Sequence
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.csv

from skmeans_node.content.csv_files import FORMULA, NAME_COLUMN, inert

_LINES_AT_ONCE = 2**13


def clusters_in(batch: pa.RecordBatch) -> pa.Array:
    return batch.column(batch.schema.types.index(pa.int32()))


def with_words(batch: pa.RecordBatch, title: str, places: pa.Array, words: Sequence[str | None]) -> pa.RecordBatch:
    """With a column of ours that has one of a few texts for each row. The margin stays last."""
    column = pa.array(words, pa.string()).take(places).dictionary_encode()
    has_margin = batch.schema.field(-1) == pa.field("margin", pa.float64())
    return batch.add_column(batch.num_columns - has_margin, title, column)


def with_names(batch: pa.RecordBatch, names: Sequence[str | None] | None) -> pa.RecordBatch:
    return with_words(batch, NAME_COLUMN, clusters_in(batch), names) if names else batch


def write_labels_csv(file: IO[bytes], batches: Iterable[pa.RecordBatch]) -> None:
    """A batch has its ids, and from `cluster` on our own columns and the kept ones. Without ids, rows count from 1."""
    n_written = 0
    for at, batch in enumerate(batches):
        types = batch.schema.types
        n_ids = types.index(pa.int32())
        if pa.float64() not in types:  # ids were matched, and a row with no cluster is one that another site lacks
            batch = batch.filter(batch.column(n_ids).is_valid())
        if at == 0:
            file.write(_header(batch.schema, n_ids).encode())
        numbers = [] if n_ids else [pa.array(np.arange(n_written + 1, n_written + len(batch) + 1))]
        lines = pa.BufferOutputStream()
        table = pa.Table.from_arrays([*numbers, *map(inert, batch.columns)], [""] * (len(numbers) + len(types)))
        pyarrow.csv.write_csv(table, lines, pyarrow.csv.WriteOptions(include_header=False, batch_size=_LINES_AT_ONCE))
        file.write(lines.getvalue())
        n_written += len(batch)


def _header(schema: pa.Schema, n_ids: int) -> str:
    """Names from the table are quoted, the first only where it must be. That tells them from columns added later."""
    titles = [] if n_ids else ["row"]
    own = titles + [field.name for field in schema if field.type != pa.string()]
    for at, field in enumerate(schema):
        name = field.name
        if field.type == pa.string():
            if name in own:
                name += "_id" if at < n_ids else "_kept"
            elif re.search(FORMULA, name):
                name = f"'{name}"
            if at or re.search(r'[",\r\n]', name):
                name = '"' + name.replace('"', '""') + '"'
        titles.append(name)
    return ",".join(titles) + "\n"
