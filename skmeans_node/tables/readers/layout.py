"""Where the table starts in a text file or a sheet, judged from its first rows.

Column names go to other sites, so a row is the header only if it cannot be data. Rows above it are
skipped, but never when there is no header: there a sparse row is a row with missing cells.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.cells.spelling import ANSWERS, DASHES, TRUTH, is_missing, is_number, trim, unit_of
from skmeans_node.tables.names import MAX_UNIT_LENGTH, column_key, numbered_names, with_noun
from skmeans_node.tables.readers.grid import Variable
from skmeans_node.tables.source import TableSource

SAMPLE_ROWS = 200
_MOST_HEADINGS = 10
_FIGURES_ONLY = re.compile(r"[\W_]*\d[\W\d_]*")  # a date, a time, <0.1, 45%


class Record(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class HeaderLayout:
    names: list[str]
    header: Record | None
    first_line: int  # of the data
    notes: list[str]
    variables: dict[int, Variable] = field(default_factory=dict)


def no_rows(label: str) -> TableError:
    return TableError(f"{label} holds no rows of data", public="its table has no rows")


def find_layout(sample: list[Record], source: TableSource, label: str, place: Callable[[int], str]) -> HeaderLayout:
    """`sample` holds the first rows that are not empty, after `skip_rows`."""
    sample = [Record(line, [trim(cell) for cell in cells]) for line, cells in sample]
    if not sample:
        raise no_rows(label)
    codes = {trim(str(code)).lower() for listed in source.missing.values() for code in listed}
    if not source.header:
        return _without_header(sample, source, codes, place)

    at = _skip_titles(sample) if source.skip_rows is None else 0
    header, below = sample[at], sample[at + 1 + source.units_row :]
    n_under = source.skip_under_header or _survey_rows(below)
    skipped, below = below[:n_under], below[n_under:]
    _require_names(header, below, source, codes, place)
    if not below:
        raise no_rows(label)
    if source.units_row and _is_all_numbers(sample[at + 1], below, codes):
        raise TableError(f"{place(sample[at + 1].line)} holds numbers, not units; remove units_row (--units-row)")
    if lost := [record for record in skipped if _is_all_numbers(record, below, codes)]:
        raise TableError(f"{place(lost[0].line)} holds data; lower skip_under_header (--skip-under-header)")
    if not source.keep_all_rows and _is_caption(below[0], below[1:], codes):
        raise _further_headings(below, n_under, source, codes, place)
    names = list(header.cells)
    names[0] = names[0].removeprefix("# ")  # as numpy.savetxt writes a header
    notes = [f"skipped {with_noun(at, 'title row')} above the header"] if at else []
    if n_under:
        notes.append(f"skipped {with_noun(n_under, 'row')} under the header")
    if not source.units_row:
        return HeaderLayout(names, header, below[0].line, notes)
    units = {at: Variable(unit=_unit(cell)) for at, cell in enumerate(sample[at + 1].cells)}
    return HeaderLayout(names, header, below[0].line, [*notes, "took the units from the row under the header"], units)


def _survey_rows(below: list[Record]) -> int:
    """Qualtrics writes its questions under the header, and then a row of its own names, which cannot be data."""
    for at, record in enumerate(below[:2], 1):
        if any(record.cells) and all(cell.startswith(('{"ImportId"', "{'ImportId'")) for cell in record.cells if cell):
            return at
    return 0


def _further_headings(
    below: list[Record], n_skipped: int, source: TableSource, codes: set[str], place: Callable[[int], str]
) -> TableError:
    """Each piece of advice is one that would settle it."""
    n_rows, line = 1, below[0].line
    while n_rows < min(_MOST_HEADINGS, len(below)) and _is_caption(below[n_rows], below[n_rows + 1 :], codes):
        n_rows += 1
    n_under = n_skipped + n_rows
    advice = [f"If not data, set skip_under_header = {n_under} (--skip-under-header {n_under})"]
    if n_under == 1 and not source.units_row:
        advice.append("if it gives units, set units_row = true (--units-row)")
        advice.append(f"if it holds the column names, set skip_rows = {line - 1} (--skip-rows {line - 1})")
    advice.append("if it is data, set keep_all_rows = true (--keep-all-rows)")
    rows = "the row under the header holds" if n_rows == 1 else f"the {n_rows} rows under the header hold"
    return TableError(
        f"{place(line)}: {rows} no number. {'; '.join(advice)}", public="its table has a second row of headings"
    )


def _unit(cell: str) -> str | None:
    unit = trim(cell[1:-1]) if cell[:1] + cell[-1:] in ("()", "[]") else cell
    return None if is_missing(unit) else " ".join(unit.split())[:MAX_UNIT_LENGTH]


def kind_of(cell: str) -> str | None:
    """None for a word. Values of one column are of one kind, which tells the name `24h` or `N` from them."""
    if cell.lower() in ANSWERS or cell.lower() in TRUTH:
        return "yes or no"
    return "" if is_number(cell) else unit_of(cell)


def _without_header(
    sample: list[Record], source: TableSource, codes: set[str], place: Callable[[int], str]
) -> HeaderLayout:
    first = sample[0]
    if not source.keep_all_rows and _is_caption(first, sample[1:], codes):
        raise TableError(
            f"{place(first.line)}: the first row holds no number, unlike those below. If it holds the column "
            f"names, remove header = false (--no-header); if it is a title, set skip_rows = {first.line} "
            f"(--skip-rows {first.line}); if it is data, set keep_all_rows = true (--keep-all-rows)",
            public="its table starts with a row that is not data",
        )
    return HeaderLayout(numbered_names(len(first.cells)), None, first.line, [])


def _skip_titles(sample: list[Record]) -> int:
    """The first row that spans most of the table. Titles and export details do not."""
    counts = sorted(sum(map(bool, record.cells)) for record in sample)
    usual = counts[len(counts) * 3 // 4]
    for at, (_, cells) in enumerate(sample):
        filled = sum(map(bool, cells))
        if at + 1 < len(sample) and _stands_above(sample[at], sample[at + 1]):
            continue
        is_index_header = cells[:1] == [""] and filled == 1 and usual == 2 and all(cells[1:2])
        is_remark = cells[0].startswith("#") or cells[0].endswith(":")
        if is_index_header or (filled >= usual if is_remark else filled * 2 > usual):
            return at
    return 0


def _stands_above(title: Record, header: Record) -> bool:
    """A title with commas in it can be wide, but it is narrower than the row of words set apart below it."""
    is_apart = len(title.cells) < len(header.cells) or header.line > title.line + 1
    is_narrower = sum(map(bool, title.cells)) < sum(map(bool, header.cells))
    is_words = all(header.cells) and not any(is_number(cell) or is_missing(cell) for cell in header.cells)
    return is_apart and is_narrower and is_words


def _above_numbers(record: Record, below: list[Record], codes: set[str], *, alike: bool) -> Iterator[str]:
    """Its cells in the columns that hold mostly values of one kind: those that are like the values, or the others."""
    rows = below[:30] if below and len(below[0].cells) > 100 else below
    for position, own in enumerate(record.cells):
        cells = (cell for row in rows for cell in row.cells[position : position + 1])
        kinds = Counter(kind_of(cell) for cell in cells if not is_missing(cell) and cell.lower() not in codes)
        for kind, count in kinds.most_common(1):
            if kind is not None and 2 * count > kinds.total() and (kind_of(own) in (kind, "")) == alike:
                yield own


def _require_names(
    header: Record, below: list[Record], source: TableSource, codes: set[str], place: Callable[[int], str]
) -> None:
    if source.numeric_names:
        return
    declared = {column_key(name) for name in [*source.rename, *(source.columns or []), *source.categories]}
    declared |= set(map(column_key, source.id_columns))
    undeclared = [cell for cell in header.cells if cell and column_key(cell) not in declared]
    if any(is_number(cell) or _FIGURES_ONLY.fullmatch(cell) for cell in undeclared):
        cause = "holds numbers"
    elif not below or any(column_key(cell) in declared and not is_number(cell) for cell in header.cells):
        return  # the steward's own names are in it
    elif any(map(is_number, header.cells)):
        if sum(map(is_number, header.cells)) > 1 and not any(map(is_missing, undeclared)):
            return  # several declared names such as 2019 do not meet in a row of data by chance
        cause = "holds numbers"
    else:
        above_numbers = _above_numbers(header, below, codes, alike=False)
        # `Na` is sodium; `NA` is a missing value.
        if any(cell == "Na" or not (is_missing(cell) or cell.lower() in codes) for cell in above_numbers):
            return
        cause = "names no column of numbers"
    raise TableError(
        f"{place(header.line)} should be the header, but {cause}. If there is no header, set header = false "
        "(--no-header); if it is further down, set skip_rows (--skip-rows); if the columns are split "
        "wrongly, set separator (--separator); if these are the names, set numeric_names = true "
        "(--numeric-names)",
        public="its table has no header",
    )


def _is_all_numbers(record: Record, below: list[Record], codes: set[str]) -> bool:
    like, unlike = (list(_above_numbers(record, below, codes, alike=alike)) for alike in (True, False))
    return bool(like) and all(map(is_missing, unlike))


def _is_caption(record: Record, below: list[Record], codes: set[str]) -> bool:
    """Whether a row has words or dashes where the rows below have numbers, and no number itself."""
    if any(map(is_number, record.cells)) or any(_above_numbers(record, below, codes, alike=True)):
        return False
    above_numbers = list(_above_numbers(record, below, codes, alike=False))
    if any(not is_missing(cell) and cell.lower() not in codes for cell in above_numbers):
        return True
    only_dashes = all(not cell or cell in DASHES for cell in record.cells)
    dash_means_missing = bool(codes & DASHES) or any(cell in DASHES for row in below for cell in row.cells)
    return bool(above_numbers) and only_dashes and not dash_means_missing
