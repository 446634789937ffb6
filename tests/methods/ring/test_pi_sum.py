"""What sites that pool their views, or a P1 that equivocates, get out of one Π-sum."""

import asyncio

import numpy as np
import pytest

from skmeans_node.crypto import words
from skmeans_node.crypto.roster import Roster
from skmeans_node.rounds.pi_sum import PartialState, masked, pi_sum
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.job import JobSpec
from tests.parties import new_roster, parties_in_memory

CONTEXT, OTHER_CONTEXT = b"a" * 32, b"b" * 32
VALUES = [[1000 * site + at - 2500 for at in range(64)] for site in range(4)]
VECTORS = [words.from_integers(values, 128) for values in VALUES]


async def ring_of_four(route="ring", specs=None):
    roster, identities = new_roster(4)
    specs = specs or [JobSpec(dataset="data", k_min=2, k_max=2)] * 4
    return await parties_in_memory(Roster(route=route, sites=roster.sites), identities, specs)


def record_partial_states(parties):
    """By sender, as their receivers read them."""
    states = {}
    for party in parties:

        def send(to, message, party=party, send=party.send):
            assert isinstance(message, PartialState)
            states[party.position] = np.frombuffer(message.state, "<u4").reshape(-1, 4)
            send(to, message)

        party.send = send
    return states


async def add_up(parties, contexts=(CONTEXT,) * 4):
    sums = (
        pi_sum(p, [masked(p, v, context)], context) for p, v, context in zip(parties, VECTORS, contexts, strict=True)
    )
    return (await asyncio.gather(*sums))[0][0]


def without_mask(state, knower, site, context=CONTEXT):
    """Take out of a site's masked vector the mask that it shares with `knower`."""
    mask = words.from_bytes(knower.masks_with(site).expand(context, state.nbytes), state)
    return (words.subtract if knower.position > site else words.add)(state, mask)


def looks_random(state):
    return all(abs(value) > 2**100 for value in words.to_integers(state))


@pytest.mark.parametrize("route", ["ring", "star"])
async def test_p1_gets_the_total(route):
    assert words.to_integers(await add_up(await ring_of_four(route))) == np.sum(VALUES, axis=0).tolist()


async def test_a_sites_two_neighbours_together_cannot_unmask_it():
    p1, p2, _, p4 = parties = await ring_of_four()
    states = record_partial_states(parties)
    await add_up(parties)

    added_by_p3 = words.subtract(states[2], states[1])  # in the paper's protocol, this is its vector
    best_guess = without_mask(without_mask(added_by_p3, p2, 2), p4, 2)
    assert looks_random(best_guess)
    # The attack itself is sound: it lacks only the key of the fourth site.
    assert words.to_integers(without_mask(best_guess, p1, 2))[:-1] == VALUES[2]


async def test_in_a_star_p1_cannot_unmask_a_site():
    parties = await ring_of_four("star")
    states = record_partial_states(parties)
    await add_up(parties)
    assert looks_random(without_mask(states[2], parties[0], 2))


async def test_a_p1_that_sends_one_site_other_centres_gets_garbage():
    """It asks p2 and p4 something whose answer it knows to be zero, so that the total would be p3's vector."""
    p1, *others = await ring_of_four()

    def total_at_p1(contexts):
        total = np.zeros((65, 4), "<u4")
        for party, vector, context in zip(others, (0 * VECTORS[1], VECTORS[2], 0 * VECTORS[3]), contexts, strict=True):
            total = words.add(total, without_mask(masked(party, vector, context), p1, party.position, context))
        return total

    assert looks_random(total_at_p1([OTHER_CONTEXT, CONTEXT, OTHER_CONTEXT]))
    assert words.to_integers(total_at_p1([CONTEXT] * 3))[:-1] == VALUES[2]


async def test_the_next_site_notices_other_centres():
    with pytest.raises(ProtocolError, match="were sent different centres"):
        await add_up(await ring_of_four(), [CONTEXT, CONTEXT, OTHER_CONTEXT, CONTEXT])


async def test_the_check_word_catches_masks_that_do_not_cancel():
    parties = await ring_of_four()
    vectors = [masked(party, VECTORS[0], OTHER_CONTEXT if party.position == 2 else CONTEXT) for party in parties]
    with pytest.raises(ProtocolError, match="masks did not cancel"):
        await asyncio.gather(*(pi_sum(party, [v], CONTEXT) for party, v in zip(parties, vectors, strict=True)))


async def test_masks_are_fresh_for_each_attempt_and_round():
    first, second = (await ring_of_four())[1], (await ring_of_four())[1]
    once = masked(first, VECTORS[0], CONTEXT)
    assert looks_random(words.subtract(once, masked(second, VECTORS[0], CONTEXT)))
    assert looks_random(words.subtract(once, masked(first, VECTORS[0], OTHER_CONTEXT)))


async def test_sites_that_were_given_different_jobs_find_out_before_round_one():
    specs = [JobSpec(dataset="data", k_min=k, k_max=k) for k in (2, 2, 3, 2)]
    with pytest.raises(ProtocolError, match="not signed by it for this job and roster"):
        await ring_of_four(specs=specs)
