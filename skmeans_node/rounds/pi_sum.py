"""Π-sum, Algorithm 3 of Gheid and Challal (2016), in a finite ring and with pairwise masks.

Each pair of sites expands its key to a mask that one adds and the other subtracts. `context` is a hash of the round
and of all that P1 has broadcast. The masks cancel only if every site used the same one, so a P1 that asks sites
different questions gets a random total.
"""

from collections.abc import Iterable
from itertools import accumulate

import numpy as np

from skmeans_node.crypto import words
from skmeans_node.crypto.randomness import Expander
from skmeans_node.crypto.words import Words
from skmeans_node.rounds.party import Party
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import Digest, Message

Vectors = list[Words]  # one for each query of a round


class PartialState(Message):
    context: Digest
    state: bytes


async def pi_sum(party: Party, v: Vectors, context: bytes) -> Vectors | None:
    """Add every site's masked vectors `v`. P1 gets the totals; the others get None."""
    if party.cohort.route == "star":
        return await _star_sum(party, v, context)
    successor, predecessor = party.cohort.successor(party.position), party.cohort.predecessor(party.position)
    if party.is_p1:
        r = _cut(Expander(party.random_bytes(32)).expand(context, sum(each.nbytes for each in v)), like=v)  # line 1
        _share(party, successor, r, context)  # lines 2 and 3
        s_m = await _take(party, predecessor, context, like=v)
        return _checked(map(words.add, s_m, map(words.subtract, v, r)))  # line 9
    s_previous = await _take(party, predecessor, context, like=v)
    _share(party, successor, list(map(words.add, s_previous, v)), context)  # lines 5, 6 and 8
    return None


async def _star_sum(party: Party, v: Vectors, context: bytes) -> Vectors | None:
    """One hop where the ring takes m. The pairwise masks alone hide each vector from P1."""
    if not party.is_p1:
        _share(party, party.cohort.coordinator, v, context)
        return None
    piles = [each.astype(np.int64) for each in v]
    for site in party.others:
        for pile, vector in zip(piles, await _take(party, site, context, like=v), strict=True):
            pile += vector
    return _checked(map(words.carried, piles))


def _share(party: Party, to: int, state: Vectors, context: bytes) -> None:
    party.send(to, PartialState(context=context, state=b"".join(each.tobytes() for each in state)))


async def _take(party: Party, sender: int, context: bytes, like: Vectors) -> Vectors:
    partial = await party.receive(sender, PartialState)
    if partial.context != context:
        names, p1 = party.cohort.names, party.cohort.coordinator_name
        raise ProtocolError(
            f"{names[sender]} and {names[party.position]} were sent different centres or totals by {p1}"
        )
    return _cut(memoryview(partial.state), like)


def _cut(data: memoryview, like: Vectors) -> Vectors:
    starts = list(accumulate((each.nbytes for each in like[:-1]), initial=0))
    ends = [*starts[1:], None]
    return [words.from_bytes(data[start:end], each) for start, end, each in zip(starts, ends, like, strict=True)]


def _checked(totals: Iterable[Words]) -> Vectors:
    totals = list(totals)
    if any(total[-1].any() for total in totals):
        raise ProtocolError("the masks did not cancel: a site changed or misapplied the partial state")
    return [total[:-1] for total in totals]


def masked(party: Party, vector: Words, context: bytes) -> Words:
    """The vector and a zero check word, plus the masks shared with later sites, minus those with earlier."""
    piled = np.zeros((len(vector) + 1, vector.shape[1]), np.int64)
    piled[:-1] = vector
    for site in party.others:
        mask = np.frombuffer(party.masks_with(site).expand(context, 4 * piled.size), "<u4")
        combine = np.add if site > party.position else np.subtract
        combine(piled, mask.reshape(piled.shape), out=piled)
    return words.carried(piled)
