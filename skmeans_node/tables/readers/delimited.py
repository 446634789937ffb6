"""CSV, TSV and their kin, plain or compressed: the encoding, the separator and the width of a row.

All three are judged from the start of the file and then enforced: a later line that disagrees is an error.
Columns aligned by runs of spaces, as R and instruments print them, are read as if separated by tabs.
"""

import bz2
import csv
import gzip
import io
import lzma
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from statistics import mode
from typing import IO, cast

import charset_normalizer

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.cells.spelling import is_number, trim
from skmeans_node.tables.names import numbered_names
from skmeans_node.tables.readers.grid import CellBatch, CellGrid
from skmeans_node.tables.readers.layout import SAMPLE_ROWS, Record, find_layout
from skmeans_node.tables.readers.splitter import Splitter, records
from skmeans_node.tables.readers.strays import data_rows
from skmeans_node.tables.source import RUNS_OF_SPACES, TableSource

_ENCODING_SAMPLE_BYTES = 2**22
_UNICODE = ["utf_8", "utf_16", "utf_32"]  # the library tries the last two only after a byte-order mark
_CODE_PAGES = [*(f"cp{number}" for number in range(1250, 1258)), "koi8_r"]
# A tie goes to the earlier one: commas also occur inside the numbers and words of the others.
_SEPARATORS = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}

_RUN = re.compile(r"[ \t]+")
_QUOTED_OR_RUN = re.compile(r'("[^"\n]*")|[ \t]+')


def open_delimited(path: Path, source: TableSource) -> CellGrid:
    def place(line: int) -> str:
        return f"{path}, line {line}"

    with _readable(path):
        encoding = source.encoding or _detect_encoding(path)
        with io.TextIOWrapper(_unpacked(path), encoding) as text:
            first = text.readline().removeprefix("\ufeff")
            if "\0" in first:
                raise _undecodable(path)
            hint = first.strip('"\n')
            has_hint = len(hint) == 5 and hint.lower().startswith("sep=")  # Excel's own first line
            n_skipped = max(source.skip_rows or 0, has_hint)
            lines = islice(chain([first], text), n_skipped, None)
            head = list(islice(lines, SAMPLE_ROWS))
            named = source.separator or (hint[4] if has_hint else _detect_separator(head))
            is_aligned = named == RUNS_OF_SPACES
            separator = "\t" if is_aligned else named
            parsed = records(map(_tabbed if is_aligned else str, chain(head, lines)), separator, n_skipped + 1, place)
            sample = list(islice((record for record in parsed if any(map(trim, record.cells))), SAMPLE_ROWS))
    if is_aligned and source.header and sample:
        sample = _from_header_on(sample, head, skips_titles=source.skip_rows is None)
    layout = find_layout(sample, source, str(path), place)

    widths = Counter(len(record.cells) for record in sample if record.line >= layout.first_line)
    width = max(widths, key=lambda width: (widths[width], width == len(layout.names)))
    if layout.header is None:
        names = numbered_names(width)
    else:
        names = layout.names[:width] if not any(layout.names[width:]) else layout.names
    splitter = Splitter(separator, max(width, len(names)), len(names), place)
    between = "runs of spaces" if is_aligned else _SEPARATORS.get(separator, repr(separator))
    notes = [f"text in {encoding.replace('_', '-')}, separated by {between}", *layout.notes]
    cautions = []
    if source.encoding is None and encoding in _CODE_PAGES:
        cautions.append(
            f"its file is not UTF-8, and does not say what it is. It was read as {encoding}, which is only a guess "
            "among European and Middle Eastern code pages, so the letters in names and ids may be wrong. Set encoding "
            "(--encoding) to the one that it was saved in, such as cp1252 for Western Europe, shift_jis for Japanese, "
            "gbk for Chinese or euc-kr for Korean"
        )

    def batches(_positions: Sequence[int]) -> Iterator[CellBatch]:
        with _readable(path), (_AlignedText if is_aligned else io.TextIOWrapper)(_unpacked(path), encoding) as text:
            for _ in range(layout.first_line - 1):
                text.readline()
            yield from data_rows(splitter.split(text, layout.first_line), layout, source, str(path), place, notes)

    return CellGrid(
        str(path),
        names,
        batches,
        place,
        notes,
        is_laid_out=True,
        writes_points=is_aligned or separator == ",",
        variables=layout.variables,
        cautions=cautions,
    )


def _unpacked(path: Path) -> IO[bytes]:
    with path.open("rb") as stream:
        start = stream.read(10)
    if start.startswith(b"\x1f\x8b"):
        return cast(IO[bytes], gzip.open(path))
    if start.startswith(b"BZh") and start[4:10] == b"1AY&SY":
        return bz2.open(path)
    if start.startswith(b"\xfd7zXZ"):
        return lzma.open(path)
    return path.open("rb")


