"""All that leaves a site in a private job. The guarantee rests on this file, `accounting` and each query's bound.

Whatever is asked, the noise is calibrated to the most that one row can add and to the question's share of the
budget, and the shares of a job never pass the whole. Each site adds the full noise. Noise is fresh, so a round's
vector is stored with its charge before it is sent, and that same vector is sent if the round is asked again.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from skmeans_node.crypto.words import Words
from skmeans_node.privacy import accounting
from skmeans_node.privacy.exact import fixed_point
from skmeans_node.rounds.host import Host
from skmeans_node.rounds.own_rows import OwnRows
from skmeans_node.rounds.query import Query
from skmeans_node.rounds.terms import Bounded, Term
from skmeans_node.spec.errors import ProtocolError

PARTS = 1_000_000  # a job's budget is dealt out in whole parts, so that the shares add up exactly


class DpLevel:
    """One attempt at one job."""

    is_exact = False
    fewest_rows = 0.0  # the noise protects a row however few stand beside it
    fewest_values = 0

    def __init__(self, host: Host, n_sites: int, rho: float) -> None:
        self.count_noise = math.sqrt(n_sites / (2 * rho))  # in a pooled count, had it the whole budget
        self.parts_left = PARTS
        self.parts_per_query = 0  # for a query that names no price. Whoever plans such queries sets it at every site.
        self._host = host
        self.rho = Fraction(rho)

    def noise_in(self, squared_length: int, n_terms: int = 1) -> float:
        """The standard deviation in each pooled total of one term of a query that names no price."""
        return noise_in_rows(self.count_noise, self.parts_per_query) * math.sqrt(squared_length * n_terms)

    def admit(self, query: Query[Any]) -> None:
        if not 0 < self._parts(query) <= self.parts_left:
            raise overdrawn()
        self.parts_left -= self._parts(query)

    async def vector(self, round_index: int, query: Query[Any], rows: OwnRows) -> Words:
        # The journal lets a round have one question only, so a stored vector is the answer to this one.
        ledger, parts = self._host.ledger, self._parts(query)
        if not (vector := ledger.stored(round_index)):
            price = self.rho * parts / PARTS
            vector = (await self._host.compute(lambda: released(query.measure(rows), price))).tobytes()
            ledger.charge(round_index, parts, vector)
        return np.frombuffer(vector, "<u4").reshape(-1, 4)

    def _parts(self, query: Query[Any]) -> int:
        return self.parts_per_query if query.price is None else query.price


def released(terms: Sequence[Term], rho: Fraction) -> Words:
    """A row counts in every term, so the terms share the price equally. It blocks."""
    integers = []
    for term in terms:
        if not isinstance(term, Bounded):
            raise ProtocolError("privacy dp answers only questions that say how far one row can move their totals")
        integers += accounting.noised(term.totals.ravel(), term.squared_length, rho / len(terms))
    return fixed_point(np.array(integers, np.int64))


def overdrawn() -> ProtocolError:
    return ProtocolError("the coordinator asked for more than the job's privacy budget")


def noise_in_rows(whole_noise: float, parts: float) -> float:
    """The standard deviation in a total to which a row adds at most 1. `whole_noise` is that with all parts."""
    return whole_noise * math.sqrt(PARTS / parts)
