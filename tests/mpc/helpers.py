"""Two holders in memory, with a dealer or without."""

import asyncio
from collections import defaultdict

import numpy as np
from scipy import stats

from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import KeyStream, as_words
from skmeans_node.mpc.sharing import start_engine
from skmeans_node.mpc.streams import Streams
from skmeans_node.spec.wire import digest

SOURCES = ["dealer", "transfer"]


class Channels:
    def __init__(self, position, queues):
        self.position, self.queues, self.sent = position, queues, []

    def send_bytes(self, to, data):
        self.sent.append(data)
        self.queues[self.position, to].put_nowait(data)

    async def receive_bytes(self, sender):
        return await self.queues[sender, self.position].get()


async def at_once(work):
    return work()


def at_sites(n_sites, program):
    """The results of `await program(roles, streams)` at each site. A third site deals."""
    queues = defaultdict(asyncio.Queue)

    def site(position):
        roles = Roles(position, n_sites, [0, 1], [0, 1], 2 if n_sites == 3 else None)
        streams = Streams(Channels(position, queues), at_once)
        return streams.run(lambda: program(roles, streams))

    async def everywhere():
        return await asyncio.gather(*map(site, range(n_sites)))

    return asyncio.run(everywhere())


def engine_of(roles, streams):
    def key_with(other, purpose):
        return digest(*sorted((roles.position, other)), purpose)

    return start_engine(roles, streams, key_with, digest("secret", roles.position))


def on_shares(source, program, *inputs):
    """`await program(engine, *shares)`, opened. Inputs of dtype bool are shared as bits."""
    stream, by_site = KeyStream(digest("inputs")), [[], [], []]
    for values in map(np.asarray, inputs):
        mask = stream.draw(values.shape)
        mask = mask.astype(np.uint8) & 1 if values.dtype == bool else mask
        rest = mask ^ values if values.dtype == bool else as_words(values) - mask
        for own, share in zip(by_site, (mask, rest, np.zeros_like(mask)), strict=True):
            own.append(share)

    async def run(roles, streams):
        return await program(await engine_of(roles, streams), *by_site[roles.position])

    first, second, *_ = at_sites(3 if source == "dealer" else 2, run)
    return first ^ second if first.dtype == np.uint8 else (first + second).view(np.int64)


def looks_uniform(words):
    """In its bytes, in each bit position, and in having no word twice."""
    bits = np.unpackbits(words.view(np.uint8)).reshape(-1, 64)
    bias = np.abs(bits.mean(axis=0) - 0.5).max() * 2 * np.sqrt(len(bits))
    counts = np.bincount(words.view(np.uint8), minlength=256)
    return bias < 6 and stats.chisquare(counts).pvalue > 1e-7 and len(np.unique(words)) == len(words)
