"""The `exact` level: a site's totals enter the sum as they are. Every steward must allow it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import Query
from skmeans_node.rounds.terms import (
    COUNT_UNIT,
    MOMENT_BITS,
    Bounded,
    ClusterSums,
    ColumnMoments,
    GroupSums,
    Shared,
    Term,
    Votes,
)


class ExactLevel:
    is_exact = True
    count_noise = 0.0
    fewest_rows = 1.0
    fewest_values = 1

    def __init__(self, host: Host, n_sites: int) -> None:
        self._host = host

    def admit(self, query: Query[Any]) -> None:
        """The allowance is the only price, and the journal charges it."""

    async def vector(self, round_index: int, query: Query[Any], rows: OwnRows) -> Words:
        return await self._host.compute(lambda: self.released(query.name, query.measure(rows)))

    def released(self, name: str, terms: Sequence[Term]) -> Words:
        """It blocks."""
        return np.concatenate([self._words(name, term) for term in terms])

    def _words(self, name: str, term: Term) -> Words:
        match term:
            case Votes():
                return fixed_point(term.cast.astype(np.int64))
            case Bounded():
                return fixed_point(term.totals)
            case GroupSums():
                return fixed_point(term.add_up(None, None)[0][:6])
            case Shared():
                return words.from_floats(term.add_up(lambda label, count: np.zeros(count)) * COUNT_UNIT)
            case ColumnMoments(true=true):
                integers = (true.n_rows, *true.counts, *true.sums, *true.squares)
                return words.from_integers([COUNT_UNIT * int(integer) for integer in integers], MOMENT_BITS)
            case ClusterSums(true=true):
                no_noise = np.zeros((2 * true.sums.shape[1], 4), "<u4")
                sums, squares = words.from_int128s(true.sums), words.from_int128s(true.squares)
                present = fixed_point(true.present[:, term.rows.frame.gapped])
                return np.concatenate([fixed_point(true.counts), sums, squares, no_noise, present])


def fixed_point(integers: Ints) -> Words:
    """Times COUNT_UNIT, in 128 bits."""
    flat = integers.ravel().astype("<i8")
    return np.column_stack([flat << 32, flat >> 32]).view("<u4")
