"""Products with a large matrix, which are most of a job's traffic.

A holder knows its own share of the matrix, and that share is zero outside its holdings. So each bit of the
other holder's share of a weight takes one transfer, whose message is a whole line of those holdings (Gilboa).
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from skmeans_node.arrays import Ints
from skmeans_node.mpc.engine import Engine, Holdings, Matrix
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import Bits, Shares, low_bits, spans
from skmeans_node.mpc.streams import Streams, turn
from skmeans_node.mpc.transfer import kernels
from skmeans_node.mpc.transfer.extension import CACHE_WORDS, Transfers

EXCHANGE_WORDS = 2**20  # about the most that waits to be read


@dataclass(frozen=True)
class HeldMatrix(Matrix):
    engine: Engine
    roles: Roles
    streams: Streams
    transfers: Transfers
    lines: Shares
    n_numbers: int
    holdings: Holdings

    async def flags_times(self, weights: Shares) -> Shares:
        m, g = weights.shape
        flags = low_bits(self.lines[self.n_numbers :][:g])
        parts = [
            (await self.engine.keep(flags[:, span, None], weights.T[:, None])).sum(axis=0)
            for span in spans(flags.shape[1], g * m, EXCHANGE_WORDS)
        ]
        return np.concatenate(parts).T

    async def totals(self, marks: Bits) -> Shares:
        totals = np.zeros((len(marks), len(self.lines)), np.uint64)
        for span in spans(marks.shape[1], totals.size, EXCHANGE_WORDS):
            totals += (await self.engine.keep(marks[:, span, None], self.lines[:, span].T)).sum(axis=1)
        return totals

    async def times(self, weights: Shares, n_bits: int) -> Shares:
        """Only n_bits + 2 bits of each share take part, for a weight that is raised by 2^n_bits has the last one clear.

        Those short shares then overflow just when either has its top bit set. So the other holder's top bit counts
        negative, unless this holder's own is set too.
        """
        (m, d), top = weights.shape, n_bits + 1
        short = (weights + self.engine.constant([2**n_bits])) % 2 ** (top + 1)
        bits = (short >> np.arange(top + 1, dtype=np.uint64)[:, None, None]) & 1
        own_side, other = 0 if self.roles.is_first else 1, self.roles.other_holder
        own_lines, their_lines = (np.flatnonzero(self.holdings.lines[side, :d]) for side in (own_side, 1 - own_side))
        own_items, their_items = (np.flatnonzero(self.holdings.items[side]) for side in (own_side, 1 - own_side))
        held, choices = np.ascontiguousarray(self.lines[np.ix_(own_lines, own_items)]), bits[:, :, their_lines]
        top_signs = 2 * bits[top][:, own_lines] - 1
        batch = await self.transfers.extend(choices.astype(np.uint8), len(bits) * top_signs.size)

        own = np.einsum(
            "ml,li->mi", (short - (bits[top] << (top + 1)) - np.uint64(2**n_bits))[:, own_lines], held, order="C"
        )
        theirs = np.zeros((m, len(their_items)), np.uint64)

        async def offer(bit: int, some: slice) -> None:
            for lines, which in _pieces(bit, some, m, *held.shape):
                pads = [np.ascontiguousarray(each.read(which, held.shape[1])) for each in batch.offered]
                low, high = np.empty(pads[0].shape, np.uint32), np.empty((_n_high(bit), *pads[0].shape), np.uint8)
                signs = top_signs[some, lines].copy() if bit == top else np.ones_like(top_signs[some, lines], order="C")
                kernels.offer_lines(pads[0], pads[1], held[lines], signs, bit, own[some], low, high)
                for part in (low, high):
                    await self.streams.send(other, part)

        async def take(bit: int, some: slice) -> None:
            for lines, which in _pieces(bit, some, m, len(their_lines), len(their_items)):
                pads = np.ascontiguousarray(batch.chosen.read(which, len(their_items)))
                low = await self.streams.receive(other, pads.shape, "<u4")
                high = await self.streams.receive(other, (_n_high(bit), *pads.shape), np.uint8)
                kernels.take_lines(pads, choices[bit, some, lines].copy(), bit, theirs[some], low, high)

        widest = max(held.size, len(their_lines) * len(their_items))
        steps = [(bit, some) for bit in range(top + 1) for some in spans(m, widest, CACHE_WORDS)]
        for group in spans(len(steps), max(widest, min(m * widest, CACHE_WORDS)), 2 * EXCHANGE_WORDS):
            for step in steps[group]:
                await offer(*step)
            await turn()
            for step in steps[group]:
                await take(*step)
        result = np.zeros((m, self.lines.shape[1]), np.uint64)
        result[:, own_items] = own
        result[:, their_items] += theirs
        return result


def _pieces(bit: int, some: slice, m: int, n_lines: int, n_items: int) -> Iterator[tuple[slice, Ints]]:
    """Lines that fit a cache, and the transfers (weights, lines) that serve them."""
    firsts = (bit * m + np.arange(some.start, some.stop)[:, None]) * n_lines
    for lines in spans(n_lines if n_items else 0, len(firsts) * n_items, CACHE_WORDS):
        yield lines, (firsts + np.arange(lines.start, lines.stop)).ravel()


def _n_high(bit: int) -> int:
    """How many of a message's upper four bytes are sent. The shift by its bit's place drops the others."""
    return max(0, 4 - bit // 8)
