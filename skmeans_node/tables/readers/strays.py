"""Rows of a text file or a sheet that are not data.

Only what cannot be data is dropped: empty rows and repeats of the header. A row that looks like totals or
a remark might be data, so it is an error until the steward says which it is.
"""

import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Bools, Floats
from skmeans_node.spec.errors import TableError
from skmeans_node.tables.cells.spelling import is_missing, is_number, trim, trim_all
from skmeans_node.tables.names import column_key, with_noun
from skmeans_node.tables.readers.grid import CellBatch, flags, matches, text_of
from skmeans_node.tables.readers.layout import HeaderLayout, no_rows
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.table import row_slices

_TOTAL = r"(grand |sub[ -]?)?totals?|totale|totaal|total général|gesamt(summe|ergebnis)?|(zwischen)?summe"
_TOTALS_ANYWHERE = rf"(?i)^\s*({_TOTAL}|.+ total)\s*:?\s*$"
_STATISTIC = r"sum|mean|average|avg|median|sd|std|stdev|count|overall|all|mittelwert|moyenne|合计|合計|итого"
_SUMMARY = rf"({_TOTAL}|{_STATISTIC})\s*([:(].*)?|({_TOTAL}|sum) .*"
_PROSE = r"^[#*(`]|\S\s+\S|:"
_REMARK = r"^\D{4,}$|: "
_MIN_SUMMED_CELLS = 4


@dataclass(frozen=True)
class RawBatch:
    batch: CellBatch
    misfits: dict[int, TableError]  # by line: an error unless `skip_last_rows` takes the row
    n_empty: int = 0  # rows that the reader has left out already


def data_rows(
    raw: Iterable[RawBatch],
    layout: HeaderLayout,
    source: TableSource,
    label: str,
    place: Callable[[int], str],
    notes: list[str],
) -> Iterator[CellBatch]:
    n_empty = n_headers = 0

    def filled() -> Iterator[RawBatch]:
        nonlocal n_empty, n_headers
        for item in raw:
            batch = item.batch
            # With one column, an empty cell that the reader passed on is a missing value.
            empty = _blank(batch, list(batch.columns)) & (len(batch.columns) > 1)
            headers = _repeats_header(batch, layout)
            n_empty += item.n_empty + int(empty.sum())
            n_headers += int(headers.sum())
            yield RawBatch(batch.keep(~(empty | headers)), item.misfits)

    last = None
    for item in _without_last(filled(), source.skip_last_rows):
        if not len(item.batch):
            continue
        for line, error in item.misfits.items():
            if line <= item.batch.lines[-1]:
                raise error
        if not source.keep_all_rows:
            _refuse_labels(item.batch, source, place)
            if last is None:
                _refuse_edge_row(item.batch, source, place, is_last=False)
        yield item.batch
        last = item.batch
    if last is None:
        raise no_rows(label)
    if not source.keep_all_rows:
        _refuse_edge_row(last, source, place, is_last=True)
    skipped = {"empty row": n_empty, "repeated header": n_headers, "last row": source.skip_last_rows}
    notes.extend(f"skipped {with_noun(count, what)}" for what, count in skipped.items() if count)


def _without_last(items: Iterable[RawBatch], n_last: int) -> Iterator[RawBatch]:
    held: deque[RawBatch] = deque()
    n_held = 0
    for item in items:
        held.append(item)
        n_held += len(item.batch)
        while held and n_held - len(held[0].batch) >= n_last:
            n_held -= len(held[0].batch)
            yield held.popleft()
    if n_held > n_last:
        batch = held[0].batch
        yield RawBatch(batch.keep(np.arange(len(batch)) < n_held - n_last), held[0].misfits)


def _blank(batch: CellBatch, positions: list[int]) -> Bools:
    """The rows with nothing in any of these columns. Most batches are settled by one column."""
    blank = np.ones(len(batch), np.bool_)
    for position in reversed(positions):
        blank &= flags(pc.equal(trim_all(text_of(batch.columns[position])), ""))
        if not blank.any():
            break
    return blank


def _row(batch: CellBatch, row: int) -> list[str]:
    return [trim(text_of(cells.slice(row, 1))[0].as_py()) for cells in batch.columns.values()]


