"""What a caller holds in memory, to a table with a model's columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from skmeans_node.report.site_reading import HasInputs, source_for
from skmeans_node.spec.errors import SkmeansError
from skmeans_node.tables.load import table_from_frame
from skmeans_node.tables.table import Table


def table_for(model: HasInputs, rows: Any, reading: Mapping[str, Any]) -> Table:
    settings = {**reading, "keep_all_rows": True}
    if hasattr(rows, "columns") or isinstance(rows, Mapping):
        return table_from_frame(rows, source_for(model, settings))

    # An array has no names of its own to map.
    source, names = source_for(model, settings | {"rename": {}}), [column.name for column in model.inputs]
    try:
        masked = np.ma.asarray(rows)
    except (TypeError, ValueError):
        raise SkmeansError(f"expected rows of {len(names)} columns, and got rows of different lengths") from None
    if masked.ndim != 2 or masked.shape[1] != len(names):
        raise SkmeansError(f"expected rows of {len(names)} columns, and got the shape {masked.shape}")
    cells, gaps = np.asarray(masked.data), np.ma.getmaskarray(masked)
    if cells.dtype.kind in "fiub" and not source.categories:
        numbers = np.where(gaps, np.nan, cells)
        if not (source.missing or source.multiply):
            return Table.from_array(numbers, names)
        return table_from_frame(dict(zip(names, numbers.T, strict=True)), source)
    texts = {
        name: [None if gap or cell is None else str(cell) for cell, gap in zip(column, column_gaps, strict=True)]
        for name, column, column_gaps in zip(names, cells.T, gaps.T, strict=True)
    }
    return table_from_frame(texts, source)
