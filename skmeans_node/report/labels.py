"""Labels as CSV. An id is written as quoted text, and never as something that a spreadsheet would run."""

import csv
import io
import re
from collections.abc import Iterable
from typing import IO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

_FORMULA = r"^\s*[=+\-@]|^[\t\r]"
_NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"


def write_labels_csv(file: IO[bytes], batches: Iterable[pa.RecordBatch]) -> None:
    """A batch starts with a column of ids if there are any. If not, rows count from 1."""
    n_written = 0
    for whole in batches:
        is_joint = whole.schema.names[-1] == "cluster"  # there, a null is a row that no other site could match
        batch = whole.drop_null() if is_joint else whole
        if len(whole) and not len(batch):
            continue
        has_ids = pa.types.is_string(batch.schema.types[0])
        values, names = batch.columns[has_ids:], batch.schema.names[has_ids:]
        if has_ids:
            first, title = _inert(batch.column(0)), batch.schema.names[0]
        else:
            first, title = pa.array(np.arange(n_written + 1, n_written + len(batch) + 1)), "row"
        if n_written == 0:
            title = f"{title}_id" if title in names else f"'{title}" if re.search(_FORMULA, title) else title
            header = io.StringIO()
            csv.writer(header, lineterminator="\n").writerow([title, *names])
            file.write(header.getvalue().encode())
        lines = pa.BufferOutputStream()
        table = pa.Table.from_arrays([first, *values], names=["id", *names])
        pyarrow.csv.write_csv(table, lines, pyarrow.csv.WriteOptions(include_header=False))
        file.write(lines.getvalue())
        n_written += len(batch)


def _inert(ids: pa.Array) -> pa.Array:
    """A leading apostrophe is how a spreadsheet is told that a cell is text."""
    is_formula = pc.and_not(pc.match_substring_regex(ids, _FORMULA), pc.match_substring_regex(ids, _NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", ids, ""), ids)
