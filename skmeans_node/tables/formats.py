"""Which reader opens a source. A file is known by its first bytes: its extension may be anything."""

import bz2
import gzip
import lzma
import re
from dataclasses import replace
from pathlib import Path
from typing import IO, cast

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.columnar import open_parquet
from skmeans_node.tables.delimited import open_delimited
from skmeans_node.tables.files import unreadable
from skmeans_node.tables.frames import open_arrow
from skmeans_node.tables.grid import CellGrid
from skmeans_node.tables.source import TableSource

_WORKBOOK = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_STATISTICAL = {
    "SPSS": rb"\$FL[23]",
    "Stata": rb"<stata_dta>|[\x68-\x73][\x01\x02]\x01",  # before Stata 13: version, byte order, 1
    "SAS": rb"\0{12}\xc2\xea\x81\x60",
    "SAS transport": rb"HEADER RECORD\*{7}LIB",
}
_LAYOUT_SETTINGS = ("skip_rows", "skip_under_header", "skip_last_rows", "units_row")


def open_file(path: Path, source: TableSource) -> CellGrid:
    try:
        if path.is_dir():
            return with_own_names(open_parquet(path, source), source)
        with path.open("rb") as stream:
            start = stream.read(32)
    except OSError as error:
        raise unreadable(path, error) from None

    if start.startswith(b"PAR1\x15"):  # the fifth byte tells it from a header that starts with PAR1
        return with_own_names(open_parquet(path, source), source)
    if start.startswith(_WORKBOOK):
        from skmeans_node.tables.workbook import open_workbook

        return open_workbook(path, source)
    if start.startswith((b"ARROW1\0\0", b"\xff\xff\xff\xff")):
        return with_own_names(open_arrow(path, source, is_stream=start[0] == 0xFF), source)
    if start.startswith(b"FEA1\0"):
        raise TableError(f"{path} is in Feather's first format, which Arrow has given up; save it as version 2")
    if kind := next((kind for kind, sign in _STATISTICAL.items() if re.match(sign, start)), None):
        from skmeans_node.tables.statistical import open_statistical

        return with_own_names(open_statistical(path, kind, source), source)
    if start.startswith(b"SQLite format 3"):
        raise TableError(f'{path} is a SQLite database; set database = "sqlite:///FILE" and query, not path')

    def opener() -> IO[bytes]:
        if start.startswith(b"\x1f\x8b"):
            return cast(IO[bytes], gzip.open(path))
        if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
            return bz2.open(path)
        if start.startswith(b"\xfd7zXZ"):
            return lzma.open(path)
        return path.open("rb")

    return open_delimited(path, opener, source)


def with_own_names(grid: CellGrid, source: TableSource) -> CellGrid:
    """For sources whose names are not a row. Ignoring `skip_last_rows` there would keep the rows."""
    for setting in _LAYOUT_SETTINGS:
        if getattr(source, setting):
            raise TableError(f"{grid.label}: {setting} applies only to text files and workbooks; remove it")
    return grid if source.header else replace(grid, names=[f"c{at + 1}" for at in range(len(grid.names))])
