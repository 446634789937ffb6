"""Pairwise masks. Each pair of sites expands its key to a mask that one adds and the other subtracts.

`context` is a hash of the round and of all that P1 has broadcast. The masks cancel only if every site used the same
one, so a P1 that asks sites different questions gets a random total.
"""

import numpy as np

from skmeans_node.crypto import words
from skmeans_node.crypto.words import Words
from skmeans_node.rounds.party import Party


def masked(party: Party, vector: Words, context: bytes) -> Words:
    """The vector and a zero check word, plus the masks shared with later sites, minus those with earlier."""
    piled = np.zeros((len(vector) + 1, vector.shape[1]), np.int64)
    piled[:-1] = vector
    for site in party.others:
        mask = np.frombuffer(party.masks_with(site).expand(context, 4 * piled.size), "<u4")
        combine = np.add if site > party.position else np.subtract
        combine(piled, mask.reshape(piled.shape), out=piled)
    return words.carried(piled)
