"""Counts of sites. They do not tell which sites those are."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, shaped
from skmeans_node.rounds.terms import Term, Votes
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import Text
from skmeans_node.tables.names import column_key


class FilledColumns(Query[dict[str, int]]):
    """How many sites have values in each column."""

    name: Literal["filled"] = "filled"
    inputs: list[Text]
    text_elsewhere: list[Text]  # these are only left out if no site has numbers in them

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        n_rows = rows.partition.n_rows
        numeric = {column_key(each.name) for each in rows.columns if not each.is_text and each.n_missing < n_rows}
        filled = [not rows.hidden[block[0]] for block in rows.layout.blocks]
        return [Votes(np.array(filled + [column_key(name) in numeric for name in self.text_elsewhere]))]

    def read(self, opened: Floats, known: PublicState) -> dict[str, int]:
        names = self.inputs + self.text_elsewhere
        return dict(zip(names, site_counts(opened, len(names), known), strict=True))

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        return {"columns": self.inputs + self.text_elsewhere, "sites": opened.astype(int).tolist()}


def site_counts(opened: Floats, length: int, known: PublicState) -> list[int]:
    if not np.isin(shaped(opened, length), np.arange(known.n_sites + 1)).all():
        raise ProtocolError("the totals cannot be true: a count of sites is out of range")
    return list(map(int, opened))


@dataclass(frozen=True)
class FilterSides:
    n_keeping: int  # sites that take part with rows
    n_leaving: dict[str, int]  # by column, the sites that leave out values in it


class FilterVotes(Query[FilterSides]):
    """How many sites have rows on each side of a job's filter.

    A job with no filter, less one with a filter, gives the totals of the rows that the filter leaves out. So those rows
    must be spread over enough sites too.
    """

    name: Literal["filter"] = "filter"
    inputs: list[Text]

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        leaves = [rows.filtered_out[column_key(name)] for name in self.inputs]
        return [Votes(np.array([not rows.hidden.all(), *leaves]))]

    def read(self, opened: Floats, known: PublicState) -> FilterSides:
        n_keeping, *n_leaving = site_counts(opened, 1 + len(self.inputs), known)
        return FilterSides(n_keeping, dict(zip(self.inputs, n_leaving, strict=True)))

    def line(self, opened: Floats, known: PublicState) -> dict[str, Any]:
        n_keeping, *n_leaving = opened.astype(int).tolist()
        return {"columns": self.inputs, "sites_with_rows": n_keeping, "sites_leaving_out": n_leaving}
