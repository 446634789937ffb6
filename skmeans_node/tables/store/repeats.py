"""Which ids or values of a long column occur more than once, in bounded memory.

One person must be one row, since that is what the noise hides. Each value has a 64-bit key. The keys are sorted in a
temporary file, where equal ones come to lie together.
"""

from __future__ import annotations

import tempfile
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from skmeans_node.arrays import Floats
from skmeans_node.spec.errors import TableError
from skmeans_node.tables.names import column_key

if TYPE_CHECKING:
    import pyarrow as pa


Keys = NDArray[np.uint64]

_SLICE_KEYS = 2**16
_SUSPECTS = 1_000
_SCATTER = np.uint64(0x9E3779B97F4A7C15)
_LOW_BYTES = np.array([256**n - 1 for n in range(9)], np.uint64)

REDCAP_INSTANCE = "redcap repeat instance"

_BETWEEN_PARTS = "\x1f"
_ACCEPT = "if every row should count, set repeated_ids = true (--repeated-ids), and privacy then holds for each row"
_CAUSES = {
    REDCAP_INSTANCE: "This is a REDCap export with repeating instruments, which add a row for each repeat; export it "
    "without them",
    "redcap event name": "This is a longitudinal REDCap export, with a row for each event; export one event",
}


def joined_ids(parts: Sequence[pa.Array]) -> pa.Array:
    """One text for each row, empty if all its parts are."""
    if len(parts) == 1:
        return parts[0]
    import pyarrow.compute as pc

    return pc.utf8_rtrim(pc.binary_join_element_wise(*parts, _BETWEEN_PARTS), _BETWEEN_PARTS)


def refuse_repeats(ids: Callable[[], Iterable[pa.Array]], id_name: str, label: str, names: Iterable[str]) -> None:
    """Other sites hear only that the table cannot be read: under dp, more would tell of the rows."""
    if found := first_repeat(ids):
        n_repeats, first, second = found
        keys = set(map(column_key, names))
        cause = next((cause for key, cause in _CAUSES.items() if key in keys), "Keep one row for each person")
        raise TableError(
            f"{label}: data rows {first + 1:,} and {second + 1:,} have the same id in {id_name!r}, and {n_repeats:,} "
            f"row{' repeats' if n_repeats == 1 else 's repeat'} an earlier id in all, so some people would count "
            f"more than once. {cause}; {_ACCEPT}"
        )


def redcap_repeats(where: str) -> TableError:
    """Where a table names no id, only its column of instances shows the repeats."""
    return TableError(f"{where}: some people would count more than once. {_CAUSES[REDCAP_INSTANCE]}; {_ACCEPT}")


def number_keys(cells: Floats) -> Keys:
    """Missing cells have no key. Different numbers have different keys."""
    keys: Keys = cells[cells == cells].view(np.uint64)
    return keys


def text_keys(texts: pa.Array) -> Keys:
    """Different texts have different keys, but for rare accidents. The key of the empty text is 0."""
    ends, data = string_parts(texts)
    words = np.ndarray(len(data) + 1, "<u8", bytes(data) + bytes(8), strides=1)  # the eight bytes from each byte on
    starts, lengths = ends[:-1] - ends[0], np.diff(ends)
    keys, rows = lengths.astype(np.uint64) * _SCATTER, np.arange(len(texts))
    while len(rows):
        mixed = (keys[rows] ^ (words[starts] & _LOW_BYTES[np.minimum(lengths, 8)])) * _SCATTER
        keys[rows] = mixed ^ (mixed >> np.uint64(32))
        longer = lengths > 8
        rows, starts, lengths = rows[longer], starts[longer] + 8, lengths[longer] - 8
    return keys


def find_repeats(parts: Iterable[Keys]) -> tuple[int, Keys]:
    """How many keys equal an earlier one, and some of those."""
    with tempfile.TemporaryFile() as file:
        if not sum(file.write(part.data) for part in parts):
            return 0, np.empty(0, np.uint64)
        file.flush()
        keys = np.memmap(file, np.uint64, "r+")
        keys.sort()
        n_repeats, some = 0, np.empty(0, np.uint64)
        for start in range(0, len(keys), _SLICE_KEYS):
            part = keys[start : start + _SLICE_KEYS + 1]
            repeats = part[1:][part[1:] == part[:-1]]
            n_repeats, some = n_repeats + len(repeats), np.union1d(some, repeats)[:_SUSPECTS]
        return n_repeats, some


def first_repeat(chunks: Callable[[], Iterable[pa.Array]]) -> tuple[int, int, int] | None:
    """How many texts repeat an earlier one, and the positions of one such pair. Empty texts do not count."""
    n_repeats, suspects = find_repeats(keys[keys != 0] for keys in map(text_keys, chunks()))
    seen: dict[str, int] = {}
    n_before = 0
    for chunk in chunks() if n_repeats else ():
        # numpy 2.0 overflows on such large keys unless it sorts.
        for row in np.flatnonzero(np.isin(text_keys(chunk), suspects, kind="sort")).tolist():
            if (first := seen.setdefault(chunk[row].as_py(), n_before + row)) != n_before + row:
                return n_repeats, first, n_before + row
        n_before += len(chunk)
    return None


def string_parts(texts: pa.Array) -> tuple[NDArray[np.int32], memoryview]:
    """The offsets and the bytes of an Arrow string array, which may be a slice of a longer one."""
    if not len(texts):
        return np.zeros(1, np.int32), memoryview(b"")
    _, offsets, data = texts.buffers()
    ends = np.frombuffer(offsets, np.int32, count=len(texts) + 1, offset=4 * texts.offset)
    return ends, memoryview(data or b"")[ends[0] : ends[-1]]
