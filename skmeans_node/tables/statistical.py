"""SPSS, Stata and SAS files, a chunk at a time. Values that the file declares missing come as empty cells."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyreadstat

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.grid import CellBatch, CellGrid, Variable, array_of, spell
from skmeans_node.tables.source import TableSource

CHUNK_CELLS = 2**21  # the library skips to each chunk from the start of the file, so chunks are large
_XPORT_RECORD_BYTES = 80
_MAX_LABEL = 200
_READERS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "SPSS": pyreadstat.read_sav,
    "Stata": pyreadstat.read_dta,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}


def open_statistical(path: Path, kind: str, source: TableSource) -> CellGrid:
    def read(**options: Any) -> tuple[dict[str, list[object]], Any]:
        with _readable(path, kind):
            return _READERS[kind](path.absolute(), output_format="dict", encoding=source.encoding, **options)

    if kind == "SAS transport" and path.stat().st_size % _XPORT_RECORD_BYTES:  # it does not count its rows
        raise _damaged(path, kind)
    _, meta = read(metadataonly=True, **{"user_missing": True} if kind == "SPSS" else {})
    names: list[str] = meta.column_names

    def batches(positions: Sequence[int]) -> Iterator[CellBatch]:
        wanted = {at: names[at] for at in positions or [0]}
        n_read, n_wanted = 0, max(1, CHUNK_CELLS // len(wanted))
        n_found = n_wanted
        while n_found == n_wanted and n_read != meta.number_rows:
            chunk, _ = read(row_offset=n_read, row_limit=n_wanted, usecols=list(wanted.values()))
            columns = {at: _array(chunk.pop(name), meta.readstat_variable_types[name]) for at, name in wanted.items()}
            n_found = len(next(iter(columns.values())))
            yield CellBatch(columns, np.arange(n_read + 1, n_read + n_found + 1))
            n_read += n_found
        if n_read < (meta.number_rows or 0):
            raise _damaged(path, kind)

    variables = {at: _variable(meta, name) for at, name in enumerate(names)}
    return CellGrid(
        str(path), names, batches, lambda line: f"{path}, row {line}", [f"{kind} file"], variables=variables
    )


def _array(cells: list[object], stored_as: str) -> pa.Array:
    """Stata's floats keep their width, so that the code 999.9 and the level 0.1 match them."""
    array = array_of(cells)
    return array.cast(pa.float32()) if stored_as == "float" and pa.types.is_float64(array.type) else array


def _variable(meta: Any, name: str) -> Variable:
    """The labels of missing values, such as "refused", are no levels."""
    is_text, ranges = meta.readstat_variable_types[name] == "string", meta.missing_ranges.get(name, [])
    labels = {
        spell(code): _one_line(label)
        for code, label in meta.variable_value_labels.get(name, {}).items()
        if isinstance(code, str) == is_text and _one_line(label)  # Stata labels .a under the key "a"
        if not any(each["lo"] <= code <= each["hi"] for each in ranges)
    }
    return Variable(_one_line(meta.column_names_to_labels.get(name) or "") or None, None, labels)


def _one_line(label: str) -> str:
    return "".join(filter(str.isprintable, " ".join(label.split())))[:_MAX_LABEL]


@contextmanager
def _readable(path: Path, kind: str) -> Iterator[None]:
    try:
        yield
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError):
        raise _damaged(path, kind) from None


def _damaged(path: Path, kind: str) -> TableError:
    return TableError(
        f"cannot read the {kind} file {path}: it is damaged or cut short, holds an impossible date, or its text needs "
        'a setting such as encoding = "cp1252" (--encoding cp1252)'
    )
