"""Tables as CSV files, with their texts as a spreadsheet must get them."""

from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from skmeans_node.spec.model import Model

FORMULA = r"^\s*[=+\-@]|^[\t\r]"
NAME_COLUMN = "cluster_name"
_NUMBER = r"^[+-]?[0-9]+(\.[0-9]+)?$"


def inert(cells: pa.Array) -> pa.Array:
    """A leading apostrophe is how a spreadsheet is told that a cell is text."""
    if pa.types.is_dictionary(cells.type):
        return inert(cells.dictionary).take(cells.indices)
    if cells.type != pa.string():
        return cells
    if not pc.any(is_formula := pc.match_substring_regex(cells, FORMULA)).as_py():
        return cells
    is_formula = pc.and_not(is_formula, pc.match_substring_regex(cells, _NUMBER))
    return pc.if_else(is_formula, pc.binary_join_element_wise("'", cells, ""), cells)


def named(table: pa.Table, model: Model) -> pa.Table:
    """If the clusters have names, a last column gives that of each line's `cluster`."""
    if not model.names:
        return table
    places = pc.index_in(table["cluster"], pa.array(map(str, range(len(model.names))), pa.string()))
    return table.append_column(NAME_COLUMN, pa.array(model.names, pa.string()).take(places))


def header_of(schema: pa.Schema) -> bytes:
    return ",".join(schema.names).encode() + b"\n"


def write_table(table: pa.Table, file: IO[bytes]) -> None:
    cells, written = pa.table(list(map(inert, table.columns)), table.schema.names), pa.BufferOutputStream()
    pyarrow.csv.write_csv(cells, written, pyarrow.csv.WriteOptions(include_header=False))
    file.writelines([header_of(table.schema), written.getvalue()])
