"""How many sites have rows on each side of a job's filter. It does not tell which sites those are.

A job with no filter, less one with a filter, gives the totals of the rows that the filter leaves out. So those rows
must be spread over enough sites too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query
from skmeans_node.rounds.terms import Term, Votes
from skmeans_node.spec.wire import Text
from skmeans_node.stats.filled import site_counts
from skmeans_node.tables.names import column_key


@dataclass(frozen=True)
class FilterSides:
    n_keeping: int  # sites that take part with rows
    n_leaving: dict[str, int]  # by column, the sites that leave out values in it


class FilterVotes(Query[FilterSides]):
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