def _repeats_header(batch: CellBatch, layout: HeaderLayout) -> Bools:
    """It repeats where exports were joined end to end. Years as names could equal a row of data."""
    repeats = np.zeros(len(batch), np.bool_)
    names = layout.header.cells if layout.header else []
    worded = [at for at, name in enumerate(names) if name and not is_number(name) and at in batch.columns]
    if worded:
        first = trim_all(text_of(batch.columns[worded[0]]))
        keys = [column_key(name) for name in names]
        for row in np.flatnonzero(flags(pc.equal(first, names[worded[0]]))).tolist():
            repeats[row] = all(column_key(cell) == key for cell, key in zip(_row(batch, row), keys, strict=False))
    return repeats


def _levels(source: TableSource) -> set[str]:
    return {column_key(level) for levels in source.categories.values() for level in levels}


def _refuse_labels(batch: CellBatch, source: TableSource, place: Callable[[int], str]) -> None:
    """Subtotals and remarks, wherever they are. Both are labelled in the first column."""
    first, *rest = batch.columns
    labels = text_of(batch.columns[first])
    for row in np.flatnonzero(matches(labels, _TOTALS_ANYWHERE)).tolist():
        if column_key(labels[row].as_py()) not in _levels(source):
            raise _stray(place(int(batch.lines[row])), "totals", source)
    alone = _blank(batch, rest) if rest else np.zeros(len(batch), np.bool_)
    if alone.any():
        labels = trim_all(labels)
        prose = matches(labels, _PROSE)
        if np.count_nonzero(prose & ~alone) * 10 <= np.count_nonzero(~alone):  # unlike a column of names
            for row in np.flatnonzero(alone & prose).tolist():
                if not _is_like_data(labels, row, source):
                    raise _stray(place(int(batch.lines[row])), "a remark", source)


def _is_like_data(labels: pa.Array, row: int, source: TableSource) -> bool:
    label = trim(labels[row].as_py())
    recurs = pc.equal(labels, labels[row]).true_count > 1
    return bool(recurs) or is_number(label) or column_key(label) in _levels(source)


def _refuse_edge_row(batch: CellBatch, source: TableSource, place: Callable[[int], str], *, is_last: bool) -> None:
    """Titles, totals and footers go first or last, so there less is enough to suspect a row."""
    row = len(batch) - 1 if is_last else 0
    cells = _row(batch, row)
    filled = [(cell, column) for cell, column in zip(cells, batch.columns.values(), strict=True) if cell]
    for order, (cell, column) in enumerate(filled):
        is_totals = re.fullmatch(_SUMMARY if order == 0 and is_last else _TOTAL, column_key(cell))
        is_remark = len(filled) == 1 < len(cells) and re.search(_REMARK, cell) and not is_missing(cell)
        if (is_totals or is_remark) and not _is_like_data(text_of(column), row, source):
            raise _stray(place(int(batch.lines[row])), "totals" if is_totals else "a remark", source)


def _stray(where: str, what: str, source: TableSource) -> TableError:
    return TableError(
        f"{where} looks like {what}, not data. Delete it or, at the end of the table, set skip_last_rows to "
        f"the number of such rows (--skip-last-rows {source.skip_last_rows + 1}); if it is data, set "
        "keep_all_rows = true (--keep-all-rows)",
        public=f"its table has a row that looks like {what}",
    )


def refuse_unlabelled_totals(values: Floats, measured: list[int], where: str, source: TableSource) -> None:
    """A last row that is the sum of the others, in at least half of the columns that it fills."""
    if len(values) <= _MIN_SUMMED_CELLS:
        return
    filled = [index for index in measured if not np.isnan(values[-1, index])]
    last = values[-1, filled]
    recent = np.abs(np.nan_to_num(values[-1000:-1, filled])).max(axis=0)
    if not filled or np.count_nonzero(np.abs(last) > recent) * 2 < len(filled):
        return  # the usual case, settled without a pass over the table
    sums, n_summed = np.zeros(len(filled)), np.zeros(len(filled), np.int64)
    for rows in row_slices(values[:-1]):
        cells = np.nan_to_num(rows[:, filled])
        sums += cells.sum(axis=0)
        n_summed += np.count_nonzero(cells, axis=0)
    is_sum = np.isclose(last, sums, rtol=1e-4, atol=0) & (n_summed >= _MIN_SUMMED_CELLS)
    if np.count_nonzero(is_sum) * 2 >= len(filled):
        raise _stray(where, "totals", source)
