"""How many rows have none of the job's columns. No other total counts them."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from skmeans_node.arrays import Floats
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import PublicState, Query, shaped
from skmeans_node.rounds.terms import Bounded, Term
from skmeans_node.spec.wire import digest

_REACH = 1.5  # as much noise as a site's number of rows has


class BlankRows(Query[int]):
    """A count that may be noise alone reads as 0."""

    name: Literal["blank"] = "blank"

    def measure(self, rows: OwnRows) -> Sequence[Term]:
        n_rows = rows.partition.n_rows
        return [Bounded([digest(n_rows)], np.array([[n_rows - rows.moments.n_rows]]), _REACH, 1)]

    def read(self, opened: Floats, known: PublicState) -> int:
        count = float(shaped(opened, 1)[0])
        return round(count) if count > 3 * _REACH * known.noise else 0
