"""Key streams, the pacing of the streams between sites, and programs that share their exchanges."""

import asyncio
from collections import defaultdict

import numpy as np
import pytest

from skmeans_node.mpc import streams as links
from skmeans_node.mpc.shares import KeyStream
from skmeans_node.mpc.streams import Streams, together, turn
from tests.mpc.helpers import Channels, at_once, at_sites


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


def test_programs_that_run_together_share_their_exchanges_and_keep_their_words_apart(small_window):
    async def program(roles, streams):
        async def count_up(value, n_exchanges):
            words = np.full(300 * n_exchanges, value, np.uint64)
            for _ in range(n_exchanges):
                await streams.send(roles.other_holder, words)
                await turn()
                words = await streams.receive(roles.other_holder, words.shape) + 1
            return set(words.tolist())

        results = await together(count_up(10, 2), together(count_up(20, 5), count_up(30, 1)), count_up(40, 3))
        return results, streams.n_exchanges

    assert at_sites(2, program) == [([{12}, [{25}, {31}], {43}], 5)] * 2
