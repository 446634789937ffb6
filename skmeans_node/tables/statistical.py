"""SPSS, Stata and SAS files, a chunk at a time. Values that the file declares missing come as empty cells."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyreadstat

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.display_formats import Calendar, calendar_of, is_in_seconds
from skmeans_node.tables.grid import CellBatch, CellGrid, Variable, array_of, spell
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.transport import require_one_whole_table

CHUNK_CELLS = 2**21  # the library skips to each chunk from the start of the file, so chunks are large
# The library hands an encoding's name to iconv, which has hyphens for Python's underscores, and its own for these.
_ICONV_NAMES = {"mac-roman": "macintosh", "mac-latin2": "mac-centraleurope", "utf-8-sig": "utf-8"}
_MAX_LABEL = 200
_READERS: dict[str, Callable[..., tuple[Any, Any]]] = {
    "SPSS": pyreadstat.read_sav,
    "Stata": pyreadstat.read_dta,
    "SAS": pyreadstat.read_sas7bdat,
    "SAS transport": pyreadstat.read_xport,
}


def open_statistical(path: Path, kind: str, source: TableSource) -> CellGrid:
    def read(**options: Any) -> tuple[dict[str, list[object]], Any]:
        options |= {"output_format": "dict", "disable_datetime_conversion": True}  # it knows few of the formats
        with _readable(path, kind, source.encoding):
            cells, meta = _READERS[kind](path.absolute(), encoding=_for_iconv(source.encoding), **options)
            if None in meta.column_names:  # as the library gives a name that it could not decode
                raise UnicodeError
            return cells, meta

    _, meta = read(metadataonly=True, **{"user_missing": True} if kind == "SPSS" else {})
    names: list[str] = meta.column_names
    if kind == "SAS transport":
        require_one_whole_table(path, sum(meta.variable_storage_width.values()))

    def batches(positions: Sequence[int]) -> Iterator[CellBatch]:
        wanted = {at: names[at] for at in positions or [0]}
        n_read, n_wanted = 0, max(1, CHUNK_CELLS // len(wanted))
        n_found = n_wanted
        while n_found == n_wanted and n_read != meta.number_rows:
            chunk, _ = read(row_offset=n_read, row_limit=n_wanted, usecols=list(wanted.values()))
            columns = {at: _array(chunk.pop(name), kind, meta, name) for at, name in wanted.items()}
            n_found = len(next(iter(columns.values())))
            yield CellBatch(columns, np.arange(n_read + 1, n_read + n_found + 1))
            n_read += n_found
        if n_read < (meta.number_rows or 0):
            raise _damaged(path, kind)

    variables = {at: _variable(kind, meta, name) for at, name in enumerate(names)}
    return CellGrid(
        str(path), names, batches, lambda line: f"{path}, row {line}", [f"{kind} file"], variables=variables
    )


def _for_iconv(encoding: str | None) -> str | None:
    return encoding and _ICONV_NAMES.get(encoding, encoding.replace("_", "-").replace("iso2022", "iso-2022"))


def _calendar(kind: str, meta: Any, name: str) -> Calendar | None:
    is_text = meta.readstat_variable_types[name] == "string"
    return None if is_text else calendar_of(kind, meta.original_variable_types[name])


def _array(cells: list[object], kind: str, meta: Any, name: str) -> pa.Array:
    """Stata's floats keep their width, so that the code 999.9 and the level 0.1 match them."""
    if calendar := _calendar(kind, meta, name):
        labelled = meta.variable_value_labels.get(name, {})  # such as "not known"
        return calendar.spelled(np.array([None if cell in labelled else cell for cell in cells], np.float64))
    array, stored_as = array_of(cells), meta.readstat_variable_types[name]
    return array.cast(pa.float32()) if stored_as == "float" and pa.types.is_float64(array.type) else array


def _variable(kind: str, meta: Any, name: str) -> Variable:
    """The labels of missing values, such as "refused", are no levels."""
    is_text, ranges = meta.readstat_variable_types[name] == "string", meta.missing_ranges.get(name, [])
    labels = {
        spell(code): _one_line(label)
        for code, label in meta.variable_value_labels.get(name, {}).items()
        if isinstance(code, str) == is_text and _one_line(label)  # Stata labels .a under the key "a"
        if not (_calendar(kind, meta, name) or any(each["lo"] <= code <= each["hi"] for each in ranges))
    }
    unit = "s" if is_in_seconds(meta.original_variable_types[name]) and not is_text else None
    return Variable(_one_line(meta.column_names_to_labels.get(name) or "") or None, unit, labels)


def _one_line(label: str) -> str:
    return "".join(filter(str.isprintable, " ".join(label.split())))[:_MAX_LABEL]


@contextmanager
def _readable(path: Path, kind: str, encoding: str | None) -> Iterator[None]:
    try:
        yield
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, ValueError, OverflowError) as error:
        if encoding and "unsupported character set" in str(error):
            raise TableError(f"the {kind} file {path} cannot be read as {encoding}; set another encoding") from None
        if isinstance(error, UnicodeError) or "convert string" in str(error):
            raise TableError(
                f"the text of the {kind} file {path} is not in {encoding or 'the encoding that the file states'}; set "
                "encoding (--encoding) to the one that it was saved in, such as cp1252"
            ) from None
        raise _damaged(path, kind) from None


def _damaged(path: Path, kind: str) -> TableError:
    return TableError(f"cannot read the {kind} file {path}: it is damaged or cut short; copy or export it again")
