"""SPSS, Stata and SAS files, a chunk at a time. Values that the file declares missing come as empty cells.

A date or a duration is stored as a plain number, and only its display format says what it is.
"""

import mmap
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyreadstat

from skmeans_node.arrays import Floats
from skmeans_node.spec.errors import TableError
from skmeans_node.tables.readers.grid import CellBatch, CellGrid, Variable, array_of, spell
from skmeans_node.tables.source import TableSource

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
_FURTHEST = 2.0**50  # units from the epoch; a code can lie anywhere
_RECORD_BYTES = 80  # in a SAS transport file
_TRANSPORT_HEADER = re.compile(
    rb"HEADER RECORD\*{7}(MEMBER |MEMBV8 |OBS    |OBSV8  ) HEADER RECORD!{7}(.{15})", re.DOTALL
)


@dataclass(frozen=True)
class Calendar:
    epoch: str
    unit: str  # numpy's
    per_step: float = 1.0  # units in one step of the stored number
    has_time: bool = False

    def spelled(self, numbers: Floats) -> pa.Array:
        """The dates as ISO 8601 writes them. A month, a quarter or a year is given by its first day."""
        steps = np.floor(np.nan_to_num(numbers * self.per_step).clip(-_FURTHEST, _FURTHEST)).astype(np.int64)
        moments = np.datetime64(self.epoch).astype(f"datetime64[{self.unit}]") + steps
        texts = np.datetime_as_string(moments, "s" if self.has_time else "D")
        return pa.array(np.char.replace(texts, "T", " "), pa.string(), mask=np.isnan(numbers))


_SAS_DAYS, _SAS_SECONDS = Calendar("1960", "D"), Calendar("1960", "s", has_time=True)
_SAS = {
    r"DATETIME|DATEAMPM|MDYAMPM|DT(DATE|MONYY|WKDATX|YEAR|YYQC)|NLDATM\w*|[A-Z]{3}DFDT|(B|E|IS)8601(D[NTXZ]|LX)": (
        _SAS_SECONDS
    ),
    r"DATE|DAY|DOWNAME|JUL(DAY|IAN)|PDJUL[GI]|MON(NAME|TH|YY)|QTRR?|YEAR|YYMON|(DDMMYY|MMDDYY|YYMMDD|MMYY|YYMM|YYQR?)"
    r"[BCDNPS]?|(WEEK|WORD)DAT[EX]|WEEKDAY|(YY)?WEEK[UVW]|NLDATE\w*|[A-Z]{3}DF(D[DEN]|DWN|M[NY]|W[DK]X)|(B|E|IS)8601DA"
    r"|MINGUO|NENGO|H(EB)?DATE": _SAS_DAYS,
}
_CALENDARS = {
    "SPSS": {
        r"DATETIME|YMDHMS": Calendar("1582-10-14", "s", has_time=True),
        r"[AEJS]?DATE|QYR|MOYR|WKYR": Calendar("1582-10-14", "s"),
    },
    "Stata": {
        r"%-?t[cC].*": Calendar("1960", "s", 1e-3, has_time=True),
        r"%-?(t[db]|d).*": Calendar("1960", "D"),
        r"%-?tw.*": Calendar("1960", "D", 365.25 / 52),  # Stata's year has 52 weeks, so this can be a few days off
        r"%-?tm.*": Calendar("1960", "M"),
        r"%-?tq.*": Calendar("1960", "M", 3),
        r"%-?th.*": Calendar("1960", "M", 6),
        r"%-?ty.*": Calendar("0000", "Y"),
    },
    "SAS": _SAS,
    "SAS transport": _SAS,
}
# A duration, or a time of day.
_SECONDS = re.compile(r"[DM]?TIME|TIMEAMPM|TOD|HHMM|MMSS|HOUR|NLTIM(E|AP)|(B|E|IS)8601(T[MZX]|LZ)")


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
        _require_one_whole_table(path, sum(meta.variable_storage_width.values()))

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


def _display_format(meta: Any, name: str) -> str:
    """The variable's format, without its width."""
    written = (meta.original_variable_types[name] or "").strip()
    return written if written.startswith("%") else written.upper().rstrip("0123456789.")


def _calendar(kind: str, meta: Any, name: str) -> Calendar | None:
    if meta.readstat_variable_types[name] == "string":
        return None
    shown_as = _display_format(meta, name)
    return next((calendar for pattern, calendar in _CALENDARS[kind].items() if re.fullmatch(pattern, shown_as)), None)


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
    unit = "s" if _SECONDS.fullmatch(_display_format(meta, name)) and not is_text else None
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


def _require_one_whole_table(path: Path, row_bytes: int) -> None:
    """The library checks neither that a SAS transport file holds one table, nor that it holds the whole of it.

    Version 5 does not count its rows, so a cut between two rows that also ends a record cannot be told.
    """
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        headers = [(each[1].strip(), each[2], each.start()) for each in _TRANSPORT_HEADER.finditer(content)]
        size, last_record = len(content), content[-_RECORD_BYTES:]
    headers = [header for header in headers if header[2] % _RECORD_BYTES == 0]
    if (n_tables := sum(kind.startswith(b"MEMB") for kind, _, _ in headers)) > 1:
        raise TableError(f"{path} holds {n_tables} tables; export the one that you want to a file of its own")
    kind, count, start = headers[-1] if headers else (b"", b"", 0)
    n_rows, n_spare = divmod(size - start - _RECORD_BYTES, max(row_bytes, 1))
    is_padded = n_spare < _RECORD_BYTES and not last_record[_RECORD_BYTES - n_spare :].strip(b" \0")
    lacks_rows = kind == b"OBSV8" and count.strip().isdigit() and n_rows < int(count)
    if size % _RECORD_BYTES or not kind.startswith(b"OBS") or not is_padded or lacks_rows:
        raise TableError(f"the SAS transport file {path} is damaged or cut short; copy or export it again")
