"""Arrays with an entry per row: in memory up to a budget, and in mapped files beyond it.

The files have no name, so nobody else can open them and a crash leaves nothing behind.
"""

import mmap
import os
import sys
import tempfile
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from skmeans_node.compute.kernels.vector import aligned_zeros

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
