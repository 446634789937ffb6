"""The operations on shares, each straight from transfers. Every one takes two exchanges a step: choose, then offer.

All that a holder sends is under a pad that the other cannot have. Large arrays pass in pieces, so memory
does not grow with the traffic.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from skmeans_node.mpc.engine import Engine, Holdings, Matrix
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import Bits, KeyStream, Shape, Shares, low_bits, pack, spans, unpack
from skmeans_node.mpc.streams import Streams, turn
from skmeans_node.mpc.transfer.extension import Pads, Transfers
from skmeans_node.mpc.transfer.matrix import EXCHANGE_WORDS, HeldMatrix

_TRANSFER_WORDS = 2  # what a transfer takes, beside its message
# By the offerer's digit: for each digit of the chooser's, a bit for a sum above 15, and then one for a sum of 15.
_CARRIES = np.array(
    [sum((x + y > 15) << y | (x + y == 15) << (16 + y) for y in range(16)) for x in range(16)], np.uint32
)
_HAS_BIT = np.array([0xAAAAAAAA, 0xCCCCCCCC, 0xF0F0F0F0, 0xFF00FF00], np.uint32)[:, None]


class TransferEngine(Engine):
    comparisons_per_exchange = 2**9

    def __init__(self, roles: Roles, streams: Streams, transfers: Transfers, private: KeyStream) -> None:
        super().__init__(roles)
        self._roles = roles
        self._streams = streams
        self._transfers = transfers
        self._private = private

    async def _swap(self, own: NDArray[Any], their_shape: Shape | None = None) -> NDArray[Any]:
        await self._streams.send(self._roles.other_holder, own)
        await turn()
        return await self._streams.receive(self._roles.other_holder, their_shape or own.shape, own.dtype)

    async def _cross(self, choices: Bits, values: Shares) -> Shares:
        """Shares of each holder's choices (n,) times the other's values (n, words), added up."""
        batch = await self._transfers.extend(choices, len(choices))
        every, n_words = slice(0, len(choices)), values.shape[1]
        unchosen, offer = (pads.read(every, n_words) for pads in batch.offered)
        result: Shares = await self._swap(unchosen - offer + values)
        result *= choices[:, None]
        result += batch.chosen.read(every, n_words)
        result -= unchosen
        return result

    async def keep(self, bits: Bits, values: Shares) -> Shares:
        """With b = b₀ ⊕ b₁, bv = b₀v + b₁(1 − 2b₀)v for the first holder's share v, and likewise for the second's."""
        choices, lines, restore = _lined_up(bits, values)
        result = lines * choices[:, None]
        for span in spans(len(choices), lines.shape[1] + _TRANSFER_WORDS, EXCHANGE_WORDS):
            result[span] += await self._cross(choices[span], lines[span] - 2 * result[span])
        return restore(result)

    async def multiply(self, x: Shares, y: Shares) -> Shares:
        """Gilboa's product: a transfer for each bit of the smaller array."""
        factors, lines, restore = _lined_up(*((x, y) if x.size <= y.size else (y, x)))
        result, places = lines * factors[:, None], np.arange(64, dtype=np.uint64)[:, None]
        for span in spans(len(factors), 64 * (lines.shape[1] + _TRANSFER_WORDS), EXCHANGE_WORDS):
            shifted = (lines[span, None] << places).reshape(-1, lines.shape[1])
            terms = await self._cross(unpack(np.ascontiguousarray(factors[span]), (len(shifted),)), shifted)
            result[span] += terms.reshape(-1, 64, lines.shape[1]).sum(axis=1)
        return restore(result)

    async def load(self, numbers: Shares, flags: Shares, holdings: Holdings | None = None) -> Matrix:
        everywhere = Holdings(*(np.ones((2, count), bool) for count in numbers.shape))
        lines = np.concatenate([numbers, flags])
        return HeldMatrix(
            self, self._roles, self._streams, self._transfers, lines, len(numbers), holdings or everywhere
        )

    async def look_up(self, table: Shares, places: Shares) -> Shares:
        """The first holder turns the table by its share, and the second takes one column (Naor and Pinkas)."""
        (n_lines, size), count = table.shape, places.size
        n_bits, own = size.bit_length() - 1, (places.ravel() % size).astype(np.int64)
        of_bit = [slice(bit * count, (bit + 1) * count) for bit in range(n_bits)]
        if self._is_first:
            batch = await self._transfers.extend(np.zeros(0, np.uint8), n_bits * count)
            result = self._private.draw((count, n_lines))
            columns = (own[:, None] + np.arange(size)) % size
            offer = np.subtract(table[:, columns].swapaxes(0, 1), result[..., None], order="C")
            for bit, which in enumerate(of_bit):
                for side, pads in enumerate(batch.offered):
                    half = offer.reshape(count, -1, 2, 2**bit)[:, :, side]
                    half ^= pads.read(which, n_lines * size // 2).reshape(half.shape)
            await self._swap(offer, (0,))
        else:
            batch = await self._transfers.extend((own >> np.arange(n_bits)[:, None]).astype(np.uint8) & 1, 0)
            result = (await self._swap(np.zeros(0, np.uint64), (count, n_lines, size)))[np.arange(count), :, own]
            for bit, which in enumerate(of_bit):
                half = batch.chosen.read(which, n_lines * size // 2).reshape(count, n_lines, -1)
                result ^= half[np.arange(count), :, own >> (bit + 1) << bit | own % 2**bit]
        return result.T.reshape(n_lines, *places.shape)

    async def all_of(self, bits: Bits) -> Bits:
        while (n_pairs := len(bits) // 2) > 0:
            both = await self._and(bits[:n_pairs], bits[n_pairs : 2 * n_pairs]) & np.uint8(1)
            bits = np.concatenate([both, bits[2 * n_pairs :]])
        result: Bits = bits[0]
        return result

    async def _and(self, gates: Bits, pairs: Bits) -> Bits:
        """Each gate AND the two low bits of its pair."""
        choices, values = gates.ravel(), pairs.ravel()
        result = choices * values
        for span in spans(len(choices), _TRANSFER_WORDS, EXCHANGE_WORDS):
            count = span.stop - span.start
            batch = await self._transfers.extend(choices[span], count)
            unchosen, offer, chosen = (_short(pads, count).astype(np.uint8) for pads in (*batch.offered, batch.chosen))
            # Pads fill the last word, so that every bit on the wire is uniform.
            masked = np.append(unchosen ^ offer ^ values[span], self._private.draw((8,)).view(np.uint8)[: -count % 64])
            theirs = await self._swap(pack(np.stack([masked & 1, masked & 2])))
            low, high = (unpack(plane, (count,)) for plane in theirs)
            result[span] ^= (unchosen ^ chosen ^ choices[span] * (low + 2 * high)) & 3
        return result.reshape(gates.shape)

    async def top_bit(self, values: Shares, n_bits: int) -> Bits:
        """The shares' own top bits, and the carry from below: digit by digit, then up a tree (as in CrypTFlow2)."""
        n_digits = -(-(n_bits - 1) // 4)
        low = np.append(values.ravel(), np.zeros(values.size % 2, np.uint64)) << (65 - n_bits) >> (64 - 4 * n_digits)
        digits = np.stack([(low >> 4 * at).astype(np.uint8) & 15 for at in range(n_digits)])
        # Each holder chooses for one half of the values and offers for the other, so that both have the same work.
        halves, states = digits.reshape(2, -1), np.empty((2, digits.size // 2), np.uint8)
        own, theirs = (0, 1) if self._is_first else (1, 0)
        for span in spans(halves.shape[1], 4 * _TRANSFER_WORDS, EXCHANGE_WORDS):
            states[own, span], states[theirs, span] = await self._add_digits(halves[own, span], halves[theirs, span])
        states = states.reshape(digits.shape)
        while (n_pairs := len(states) // 2) > 0:
            upper = states[1::2]
            joined = await self._and(upper >> np.uint8(1), states[: 2 * n_pairs : 2]) ^ (upper & np.uint8(1))
            states = np.concatenate([joined, states[2 * n_pairs :]])
        return low_bits(states[0, : values.size].reshape(values.shape) ^ values >> np.uint64(n_bits - 1))

    async def _add_digits(self, choices: Bits, offers: Bits) -> tuple[Bits, Bits]:
        """Shares of whether two digits carry (bit 0) and whether they pass a carry on (bit 1): one out of 16."""
        count = len(choices)
        batch = await self._transfers.extend(np.stack([choices >> bit & 1 for bit in range(4)]), 4 * count)
        clear, set_, chosen = (
            _short(pads, 4 * count).astype(np.uint32).reshape(4, count) for pads in (*batch.offered, batch.chosen)
        )
        kept = self._private.draw((-(-count // 8),)).view(np.uint8)[:count] & np.uint8(3)
        offer = _CARRIES[offers] ^ np.array([0, 0xFFFF, 0xFFFF0000, 0xFFFFFFFF], np.uint32)[kept]
        offer ^= np.bitwise_xor.reduce(clear ^ (clear ^ set_) & _HAS_BIT)
        taken = (await self._swap(offer) ^ np.bitwise_xor.reduce(chosen)) >> choices
        return (taken & 1 | taken >> 15 & 2).astype(np.uint8), kept


def _short(pads: Pads, count: int) -> Shares:
    return pads.read(slice(0, count), 1)[:, 0]


def _lined_up(few: NDArray[Any], many: Shares) -> tuple[NDArray[Any], Shares, Callable[[Shares], Shares]]:
    """`few` flat, beside each the entries of `many` that it broadcasts to, and the way back to their joint shape."""
    shape = np.broadcast_shapes(few.shape, many.shape)
    sizes = (1,) * (len(shape) - few.ndim) + few.shape
    order = sorted(range(len(shape)), key=lambda axis: sizes[axis] != shape[axis])
    lines = np.broadcast_to(many, shape).transpose(order)
    width = math.prod(size for size, own in zip(shape, sizes, strict=True) if size != own)
    return (
        few.ravel(),
        lines.reshape(few.size, width),
        lambda result: result.reshape(lines.shape).transpose(np.argsort(order)),
    )
