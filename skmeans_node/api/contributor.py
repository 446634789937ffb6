"""Sending rows to a collection."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

from skmeans_node.api.rows import table_for
from skmeans_node.tables.load import load_table

if TYPE_CHECKING:
    from skmeans_node.service.contributing import Receipt


def contribute(rows: Any, invitation: str | PathLike[str] | Mapping[str, Any], **reading: Any) -> "Receipt":
    """Upload one share of the rows to each of a collection's two holders.

    `rows` is a file, a data frame, a dict of columns, or an array with the collection's columns in their order.
    `invitation` is the file from `skmeans invite`, or its JSON. `reading` takes settings such as `missing`.
    """
    from skmeans_node.service import contributing

    invited = contributing.read_invitation(invitation if isinstance(invitation, Mapping) else Path(invitation))
    if isinstance(rows, str | PathLike):
        table = load_table(contributing.source_under(invited, reading | {"path": str(Path(rows))}), Path())
    else:
        table = table_for(invited.terms, rows, reading)
    return contributing.send(invited, contributing.words_for(invited, table))
