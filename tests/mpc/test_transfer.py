"""The fast transfers against the plain reference, and what each side has at the end."""

import numpy as np
import pytest

from skmeans_node.mpc.shares import KeyStream, unpack
from skmeans_node.mpc.transfer import extension
from skmeans_node.mpc.transfer.extension import Transfers, _grow, plant_seeds
from skmeans_node.spec.errors import ProtocolError
from skmeans_node.spec.wire import digest
from tests.mpc import plain_transfer as reference
from tests.mpc.helpers import at_sites, looks_uniform

HASH_KEY = bytes(range(16))


def integer(words):
    return int.from_bytes(words.tobytes(), "little")


def trees_of(seeds):
    return [[integer(seed) for seed in tree] for tree in seeds]


def delta_of(seeds):
    return integer(np.packbits(seeds.delta, bitorder="little"))


def transfer(choices):
    """At each holder: its seeds, a batch for each of its arrays of choices, and what it sent for them."""

    async def program(roles, streams):
        seeds = await plant_seeds(streams, roles.other_holder, KeyStream(digest(roles.position)))
        transfers, sent = Transfers(roles, streams, seeds, HASH_KEY), streams._channels.sent
        await streams.flush()
        sent.clear()
        pairs = zip(choices[roles.position], choices[roles.other_holder], strict=True)
        return seeds, [await transfers.extend(own, len(theirs)) for own, theirs in pairs], sent

    return at_sites(2, program)


def test_the_offerer_has_every_seed_but_the_one_that_its_secret_names():
    (first, _, _), (second, _, _) = transfer([[], []])
    for chooser, offerer in ((first, second), (second, first)):
        lacks = np.arange(16) == (offerer.delta @ 2 ** np.arange(4))[:, None]
        assert np.array_equal(offerer.theirs, np.where(lacks[..., None], 0, chooser.own))
    assert looks_uniform(np.concatenate([first.own, second.own]).ravel()) and delta_of(first) != delta_of(second)


def test_a_tree_grows_as_in_the_reference():
    keys = KeyStream(bytes(32)).draw((4, 2, 2))
    assert trees_of([_grow(keys)[0]]) == [reference.leaves(*map(integer, keys[0]))]


def test_messages_rows_and_pads_equal_the_reference(monkeypatch):
    monkeypatch.setattr(extension, "CACHE_WORDS", 8)  # so that every loop takes several turns
    choices = np.random.default_rng(0).integers(2, size=(2, 2, 128), dtype=np.uint8)
    sites = transfer(choices)
    for side, ((seeds, batches, sent), (their_seeds, their_batches, _)) in enumerate((sites, sites[::-1])):
        own, delta = choices[side].ravel().tolist(), delta_of(their_seeds)
        message, t = reference.choose(trees_of(seeds.own), own)
        q = reference.offer(trees_of(their_seeds.theirs), delta, message)
        assert q == [row ^ choice * delta for row, choice in zip(t, own, strict=True)]
        on_the_wire = unpack(np.frombuffer(b"".join(sent), "<u8").reshape(4, 32).T.copy(), (32, 256))
        assert on_the_wire.tolist() == message

        for at, n_words in [(0, 1), (77, 2), (130, 5), (255, extension.LONG_PAD_WORDS)]:
            found = [batches[at // 128].chosen, *their_batches[at // 128].offered]
            rows, number = (t[at], q[at], q[at] ^ delta), at + side * 2**62
            expected = [reference.pad(HASH_KEY, row, number, n_words, extension.LONG_PAD_WORDS) for row in rows]
            assert [pads.read(np.array([at % 128]), n_words)[0].tolist() for pads in found] == expected


@pytest.mark.parametrize("n_words", [1, 7, 600])
def test_the_chooser_gets_the_pad_that_it_chose_and_the_other_is_unrelated(n_words):
    choices, every = np.arange(1_001).astype(np.uint8) % 3 // 2, slice(0, 1_001)
    (_, [own], _), (_, [theirs], _) = transfer([[choices], [choices[:0]]])
    chosen, offered = own.chosen.read(every, n_words), np.stack([pads.read(every, n_words) for pads in theirs.offered])
    assert np.array_equal(chosen, offered[choices, np.arange(1_001)])
    assert looks_uniform((chosen ^ offered[1 - choices, np.arange(1_001)]).ravel())


def test_a_message_that_is_no_point_is_refused():
    async def program(roles, streams):
        if roles.is_first:
            return await plant_seeds(streams, 1, KeyStream(bytes(32)))
        await streams.send(0, np.full(32 + 128 * 32, 255, np.uint8))

    with pytest.raises(ProtocolError, match="not a point"):
        at_sites(2, program)
