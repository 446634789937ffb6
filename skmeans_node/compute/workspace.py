"""Arrays with an entry per row: in memory up to a budget, and in mapped files beyond it.

Among them are copies of a stored table, with its transforms applied or with only some of its rows. The files have no
name, so nobody else can open them and a crash leaves nothing behind.
"""

import mmap
import os
import sys
import tempfile
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import DTypeLike, NDArray

from skmeans_node.arrays import Bools, Floats
from skmeans_node.compute.kernels.vector import aligned_zeros
from skmeans_node.features.feature import Feature, forward
from skmeans_node.tables.column import Column
from skmeans_node.tables.table import make_canonical, row_slices

MEMORY_BUDGET_BYTES = 512 * 2**20  # for one partition
_WRITE_BYTES = 2**20


class Workspace:
    def __init__(self, scratch: Path | None) -> None:
        """With no `scratch` folder, everything stays in memory."""
        self._scratch = scratch
        self._in_memory: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        self._lock = threading.Lock()

    def zeros(self, size: int, dtype: DTypeLike) -> NDArray[Any]:
        """A flat array. Its memory or disk space is given back with the last reference to it."""
        if self._scratch is None:
            return aligned_zeros((size,), dtype)
        n_bytes = size * np.dtype(dtype).itemsize
        with self._lock:
            if n_bytes + sum(array.nbytes for array in self._in_memory.values()) <= MEMORY_BUDGET_BYTES:
                array = aligned_zeros((size,), dtype)
                self._in_memory[id(array.base)] = array.base  # which every view of it keeps alive
                return array
        pa.default_memory_pool().release_unused()  # what reading and earlier jobs left with the allocator
        return np.frombuffer(_mapped_file(self._scratch, max(n_bytes, 1)), dtype, size)


def _mapped_file(folder: Path, n_bytes: int) -> mmap.mmap:
    """The space is claimed now: a full disk found while writing through a map would kill the process."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryFile(dir=folder) as file:
        if sys.platform == "linux":
            os.posix_fallocate(file.fileno(), 0, n_bytes)
        else:
            file.writelines(bytes(_WRITE_BYTES) for _ in range(0, n_bytes, _WRITE_BYTES))
            file.flush()
        return mmap.mmap(file.fileno(), n_bytes)


def transformed(values: Floats, features: Sequence[Feature], workspace: Workspace) -> tuple[Floats, Sequence[Feature]]:
    """A table and its features, none of which has a transform left to apply."""
    if all(feature.transform is None for feature in features):
        return values, features
    sources = {(feature.index, feature.part): feature for feature in features}
    places = {key: place for place, key in enumerate(sources)}
    table, at = _table(len(values), len(sources), workspace), 0
    for rows in row_slices(values):
        own, at = table[at : at + len(rows)], at + len(rows)
        rows.take([index for index, _ in sources], axis=1, out=own, mode="clip")  # the other modes copy `out`
        for cells, source in zip(own.T, sources.values(), strict=True):
            if source.transform is not None:
                make_canonical(forward(source.transform, cells.copy(), source.part), out=cells)
    return table, [Feature(places[feature.index, feature.part], feature.level) for feature in features]


def selected(values: Floats, keeps: Callable[[Floats], Bools], workspace: Workspace) -> Floats:
    n_rows = sum(int(keeps(rows).sum()) for rows in row_slices(values))
    if n_rows == len(values):
        return values
    table, at = _table(n_rows, values.shape[1], workspace), 0
    for rows in row_slices(values):
        kept = rows[keeps(rows)]
        table[at : at + len(kept)] = kept
        at += len(kept)
    return table


def recounted(columns: Sequence[Column], values: Floats) -> tuple[Column, ...]:
    """All else that is known of a column stays that of the whole table, so that no error depends on a filter."""
    n_missing = sum((np.isnan(rows).sum(axis=0) for rows in row_slices(values)), np.zeros(values.shape[1], np.int64))
    return tuple(each if each.is_text else replace(each, n_missing=int(n_missing[each.index])) for each in columns)


def _table(n_rows: int, n_columns: int, workspace: Workspace) -> Floats:
    return workspace.zeros(n_rows * n_columns, np.float64).reshape(n_rows, n_columns)
