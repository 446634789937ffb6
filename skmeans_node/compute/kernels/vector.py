"""Vectors for kernels, as LLVM's own: it maps them to AVX-512, AVX2, NEON or plain registers.

A vector holds LANES 64-bit numbers, TILE 32-bit numbers, or one 128-bit integer that wraps.
Operators work lane by lane, with a scalar on either side standing for a vector full of it.
Each floating-point operation rounds once, exactly as its scalar form does.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import lower_builtin, models, register_model, type_callable
from numpy.typing import DTypeLike, NDArray

Vector: TypeAlias = Any  # what a kernel's annotations call a value of VectorType

LINE_BYTES = 64
LANES = 8
# Four tiles of running sums must fit in the registers.
_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
TILE = 32 if "+avx512f" in _FEATURES else 16


def aligned_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> NDArray[Any]:
    """A vector that straddles two cache lines takes twice as long to load or store."""
    space = np.zeros(math.prod(shape) * np.dtype(dtype).itemsize + LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, space, -space.ctypes.data % LINE_BYTES)


def widened(values: NDArray[np.float64], padding: float = 0.0) -> NDArray[np.float64]:
    """With the last axis padded to whole vectors, so that a kernel takes several values in one load."""
    width = values.shape[-1]
    padded = aligned_zeros((*values.shape[:-1], width + -width % LANES), np.float64)
    padded[..., :width], padded[..., width:] = values, padding
    return padded


class VectorType(types.Type):  # type: ignore[misc]
    def __init__(self, element: Any, lanes: int) -> None:
        self.element = element
        self.lanes = lanes
        super().__init__(f"{element}x{lanes}")

    @property
    def is_float(self) -> bool:
        return isinstance(self.element, types.Float)


WIDE = VectorType(types.Integer("int128"), 1)


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):  # type: ignore[misc]
    def __init__(self, manager: Any, kind: VectorType) -> None:
        element = manager.lookup(kind.element).get_value_type()
        super().__init__(manager, kind, ir.VectorType(element, kind.lanes))


def vector_of(element: Any) -> VectorType:
    return VectorType(element, LANES if element.bitwidth == 64 else TILE)


def shuffle(builder: Any, first: Any, second: Any, picks: list[int]) -> Any:
    return builder.shuffle_vector(first, second, ir.VectorType(ir.IntType(32), len(picks))(picks))


def as_vector(context: Any, builder: Any, value: Any, given: Any, kind: VectorType) -> Any:
    """`value` itself if it is a vector, or else a vector of `kind` full of it."""
    if isinstance(given, VectorType):
        return value
    empty = context.get_value_type(kind)(ir.Undefined)
    scalar = context.cast(builder, value, given, kind.element)
    first = builder.insert_element(empty, scalar, ir.IntType(32)(0))
    return shuffle(builder, first, empty, [0] * kind.lanes)


def call_llvm(builder: Any, name: str, kind: VectorType, *operands: Any) -> Any:
    signature = ir.FunctionType(operands[0].type, [operand.type for operand in operands])
    name = f"llvm.{name}.v{kind.lanes}f{kind.element.bitwidth}"
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), operands)


def _define(symbol: Any, emit: Callable[..., Any], *, gives_mask: bool = False) -> None:
    def common_type(left: Any, right: Any) -> Any:
        kinds = {kind for kind in (left, right) if isinstance(kind, VectorType)}
        return kinds.pop() if len(kinds) == 1 else None

    def result_type(left: Any, right: Any) -> Any:
        kind = common_type(left, right)
        return VectorType(types.boolean, kind.lanes) if kind and gives_mask else kind

    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = common_type(*signature.args)
        operands = zip(values, signature.args, strict=True)
        return emit(builder, kind, *(as_vector(context, builder, *operand, kind) for operand in operands))

    type_callable(symbol)(lambda context: result_type)
    for pair in (VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType):
        lower_builtin(symbol, *pair)(lower)


def _define_arithmetic(name: str, on_floats: str | None, on_integers: str | None) -> None:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        return getattr(builder, str(on_floats if kind.is_float else on_integers))(left, right)

    _define(getattr(operator, f"__{name}__"), emit)
    _define(getattr(operator, f"__i{name}__"), emit)


def _define_comparison(name: str, sign: str) -> None:
    def emit(builder: Any, kind: VectorType, left: Any, right: Any) -> Any:
        if not kind.is_float:
            return builder.icmp_signed(sign, left, right)
        return (builder.fcmp_unordered if sign == "!=" else builder.fcmp_ordered)(sign, left, right)

    _define(getattr(operator, name), emit, gives_mask=True)


_define_arithmetic("add", "fadd", "add")
_define_arithmetic("sub", "fsub", "sub")
_define_arithmetic("mul", "fmul", "mul")
_define_arithmetic("truediv", "fdiv", None)
_define_arithmetic("and", None, "and_")
_define_arithmetic("or", None, "or_")
_define_arithmetic("lshift", None, "shl")
_define_arithmetic("rshift", None, "ashr")
_define_comparison("lt", "<")
_define_comparison("gt", ">")
_define_comparison("eq", "==")
_define_comparison("ne", "!=")