@contextmanager
def _readable(path: Path) -> Iterator[None]:
    try:
        yield
    except UnicodeError:
        raise _undecodable(path) from None
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if isinstance(error, OSError) and error.errno is not None:
            raise TableError(f"cannot read {path}: {error.strerror}") from None
        raise TableError(f"{path} is compressed, but damaged or cut short; copy it again") from None


def _undecodable(path: Path) -> TableError:
    return TableError(
        f"{path} is not text in the expected encoding; if it is a text file, set encoding, for instance "
        'encoding = "cp1252" (--encoding cp1252) or "utf-16-le"',
        public="its table is not in the expected text encoding",
    )


def _detect_encoding(path: Path) -> str:
    with _unpacked(path) as stream:
        sample = stream.read(_ENCODING_SAMPLE_BYTES)
        if rest_of_line := stream.readline(_ENCODING_SAMPLE_BYTES):  # so as not to cut a character in two
            sample += rest_of_line + b"\n" * (len(rest_of_line) % 2)
    # The library's score is made for prose, and on figures it errs. So Unicode wins wherever it fits, it chooses
    # only among code pages that exports use, and the commonest of those wins a tie.
    fitting = charset_normalizer.from_bytes(sample, cp_isolation=[*_UNICODE, *_CODE_PAGES], threshold=math.inf)
    ranked = [
        (name != "utf_8", not match.bom, match.chaos, -match.coherence, name != "cp1252", name)
        for match in fitting
        for name in match.could_be_from_charset
    ]
    if not ranked:
        raise _undecodable(path)
    return min(ranked)[-1]


def _detect_separator(lines: list[str]) -> str:
    """The one that cuts the largest share of the rows into one number of fields."""
    lines = [line for line in lines if trim(line) and not line.startswith("# ")]
    best = max(_SEPARATORS, key=lambda separator: _agreement(lines, separator))
    to_beat = _agreement(lines, best)
    if _agreement(list(map(_tabbed, lines)), "\t") > to_beat and _starts_aligned(lines):
        return RUNS_OF_SPACES
    return best if to_beat else ","


def _agreement(lines: list[str], separator: str) -> float:
    try:
        widths = Counter(map(len, csv.reader(lines, delimiter=separator, skipinitialspace=True)))
    except csv.Error:
        return 0
    n_agreeing = max((count for width, count in widths.items() if width > 1), default=0)
    return n_agreeing / widths.total() if n_agreeing > 1 or n_agreeing == len(lines) > 0 else 0


def _starts_aligned(lines: list[str]) -> bool:
    """Spaces also occur inside cells. Then a header or the first full row shows another separator, or one name."""
    widths = [_tabbed(line).count("\t") for line in lines]
    first = widths.index(Counter(widths).most_common(1)[0][0])
    if _has_row_names(lines[0], lines[1:]):
        return True
    is_one_column = widths[first] == 0 or (first > 0 and widths[first - 1] == 0 and widths[first] == 1)
    return not is_one_column and not any(separator in lines[first] for separator in _SEPARATORS)


def _tabbed(lines: str) -> str:
    text = _QUOTED_OR_RUN.sub(lambda match: match[1] or "\t", lines) if '"' in lines else _RUN.sub("\t", lines)
    return text.replace("\n\t", "\n").replace("\t\n", "\n").strip("\t")


class _AlignedText(io.TextIOWrapper):
    """Every read ends with a whole line."""

    def read(self, size: int | None = -1, /) -> str:
        return _tabbed(super().read(size) + super().readline())

    def readline(self, size: int = -1, /) -> str:  # type: ignore[override]
        return _tabbed(super().readline())


def _from_header_on(sample: list[Record], lines: Sequence[str], *, skips_titles: bool) -> list[Record]:
    """A title can have more words than the table has columns, and R's header has one fewer."""
    filled = [line for line in lines if line.strip()]
    if filled and _has_row_names(filled[0], filled[1:]):
        return [Record(sample[0].line, ["", *sample[0].cells]), *sample[1:]]
    widths = [len(record.cells) for record in sample]
    first = widths.index(mode(widths))
    return sample[first:] if skips_titles and not any(map(is_number, sample[first].cells)) else sample


def _has_row_names(header: str, rows: Sequence[str]) -> bool:
    """R starts each row with a name that has no heading: `print` leaves room above it, and `write.table` quotes it."""
    indent, n_names = len(header) - len(header.lstrip()), _tabbed(header).count("\t")
    if not rows or any(_tabbed(row).count("\t") != n_names + 1 for row in rows):
        return False
    if header.startswith('"'):
        return all(row.startswith('"') for row in rows)
    return all(row.split()[0] in row[:indent].split(" ")[:-1] for row in rows)
