"""The ids of a table's rows. One person must be one row, since that is what the noise hides."""

from collections.abc import Callable, Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from skmeans_node.spec.errors import TableError
from skmeans_node.tables.distinct import first_repeat
from skmeans_node.tables.grid import plain, spell, text_of
from skmeans_node.tables.names import column_key

REDCAP_INSTANCE = "redcap repeat instance"

_BETWEEN_PARTS = "\x1f"
_ACCEPT = "if every row should count, set repeated_ids = true (--repeated-ids), and privacy then holds for each row"
_CAUSES = {
    REDCAP_INSTANCE: "This is a REDCap export with repeating instruments, which add a row for each repeat; export it "
    "without them",
    "redcap event name": "This is a longitudinal REDCap export, with a row for each event; export one event",
}


def as_written(cells: pa.Array) -> pa.Array:
    """Without the padding of a type: a decimal id is 7, not 7.00, and a char(8) loses its spaces."""
    cells = plain(cells)
    if pa.types.is_decimal(cells.type):
        return pa.array(map(spell, cells.to_pylist()), pa.string())
    if pa.types.is_float32(cells.type):
        cells = cells.cast(pa.string()).cast(pa.float64())
    return pc.utf8_trim(text_of(cells), " \0\ufeff")  # joined files leave byte-order marks


def joined(parts: Sequence[pa.Array]) -> pa.Array:
    """One text for each row, empty if all its parts are."""
    if len(parts) == 1:
        return parts[0]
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
    """For a table that names no id."""
    return TableError(f"{where}: some people would count more than once. {_CAUSES[REDCAP_INSTANCE]}; {_ACCEPT}")
