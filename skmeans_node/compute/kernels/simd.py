"""What kernels do with vectors, besides arithmetic.

`at` is an index, or a tuple of them, into a C-order array. A vector starts there and may run on
into the next row. Nothing is checked, and a negative index does not count from the end.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from skmeans_node.compute.kernels.vector import (
    WIDE,
    VectorType,
    as_vector,
    call_llvm,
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
