"""The engine whose correlated randomness comes from a third site. That is cheap, so it is spent to save exchanges.

It uses Beaver's method: open a value under a dealt mask, and correct with dealt functions of that mask.
`_open` is the only place where the holders talk to each other, and all that passes it is under a fresh
uniform mask. The dealer runs the same calls for their shapes alone: what they return to it means nothing.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from skmeans_node.mpc.engine import Engine, Holdings, Matrix
from skmeans_node.mpc.roles import Roles
from skmeans_node.mpc.shares import Bits, KeyStream, Packed, Shape, Shares, bit_planes, low_bits, pack, unpack
from skmeans_node.mpc.streams import Streams, turn

_ONES = ~np.uint64(0)
_WIDEST_AND = 7  # its table doubles with each input


class Correlations:
    """Random masks, and shares of functions of them.

    Each holder expands its masks from a key that it shares with the dealer. Where a value must fit those
    masks, the first holder still expands its share, and the dealer sends the second holder the rest.
    The dealer makes the same calls, and gets whole values where the holders get shares. It receives nothing.
    """

    def __init__(self, roles: Roles, streams: Streams, key_with: Callable[[int, str], bytes]) -> None:
        self._roles = roles
        self._streams = streams
        self._dealer = roles.role_holders[-1]
        peers = roles.holders if roles.deals else [self._dealer] if roles.holds else []
        self._keys = [KeyStream(key_with(site, "correlations")) for site in peers]

    def numbers(self, shape: Shape) -> Shares:
        """Shares of uniform numbers."""
        return self._joined(shape, np.add)

    def bits(self, shape: Shape) -> Packed:
        """Shares of uniform bits."""
        return self._joined(shape, np.bitwise_xor)

    async def deal_numbers(self, whole: Callable[[], Shares], shape: Shape) -> Shares:
        """Shares of what `whole`, which only the dealer calls, makes of masks that came from here."""
        return await self._deal(whole, shape, np.subtract)

    async def deal_bits(self, whole: Callable[[], Packed], shape: Shape) -> Packed:
        return await self._deal(whole, shape, np.bitwise_xor)

    def _joined(self, shape: Shape, join: np.ufunc) -> Shares:
        words = self._keys[0].draw(shape)
        if self._roles.deals:
            join(words, self._keys[1].draw(shape), out=words)
        return words

    async def _deal(self, whole: Callable[[], Shares], shape: Shape, take_away: np.ufunc) -> Shares:
        roles = self._roles
        if roles.is_first:
            return self._keys[0].draw(shape)
        if roles.holds:
            return await self._streams.receive(self._dealer, shape)
        value, rest = whole(), self._keys[0].draw(shape)
        await self._streams.send(roles.holders[1], take_away(value, rest, out=rest))
        return value


@dataclass(frozen=True)
class Masked:
    """A value that was opened once under a mask, and so can enter any number of products."""

    share: Shares  # at the dealer, the mask
    opened: Shares  # the value less the mask

    def __getitem__(self, lines: slice) -> "Masked":
        return Masked(self.share[lines], self.opened[lines])


class DealerEngine(Engine):
    comparisons_per_exchange = 2**14

    def __init__(self, roles: Roles, streams: Streams, source: Correlations) -> None:
        super().__init__(roles)
        self._streams = streams
        self._source = source
        self._deals = roles.deals
        self._other = roles.other_holder

    async def _open(self, *masked: Shares) -> list[Shares]:
        """Swap masked words with the other holder, in one exchange."""
        if self._deals:
            await turn()
            return list(masked)
        for words in masked:
            await self._streams.send(self._other, words)
        await turn()
        return [await self._streams.receive(self._other, words.shape) for words in masked]

    async def mask(self, *values: Shares) -> list[Masked]:
        masks = [self._source.numbers(value.shape) for value in values]
        if self._deals:
            return [Masked(mask, mask) for mask in await self._open(*masks)]
        own = [np.subtract(value, mask, out=mask) for value, mask in zip(values, masks, strict=True)]
        theirs = await self._open(*own)
        return [Masked(value, np.add(a, b, out=b)) for value, a, b in zip(values, own, theirs, strict=True)]

    async def product(self, times: Callable[[Shares, Shares], Shares], x: Masked, y: Masked, shape: Shape) -> Shares:
        """With x = e + a and y = f + b, xy = ey + af + ab. It takes no exchange. Put the larger array second."""
        result = await self._source.deal_numbers(lambda: times(x.share, y.share), shape)
        if not self._deals:
            result += times(x.opened, y.share)
            result += times(x.share - x.opened if self._is_first else x.share, y.opened)
        return result

    async def multiply(self, x: Shares, y: Shares) -> Shares:
        masked_x, masked_y = await self.mask(x, y)
        return await self.product(np.multiply, masked_x, masked_y, np.broadcast_shapes(x.shape, y.shape))

    async def load(self, numbers: Shares, flags: Shares, holdings: Holdings | None = None) -> Matrix:
        (masked,) = await self.mask(np.concatenate([numbers, flags]))
        return _MaskedMatrix(self, masked, len(numbers))

    async def _twice_shared_bits(self, shape: Shape) -> tuple[Packed, Shares]:
        """The same uniform bits, shared as bits and as numbers."""
        bits = self._source.bits((-(-int(np.prod(shape)) // 64),))
        return bits, await self._source.deal_numbers(lambda: unpack(bits, shape).astype(np.uint64), shape)

    async def numbers(self, bits: Bits) -> Shares:
        """With b = e ⊕ r, b is r or 1 − r."""
        r_bits, r = await self._twice_shared_bits(bits.shape)
        own = pack(bits.ravel()) ^ r_bits
        (theirs,) = await self._open(own)
        if self._deals:
            return r
        e = unpack(own ^ theirs, bits.shape).astype(np.uint64)
        r *= 1 - 2 * e
        return r + e if self._is_first else r

    async def keep(self, bits: Bits, values: Shares) -> Shares:
        r_bits, r = await self._twice_shared_bits(bits.shape)
        a = self._source.numbers(values.shape)
        r_values = await self._source.deal_numbers(lambda: r * a, np.broadcast_shapes(bits.shape, values.shape))
        own_e, own_f = pack(bits.ravel()) ^ r_bits, values - a
        their_e, their_f = await self._open(own_e, own_f)
        if not self._deals:
            e = unpack(own_e ^ their_e, bits.shape).astype(np.uint64)
            r_values += r * (own_f + their_f)
            r_values *= 1 - 2 * e
            r_values += e * values
        return r_values

    async def look_up(self, table: Shares, places: Shares) -> Shares:
        """The dealer marks the mask's place, and the holders turn the table by what was opened."""
        size, mask = table.shape[1], self._source.numbers((places.size,))
        marks = await self._source.deal_numbers(
            lambda: (np.arange(size) == mask[:, None] % size).astype(np.uint64), (places.size, size)
        )
        own = places.ravel() - mask
        (theirs,) = await self._open(own)
        turned = sliding_window_view(np.tile(table, 2), size, axis=1)[:, (own + theirs) % size]
        columns: Shares = np.einsum("lps,ps->lp", turned, marks)
        return columns.reshape(len(table), *places.shape)

    async def all_of(self, bits: Bits) -> Bits:
        planes = pack(bits.reshape(len(bits), -1))
        while len(planes) > 1:
            width = min(len(planes), _WIDEST_AND)
            ones = np.full((-len(planes) % width, planes.shape[1]), _ONES * np.uint64(self._is_first))
            groups = np.concatenate([planes, ones]).reshape(width, -1, planes.shape[1])
            (planes,) = await self._gated(groups[1:], groups[:1], [width - 1])
        return unpack(planes[0], bits.shape[1:])

    async def _gated(self, gates: Packed, values: Packed, depths: list[int]) -> Packed:
        """Each value AND its number of the first gates, from a dealt table of all products of the gates' masks."""
        a, b = self._source.bits(gates.shape), self._source.bits(values.shape)
        shape = (2 ** len(gates), 1 + len(values), *values.shape[1:])
        table = await self._source.deal_bits(lambda: _products(a, np.insert(b, 0, _ONES, axis=0)), shape)
        own_e, own_f = gates ^ a, values ^ b
        their_e, their_f = await self._open(own_e, own_f)
        if self._deals:
            return b
        e, results = own_e ^ their_e, []
        for value, (f, depth) in enumerate(zip(own_f ^ their_f, depths, strict=True)):
            terms = table[: 2**depth, 1 + value] ^ (table[: 2**depth, 0] & f)
            for gate in reversed(range(depth)):
                terms = terms[2**gate :] ^ (terms[: 2**gate] & e[gate])
            results.append(terms[0])
        return np.stack(results)

    async def top_bit(self, values: Shares, n_bits: int) -> Bits:
        """With c = value + r opened, it is the top bits of c and r, and whether c is less than r below them.

        Dealt marks compare digits of four bits, and each further exchange joins four neighbours.
        """
        n_digits, n_words, mask = 4 if n_bits <= 17 else 16, -(-values.size // 64), self._source.numbers(values.shape)
        digits_of = partial(_digit_marks, n_bits=n_bits - 1, n_digits=n_digits)
        top_of = partial(_plane, bit=n_bits - 1)
        r_digits = await self._source.deal_bits(lambda: digits_of(mask), (16, n_digits, n_words))
        top = await self._source.deal_bits(lambda: top_of(mask), (n_words,))
        own = values + mask
        (theirs,) = await self._open(own)
        less = equal = r_digits[0]
        if not self._deals:
            opened = own + theirs
            c_digits = digits_of(opened)
            equal = np.bitwise_xor.reduce(c_digits & r_digits)
            for digit in range(1, 15):
                c_digits[digit] |= c_digits[digit - 1]  # now: whether c's digit is at most this
            less = np.bitwise_xor.reduce(c_digits[:-1] & r_digits[1:])
            if self._is_first:
                top ^= top_of(opened)
        while len(less) > 1:
            gates = np.stack([equal[3::4], equal[2::4], equal[1::4]])
            joined = await self._gated(gates, np.stack([less[2::4], less[1::4], less[::4], equal[::4]]), [1, 2, 3, 3])
            less, equal = less[3::4] ^ np.bitwise_xor.reduce(joined[:3]), joined[3]
        return unpack(top ^ less[0], values.shape)


@dataclass(frozen=True)
class _MaskedMatrix(Matrix):
    engine: DealerEngine
    lines: Masked
    n_numbers: int

    async def times(self, weights: Shares, n_bits: int) -> Shares:
        return await self._weighted(weights, 0)

    async def flags_times(self, weights: Shares) -> Shares:
        return await self._weighted(weights, self.n_numbers)

    async def _weighted(self, weights: Shares, first: int) -> Shares:
        (masked,), lines = await self.engine.mask(weights), self.lines[first : first + weights.shape[1]]
        shape = (len(weights), lines.share.shape[1])
        return await self.engine.product(partial(np.einsum, "ml,li->mi"), masked, lines, shape)

    async def totals(self, marks: Bits) -> Shares:
        (masked,) = await self.engine.mask(await self.engine.numbers(marks))
        shape = (len(marks), len(self.lines.share))
        return await self.engine.product(partial(np.einsum, "mi,li->ml"), masked, self.lines, shape)


def _products(gates: Packed, values: Packed) -> Packed:
    """Entry s is the values AND those gates that the bits of s name."""
    table = np.empty((2 ** len(gates), *values.shape), np.uint64)
    table[0] = values
    for at, gate in enumerate(gates):
        np.bitwise_and(table[: 2**at], gate, out=table[2**at : 2 ** (at + 1)])
    return table


def _digit_marks(values: Shares, n_bits: int, n_digits: int) -> Packed:
    """(16, digits, words): which value each four-bit digit of the low `n_bits` has."""
    planes = bit_planes(values & np.uint64(2**n_bits - 1))[: 4 * n_digits]
    marks = np.empty((16, n_digits, planes.shape[1]), np.uint64)
    marks[0] = _ONES
    for bit in range(4):
        marks[: 2**bit] ^= np.bitwise_and(marks[: 2**bit], planes[bit::4], out=marks[2**bit : 2 ** (bit + 1)])
    return marks


def _plane(values: Shares, bit: int) -> Packed:
    return pack(low_bits(values.ravel() >> np.uint64(bit)))
