"""Any grid to a `Table`, streamed into a `TableWriter`: memory holds one batch, however long the source is.

One pass is the rule. A second is made only when the end of the source shows that `1,234` meant thousands.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from skmeans_node.arrays import Floats, Ints
from skmeans_node.tables.cells.categorical import CategoryReader
from skmeans_node.tables.cells.numeric import NumericReader
from skmeans_node.tables.column import Column
from skmeans_node.tables.names import column_key
from skmeans_node.tables.readers.grid import CellGrid, as_written, matches, text_of
from skmeans_node.tables.readers.strays import refuse_unlabelled_totals
from skmeans_node.tables.selection import Offered, Selection, select
from skmeans_node.tables.source import TableSource
from skmeans_node.tables.store.repeats import REDCAP_INSTANCE, redcap_repeats, refuse_repeats
from skmeans_node.tables.store.writer import TableWriter
from skmeans_node.tables.table import BadCells, Table, digest_of, examined, make_canonical, row_slices

Progress = Callable[[int], None]
Reader = NumericReader | CategoryReader

_COUNTER_NAMES = {"id", "no", "no.", "nr", "#", "row", "index", "row id", "row number", "rowid"}
_MIN_COUNTED_ROWS = 10


def convert(
    grid: CellGrid, source: TableSource, store: TableWriter, progress: Progress, bad_cells: BadCells | None = None
) -> Table:
    """If `bad_cells` is given, such cells are added to it, and are no problem of their column."""
    selection = select(grid, source)
    readers = [_reader(column, source.decimal) for column in selection.offered]
    last_line = _fill(store, grid, source, selection, readers, progress, bad_cells)
    marks = _decimal_marks(grid, selection, readers, progress)
    if any(_must_read_again(reader, mark) for reader, mark in zip(readers, marks, strict=True)):
        readers = [_reader(column, mark) for column, mark in zip(selection.offered, marks, strict=True)]
        last_line = _fill(store, grid, source, selection, readers, progress, bad_cells)

    columns, kept = [], list[int]()
    for at, (offered, reader, mark) in enumerate(zip(selection.offered, readers, marks, strict=True)):
        if isinstance(reader, NumericReader):
            column = reader.column(len(kept), mark, grid.place)
        else:
            column = reader.column(len(kept), grid.place)
        problem = offered.problem or column.problem
        lines = [tally.first_line for tally in reader.bad_cells.values() if tally]
        column = replace(column, first_bad_cell=grid.place(min(lines)) if lines else None)
        columns.append(replace(column, problem=problem, header=offered.header, label=offered.label))
        if not column.is_text:
            kept.append(at)
    store.keep_columns(kept)
    values, read_carried = store.finish()

    columns = [
        replace(column, is_row_number=True, reading="row numbers") if _counts_rows(column, values) else column
        for column in (examined(column, values) for column in columns)
    ]
    if grid.is_laid_out and not source.keep_all_rows:
        measured = [c.index for c in columns if not (c.is_text or c.levels or c.is_row_number)]
        refuse_unlabelled_totals(values, measured, grid.place(last_line), source)
    notes = tuple(dict.fromkeys([*grid.notes, *selection.notes]))
    table = Table(tuple(columns), values, b"", tuple(source.id_columns), notes, read_carried, tuple(grid.cautions))
    ids = table.ids()
    if ids is not None and not source.repeated_ids:
        refuse_repeats(lambda: ids.chunks, str(table.id_name), grid.label, grid.names)
    return replace(table, digest=digest_of(values, ids))


def _reader(column: Offered, decimal: str | None) -> Reader:
    return CategoryReader(column) if column.levels.codes else NumericReader(column, decimal)


def _fill(
    store: TableWriter,
    grid: CellGrid,
    source: TableSource,
    selection: Selection,
    readers: list[Reader],
    progress: Progress,
    bad_cells: BadCells | None,
) -> int:
    """One pass over the source. Returns the line of its last row."""
    positions = [column.position for column in selection.offered]
    is_watched = not (source.id or source.repeated_ids)  # with an id, its repeats show the same
    instances = [at for at, name in enumerate(grid.names) if is_watched and column_key(name) == REDCAP_INSTANCE]
    store.start(len(readers), list(selection.carried))
    last_line = 0
    if bad_cells is not None:
        bad_cells.clear()
    for batch in grid.batches([*positions, *selection.carried.values(), *instances]):
        if len(batch):
            for at in instances:
                if (repeats := matches(text_of(batch.columns[at]), "[1-9]")).any():
                    raise redcap_repeats(grid.place(int(batch.lines[repeats.argmax()])))
            by_column = np.empty((len(readers), len(batch)))
            for at, (reader, position) in enumerate(zip(readers, positions, strict=True)):
                make_canonical(reader.read(batch.columns[position], batch.lines), out=by_column[at])
            if bad_cells is not None:
                bad_cells += _bad_cells(selection, readers, batch.lines, store.n_rows)
            carried = [as_written(batch.columns[position]) for position in selection.carried.values()]
            store.append(np.ascontiguousarray(by_column.T), carried)
            last_line = int(batch.lines[-1])
        progress(store.n_rows)
    for reader in () if bad_cells is None else readers:
        reader.forgive_bad_cells()
    return last_line


def _bad_cells(selection: Selection, readers: list[Reader], lines: Ints, first_row: int) -> BadCells:
    """Of the batch that was just read."""
    found = []
    for column, reader in zip(selection.offered, readers, strict=True):
        for cause, tally in reader.bad_cells.items():
            if tally.latest is not None:
                found.append((f"{column.name!r} {cause}", first_row + np.flatnonzero(np.isin(lines, tally.latest))))
                tally.latest = None
    return found


def _decimal_marks(grid: CellGrid, selection: Selection, readers: list[Reader], progress: Progress) -> list[str | None]:
    witnesses = [reader for reader in readers if isinstance(reader, NumericReader) and not reader.is_text]
    if selection.others and any(reader.marks.needs_witnesses for reader in witnesses):
        # A column must read the same whichever others are offered, so those left out testify too.
        others = {position: NumericReader(Offered("", position), None) for position in selection.others}
        n_rows = 0
        for batch in filter(len, grid.batches(selection.others)):
            for position, other in others.items():
                other.read(batch.columns[position], batch.lines)
            n_rows += len(batch)
            progress(n_rows)
        witnesses += others.values()
    proven_by = {mark: sum(mark in witness.testimony for witness in witnesses) for mark in ".,"}
    return [
        reader.marks.settle(
            {mark for mark, count in proven_by.items() if count > (mark in reader.testimony)}, grid.writes_points
        )
        if isinstance(reader, NumericReader) and not reader.is_text
        else None
        for reader in readers
    ]


def _must_read_again(reader: Reader, mark: str | None) -> bool:
    return isinstance(reader, NumericReader) and reader.marks.took_thousands_for_decimals(mark)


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
