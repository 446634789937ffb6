"""The operations on shares against Python's integers, and the link's pacing."""

import asyncio
from collections import defaultdict

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from skmeans_node.mpc import streams as links
from skmeans_node.mpc.arithmetic import divide, first_least, is_negative, shift_right
from skmeans_node.mpc.shares import KeyStream
from skmeans_node.mpc.streams import Streams
from tests.methods.sealed.helpers import Channels, at_once, on_shares

few = settings(max_examples=25, deadline=None)


def integers(bits):
    return st.lists(st.integers(-(2**bits), 2**bits - 1), min_size=1, max_size=70)


@few
@given(integers(63))
def test_the_sign_of_every_64_bit_number(values):
    values += [0, -1, 1, -(2**63), 2**63 - 1]
    assert on_shares(is_negative, values).tolist() == [value < 0 for value in values]


@few
@given(integers(62), st.integers(1, 62))
def test_a_shift_rounds_down_exactly(values, n_bits):
    shifted = on_shares(lambda engine, shares: shift_right(engine, shares, n_bits), values)
    assert shifted.tolist() == [value >> n_bits for value in values]


@pytest.mark.parametrize("k", [1, 2, 3, 5, 8, 13])
def test_the_first_of_the_least_is_marked(k):
    values = np.random.default_rng(k).integers(-2, 2, (k, 200)) * 2**60
    assert np.array_equal(on_shares(first_least, values), np.eye(k)[values.argmin(axis=0)].T)


@few
@given(st.data(), st.integers(1, 28), st.integers(1, 10**7), st.sampled_from([1, 40]))
def test_division_rounds_to_the_nearest(data, value_bits, count, n_copies):
    most = count * (2**value_bits - 1)
    sums = [most, -most, count // 2, -(count // 2), *data.draw(st.lists(st.integers(-most, most)))] * n_copies
    quotients = on_shares(
        lambda engine, *shares: divide(engine, *shares[:2], value_bits, shares[2]), sums, [count], [7]
    )
    assert quotients.tolist() == [(2 * total + count) // (2 * count) for total in sums]


def test_division_of_nothing_gives_the_other_value():
    quotients = on_shares(lambda engine, a, b, c: divide(engine, a, b, 28, c), [0, 0, 9], [0, 1, 3], [-7, -7, -7])
    assert quotients.tolist() == [-7, 0, 3]


def test_a_key_stream_does_not_repeat_across_its_pieces():
    stream = KeyStream(bytes(32))
    words = np.concatenate([stream.draw((3,)), stream.draw((100_001,)), stream.draw((0,)), stream.draw((5,))])
    assert np.array_equal(words, KeyStream(bytes(32)).draw(words.shape))
    assert len(np.unique(words)) == len(words)


@pytest.fixture
def small_window(monkeypatch):
    monkeypatch.setattr(links, "FRAME_BYTES", 1_024)
    monkeypatch.setattr(links, "ACKNOWLEDGED_BYTES", 4_096)


async def test_a_writer_waits_for_a_slow_reader(small_window):
    queues, words = defaultdict(asyncio.Queue), np.arange(100_000, dtype=np.uint64)
    writer, reader = (Streams(Channels(position, queues), at_once) for position in (0, 1))
    writing = asyncio.create_task(writer.run(lambda: writer.send(1, words)))
    await asyncio.sleep(0)
    assert not writing.done()
    assert queues[0, 1].qsize() == 4 * (links.WINDOW + 1)
    assert np.array_equal(await reader.run(lambda: reader.receive(0, words.shape)), words)
    await writing
    assert all(queue.empty() for queue in queues.values())


async def test_two_sites_can_both_send_more_than_the_window_before_reading(small_window):
    queues, words = defaultdict(asyncio.Queue), np.arange(50_000, dtype=np.uint64)

    def swap(position):
        link = Streams(Channels(position, queues), at_once)

        async def program():
            await link.send(1 - position, words + position)
            return await link.receive(1 - position, words.shape)

        return link.run(program)

    first, second = await asyncio.wait_for(asyncio.gather(swap(0), swap(1)), 60)
    assert np.array_equal(first, words + 1) and np.array_equal(second, words)
