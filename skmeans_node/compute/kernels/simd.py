"""What kernels do with vectors, besides arithmetic.

`at` is an index, or a tuple of them, into a C-order array. A vector starts there and may run on
into the next row. Nothing is checked, and a negative index does not count from the end.
Operations that move numbers between lanes work in fours, because every processor shuffles cheaply within 128 bits.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from skmeans_node.compute.kernels.vector import (
    TILE,
    WIDE,
    VectorType,
    as_vector,
    call_llvm,
    shuffle,
    vector_of,
)

_INT32 = ir.IntType(32)


class Emitter:
    """The state of code generation for one call of an operation."""

    def __init__(self, context: Any, builder: Any, result: Any) -> None:
        self.context = context
        self.builder = builder
        self.result = context.get_value_type(result)

    def address(self, kind: Any, array: Any, at: Any, pointee: Any) -> Any:
        builder = self.builder
        fields = self.context.make_array(kind)(self.context, builder, array)
        offset, *rest = cgutils.unpack_tuple(builder, at) if kind.ndim > 1 else [at]
        for size, index in zip(cgutils.unpack_tuple(builder, fields.shape)[1:], rest, strict=True):
            offset = builder.add(builder.mul(offset, size), index)
        return builder.bitcast(builder.gep(fields.data, [offset]), pointee.as_pointer())

    def load(self, kind: Any, array: Any, at: Any, pointee: Any) -> Any:
        return self.builder.load(self.address(kind, array, at, pointee), align=1, typ=pointee)

    def store(self, kind: Any, array: Any, at: Any, value: Any) -> None:
        self.builder.store(value, self.address(kind, array, at, value.type), align=1)


def operation(result: Any, arguments: list[Any], emit: Callable[..., Any]) -> Any:
    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = emit(Emitter(context, builder, result), *values)
        return context.get_dummy_value() if result is types.void else value

    return result(*arguments), generate


def index_of(array: Any) -> Any:
    return types.UniTuple(types.int64, array.ndim) if array.ndim > 1 else types.int64


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    kind = vector_of(array.dtype)
    return operation(kind, [array, index_of(array)], lambda e, *place: e.load(array, *place, e.result))


@intrinsic
def item(_: Any, array: Any, at: Any) -> Any:
    """array[at], without the test for a negative index."""
    return operation(array.dtype, [array, index_of(array)], lambda e, *place: e.load(array, *place, e.result))


@intrinsic
def load_wide(_: Any, array: Any, at: Any) -> Any:
    """The 128-bit integer whose low half is at `at`."""
    return operation(WIDE, [array, index_of(array)], lambda e, *place: e.load(array, *place, e.result))


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    return operation(types.void, [array, index_of(array), vector], lambda e, *rest: e.store(array, *rest))


@intrinsic
def take(_: Any, array: Any, indices: Any) -> Any:
    """array[indices], from a flat array."""

    def emit(e: Emitter, source: Any, picks: Any) -> Any:
        taken = e.result(ir.Undefined)
        for lane in map(_INT32, range(indices.lanes)):
            value = e.load(array, source, e.builder.extract_element(picks, lane), e.result.element)
            taken = e.builder.insert_element(taken, value, lane)
        return taken

    return operation(VectorType(array.dtype, indices.lanes), [array, indices], emit)


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start reading a cache line. It is harmless outside the array."""

    def emit(e: Emitter, source: Any, place: Any) -> None:
        address = e.address(array, source, place, ir.IntType(8))
        signature = ir.FunctionType(ir.VoidType(), [address.type, _INT32, _INT32, _INT32])
        function = cgutils.get_or_insert_function(e.builder.module, signature, "llvm.prefetch.p0")
        e.builder.call(function, [address, _INT32(0), _INT32(3), _INT32(1)])  # read, keep, data

    return operation(types.void, [array, index_of(array)], emit)


@intrinsic
def fill(_: Any, scalar: Any) -> Any:
    kind = vector_of(scalar)
    return operation(kind, [scalar], lambda e, value: as_vector(e.context, e.builder, value, scalar, kind))


@intrinsic
def wide(_: Any, integer: Any) -> Any:
    return operation(WIDE, [types.int64], lambda e, x: as_vector(e.context, e.builder, x, types.int64, WIDE))


@intrinsic
def lane_of(_: Any, vector: Any, lane: Any) -> Any:
    return operation(vector.element, [vector, types.int64], lambda e, *xs: e.builder.extract_element(*xs))


