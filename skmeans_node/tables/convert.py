"""Any grid to a `Table`, streamed into a `TableWriter`: memory holds one batch, however long the source is.

One pass is the rule. A second is made only when the end of the source shows that `1,234` meant thousands.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.arrays import Floats
from skmeans_node.tables.categorical import CategoryReader
from skmeans_node.tables.grid import CellGrid, text_of
from skmeans_node.tables.names import column_key
from skmeans_node.tables.numeric import NumericReader, settle_decimal
from skmeans_node.tables.selection import Offered, Selection, select
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.store import TableWriter
from skmeans_node.tables.strays import refuse_unlabelled_totals
from skmeans_node.tables.table import Column, Table, digest_of, make_canonical, row_slices, surveyed

Progress = Callable[[int], None]
Reader = NumericReader | CategoryReader

_COUNTER_NAMES = {"id", "no", "no.", "nr", "#", "row", "index", "row id", "row number", "rowid"}
_MIN_COUNTED_ROWS = 10


def convert(grid: CellGrid, source: TableSource, store: TableWriter, progress: Progress) -> Table:
    selection = select(grid, source)
    readers = [_reader(column, source.decimal) for column in selection.offered]
    last_line = _fill(store, grid, selection, readers, progress)
    marks = _decimal_marks(grid, selection, readers, progress)
    if any(_took_thousands_for_decimals(reader, mark) for reader, mark in zip(readers, marks, strict=True)):
        readers = [_reader(column, mark) for column, mark in zip(selection.offered, marks, strict=True)]
        last_line = _fill(store, grid, selection, readers, progress)

    columns, kept = [], list[int]()
    for at, (offered, reader, mark) in enumerate(zip(selection.offered, readers, marks, strict=True)):
        if isinstance(reader, NumericReader):
            column = reader.column(len(kept), mark, grid.place)
        else:
            column = reader.column(len(kept), grid.place)
        columns.append(replace(column, problem=offered.problem or column.problem))
        if not column.is_text:
            kept.append(at)
    store.keep_columns(kept)
    values, read_ids = store.finish()

    columns = [
        replace(column, is_row_number=True, reading="row numbers") if _counts_rows(column, values) else column
        for column in surveyed(columns, values)
    ]
    if grid.is_laid_out and not source.keep_all_rows:
        measured = [c.index for c in columns if not (c.is_text or c.levels or c.is_row_number)]
        refuse_unlabelled_totals(values, measured, grid.place(last_line), source)
    digest = digest_of(values, read_ids() if read_ids else None)
    notes = tuple(dict.fromkeys([*grid.notes, *selection.notes]))
    return Table(tuple(columns), values, digest, source.id, notes, read_ids)


def _reader(column: Offered, decimal: str | None) -> Reader:
    if column.levels:
        return CategoryReader(column.name, column.codes, column.levels)
    return NumericReader(column.name, column.codes, decimal)


def _fill(store: TableWriter, grid: CellGrid, selection: Selection, readers: list[Reader], progress: Progress) -> int:
    """One pass over the source. Returns the line of its last row."""
    positions = [column.position for column in selection.offered]
    id_position = selection.id_position
    store.start(len(readers), has_ids=id_position is not None)
    last_line = 0
    for batch in grid.batches(positions if id_position is None else [*positions, id_position]):
        if len(batch):
            by_column = np.empty((len(readers), len(batch)))
            for at, (reader, position) in enumerate(zip(readers, positions, strict=True)):
                by_column[at] = reader.read(batch.columns[position], batch.lines)
            make_canonical(by_column)
            ids = None if id_position is None else _ids(grid, batch.columns[id_position])
            store.append(np.ascontiguousarray(by_column.T), ids)
            last_line = int(batch.lines[-1])
        progress(store.n_rows)
    return last_line


def _ids(grid: CellGrid, cells: pa.Array) -> pa.Array:
    texts = text_of(cells)
    # In `3, 007, 4` the space belongs to the separator. Joined files leave byte-order marks.
    return pc.utf8_trim(texts, " \ufeff") if grid.is_laid_out else texts


def _decimal_marks(grid: CellGrid, selection: Selection, readers: list[Reader], progress: Progress) -> list[str | None]:
    numeric = [reader for reader in readers if isinstance(reader, NumericReader)]
    witnesses = list(numeric)
    in_doubt = [reader for reader in numeric if reader.doubted_marks and not (reader.proven_marks or reader.decimal)]
    if in_doubt and selection.others:
        # A column must read the same whichever others are offered, so those left out testify too.
        others = {position: NumericReader("", [], None) for position in selection.others}
        n_rows = 0
        for batch in grid.batches(selection.others):
            for position, other in others.items():
                other.read(batch.columns[position], batch.lines)
            n_rows += len(batch)
            progress(n_rows)
        witnesses += others.values()
    proven_by = {mark: sum(mark in witness.testimony for witness in witnesses) for mark in ".,"}
    return [
        settle_decimal(
            reader,
            {mark for mark, count in proven_by.items() if count > (mark in reader.testimony)},
            grid.writes_points,
        )
        if isinstance(reader, NumericReader)
        else None
        for reader in readers
    ]


def _took_thousands_for_decimals(reader: Reader, mark: str | None) -> bool:
    if isinstance(reader, CategoryReader) or reader.decimal is not None or mark is None:
        return False
    return bool(reader.doubted_marks - {mark})


def _counts_rows(column: Column, values: Floats) -> bool:
    """Whether it runs 1, 2, 3, ... Years do too, so a later start counts only under a telling name."""
    if column.is_text or column.levels or len(values) < _MIN_COUNTED_ROWS:
        return False
    expected = values[0, column.index]
    if expected not in (0, 1) and column_key(column.name) not in _COUNTER_NAMES:
        return False
    if values[-1, column.index] != expected + len(values) - 1:
        return False
    for rows in row_slices(values):
        if not np.array_equal(rows[:, column.index], expected + np.arange(len(rows))):
            return False
        expected += len(rows)
    return True
