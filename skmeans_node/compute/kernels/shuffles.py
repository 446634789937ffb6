"""Operations that move float32 numbers between lanes.

They work in fours, because every processor shuffles cheaply within 128 bits.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from skmeans_node.compute.kernels.simd import Emitter, operation
from skmeans_node.compute.kernels.vector import TILE, VectorType, shuffle, vector_of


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