@intrinsic
def where(_: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    kind = chosen if isinstance(chosen, VectorType) else otherwise

    def emit(e: Emitter, condition: Any, left: Any, right: Any) -> Any:
        left = as_vector(e.context, e.builder, left, chosen, kind)
        return e.builder.select(condition, left, as_vector(e.context, e.builder, right, otherwise, kind))

    return operation(kind, [mask, chosen, otherwise], emit)


@intrinsic
def lane_bits(_: Any, mask: Any) -> Any:
    """An integer with bit i set where lane i is true."""
    bits = ir.IntType(mask.lanes)
    return operation(types.int64, [mask], lambda e, x: e.builder.zext(e.builder.bitcast(x, bits), e.result))


@intrinsic
def count_bits(_: Any, bits: Any) -> Any:
    return operation(types.int64, [types.int64], lambda e, x: e.builder.ctpop(x))


@intrinsic
def lowest_bit(_: Any, bits: Any) -> Any:
    return operation(types.int64, [types.int64], lambda e, x: e.builder.cttz(x, cgutils.true_bit))


@intrinsic
def multiply_add(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left · right + addend, rounded once or twice as the processor prefers."""
    return operation(left, [left, right, addend], lambda e, *xs: call_llvm(e.builder, "fmuladd", left, *xs))


@intrinsic
def sqrt(_: Any, vector: Any) -> Any:
    return operation(vector, [vector], lambda e, x: call_llvm(e.builder, "sqrt", vector, x))


@intrinsic
def rint(_: Any, vector: Any) -> Any:
    return operation(vector, [vector], lambda e, x: call_llvm(e.builder, "rint", vector, x))


@intrinsic
def magnitude(_: Any, vector: Any) -> Any:
    return operation(vector, [vector], lambda e, x: call_llvm(e.builder, "fabs", vector, x))


@intrinsic
def to_int64(_: Any, vector: Any) -> Any:
    """Undefined unless every lane fits."""
    return operation(vector_of(types.int64), [vector], lambda e, x: e.builder.fptosi(x, e.result))


@intrinsic
def to_float32(_: Any, vector: Any) -> Any:
    kind = VectorType(types.float32, vector.lanes)
    return operation(kind, [vector], lambda e, x: e.builder.fptrunc(x, e.result))


@intrinsic
def transpose_four(_: Any, source: Any, starts: Any, feature: Any, tile: Any) -> Any:
    """tile[feature + j, lane] = source[starts[lane] + feature + j], for j < 4 and lane < TILE."""
    quad = ir.VectorType(ir.FloatType(), 4)

    def emit(e: Emitter, flat: Any, offsets: Any, first: Any, out: Any) -> None:
        builder, int64 = e.builder, first.type

        def read(lane: int) -> Any:
            start = e.load(starts, offsets, int64(lane), int64)
            return e.load(source, flat, builder.add(start, first), quad)

        def join(parts: list[Any]) -> Any:
            if len(parts) == 1:
                return parts[0]
            left, right = join(parts[: len(parts) // 2]), join(parts[len(parts) // 2 :])
            return shuffle(builder, left, right, list(range(4 * len(parts))))

        def mix(left: Any, right: Any, *picks: int) -> Any:  # the same picks within every four lanes
            return shuffle(builder, left, right, [base + p for base in range(0, TILE, 4) for p in picks])

        a, b, c, d = (join([read(lane) for lane in range(row, TILE, 4)]) for row in range(4))
        for half in 0, 2:
            upper = mix(a, b, half, TILE + half, half + 1, TILE + half + 1)
            lower = mix(c, d, half, TILE + half, half + 1, TILE + half + 1)
            for odd in 0, 1:
                column = mix(upper, lower, 2 * odd, 2 * odd + 1, TILE + 2 * odd, TILE + 2 * odd + 1)
                at = cgutils.pack_array(builder, [builder.add(first, int64(half + odd)), int64(0)])
                e.store(tile, out, at, column)

    return operation(types.void, [source, starts, types.int64, tile], emit)


@intrinsic(prefer_literal=True)
def lane_numbers(_: Any, lanes: Any) -> Any:
    """0, 1, 2 and so on. `lanes` must be a constant."""
    kind = VectorType(types.int32, lanes.literal_value)
    return operation(kind, [lanes], lambda e, _: e.result(list(range(kind.lanes))))


@intrinsic
def load_four(_: Any, array: Any, at: Any) -> Any:
    kind = VectorType(array.dtype, 4)
    return operation(kind, [array, types.int64], lambda e, *place: e.load(array, *place, e.result))


@intrinsic
def repeat_four(_: Any, array: Any, at: Any) -> Any:
    """Each four numbers from array[at] on, four times over. Loading does that with no shuffle."""

    def emit(e: Emitter, source: Any, place: Any) -> Any:
        few = e.load(array, source, place, ir.VectorType(ir.FloatType(), TILE // 4))
        return shuffle(e.builder, few, few, [lane // 16 * 4 + lane % 4 for lane in range(TILE)])

    return operation(vector_of(types.float32), [array, types.int64], emit)


def _halves(builder: Any, vector: Any) -> list[Any]:
    half = vector.type.count // 2
    return [shuffle(builder, vector, vector, list(range(start, start + half))) for start in (0, half)]


@intrinsic
def fold_to_four(_: Any, vector: Any) -> Any:
    """Undoes `repeat_four`: sum i is over the i-th four of every sixteen lanes."""

    def emit(e: Emitter, sums: Any) -> Any:
        while sums.type.count > 16:
            sums = e.builder.fadd(*_halves(e.builder, sums))
        for count in 16, 8:
            sums = e.builder.fadd(*(shuffle(e.builder, sums, sums, list(range(odd, count, 2))) for odd in (0, 1)))
        return sums

    return operation(VectorType(types.float32, 4), [vector], emit)


@intrinsic
def least(_: Any, vector: Any) -> Any:
    """The smallest lane, if none is NaN."""

    def emit(e: Emitter, lanes: Any) -> Any:
        while lanes.type.count > 1:
            left, right = _halves(e.builder, lanes)
            lanes = e.builder.select(e.builder.fcmp_ordered("<", left, right), left, right)
        return e.builder.extract_element(lanes, ir.IntType(32)(0))

    return operation(vector.element, [vector], emit)
