"""Where converted rows go: two byte streams, in memory or on disk, that are then viewed without a copy.

Files are written with `write`, never through a mapping, so a full disk is an error and not a SIGBUS.
"""

from __future__ import annotations

import io
import mmap
import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from skmeans_node.arrays import Floats

if TYPE_CHECKING:
    import pyarrow as pa

_COMPACT_BYTES = 2**23


class TableWriter:
    def __init__(self, values: BinaryIO, carried: BinaryIO) -> None:
        self._values = values  # float64, row by row
        self._carried = carried  # an Arrow stream of the text that is carried into the labels
        self._text_writer: pa.RecordBatchStreamWriter | None = None
        self._width = 0
        self.n_rows = 0

    def start(self, width: int, carried: Sequence[str]) -> None:
        import pyarrow as pa

        if self._text_writer is not None:
            self._text_writer.close()
        for stream in (self._values, self._carried):
            stream.seek(0)
            stream.truncate()
        self._schema = pa.schema(dict.fromkeys(carried, pa.string()))
        self._text_writer = pa.ipc.new_stream(self._carried, self._schema) if carried else None
        self._width, self.n_rows = width, 0

    def append(self, rows: Floats, carried: list[pa.Array]) -> None:
        import pyarrow as pa

        self._values.write(rows.reshape(-1).data)
        if self._text_writer is not None:
            self._text_writer.write_batch(pa.record_batch(carried, schema=self._schema))
        self.n_rows += len(rows)

    def keep_columns(self, kept: list[int]) -> None:
        """Close the gaps of columns that turned out to be text. Writing always trails reading."""
        if len(kept) == self._width:
            return
        step = max(1, _COMPACT_BYTES // (8 * self._width))
        for start in range(0, self.n_rows, step):
            self._values.seek(8 * start * self._width)
            rows = np.frombuffer(self._values.read(8 * step * self._width)).reshape(-1, self._width)
            self._values.seek(8 * start * len(kept))
            self._values.write(rows[:, kept].tobytes())
        self._width = len(kept)
        self._values.truncate(8 * self.n_rows * self._width)

    def finish(self) -> tuple[Floats, Callable[[], pa.Table] | None]:
        if self._text_writer is not None:
            self._text_writer.close()
        return view_values(self._values, (self.n_rows, self._width)), view_carried(self._carried)


def view_values(stream: BinaryIO, shape: tuple[int, int]) -> Floats:
    return np.frombuffer(_view(stream), np.float64).reshape(shape)


def view_carried(stream: BinaryIO) -> Callable[[], pa.Table] | None:
    """Mapped now, because the file may be replaced, but decoded only when asked for."""
    encoded = _view(stream)
    return partial(_decode, encoded) if len(encoded) else None


def _decode(encoded: bytes | mmap.mmap) -> pa.Table:
    import pyarrow as pa

    return pa.ipc.open_stream(pa.py_buffer(encoded)).read_all()


def _view(stream: BinaryIO) -> bytes | mmap.mmap:
    if isinstance(stream, io.BytesIO):
        return stream.getvalue()
    stream.flush()
    if os.fstat(stream.fileno()).st_size == 0:
        return b""  # an empty file cannot be mapped
    return mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
