"""Vectors of floats for CPU kernels, as portable LLVM. Those made here have 64 bytes, and those
of `packs` as many as suit the machine.

They take Python's arithmetic and comparisons, and a number beside one is spread over its lanes.
LLVM cuts them to the machine's registers. Memory need not be aligned, but is faster if it is.
"""

import math
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import intrinsic, lower_builtin, models, register_model

from gpuml.kernels._cpu.jit import inlined
from gpuml.runtime.backend import HostArray

Lanes: TypeAlias = Any
VECTOR_BYTES = 64
_I32 = ir.IntType(32)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def padded(count: Any, dtype: Any) -> Any:
    """`count` rounded up to whole vectors."""
    width = VECTOR_BYTES // np.dtype(dtype).itemsize
    return -(-count // width) * width


def aligned(
    shape: tuple[int, ...], dtype: Any, allocate: Callable[..., Any] = np.empty
) -> HostArray:
    """An array that starts on a cache line, so that no load of a vector straddles two."""
    n_bytes = math.prod(shape) * np.dtype(dtype).itemsize
    raw = allocate(n_bytes + VECTOR_BYTES, np.uint8)
    start = -raw.ctypes.data % VECTOR_BYTES
    array: HostArray = raw[start : start + n_bytes].view(dtype)
    return array.reshape(shape)


def aligned_zeros(shape: tuple[int, ...], dtype: Any) -> HostArray:
    return aligned(shape, dtype, np.zeros)


class LanesType(types.Type):
    def __init__(self, dtype: Any, count: int = 0, is_mask: bool = False) -> None:
        self.dtype, self.is_mask = dtype, is_mask
        self.count = count or 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"gpuml.lanes({dtype}, {self.count}, {is_mask})")

    def llvm(self) -> Any:
        bits = 1 if self.is_mask else self.dtype.bitwidth
        if self.is_mask or isinstance(self.dtype, types.Integer):
            return ir.VectorType(ir.IntType(bits), self.count)
        return ir.VectorType(ir.FloatType() if bits == 32 else ir.DoubleType(), self.count)


register_model(LanesType)(lambda owner, kind: models.PrimitiveModel(owner, kind, kind.llvm()))


def emit_spread(builder: Any, vector: Any, value: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, vector.count)(None))


def emit_call(builder: Any, name: str, *values: Any, ending: str = "") -> Any:
    """One of LLVM's lane-by-lane functions."""
    vector = values[-1].type
    suffix = f"v{vector.count}f{32 if isinstance(vector.element, ir.FloatType) else 64}{ending}"
    kind = ir.FunctionType(vector, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, values)


def emit_pick(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def emit_address(builder: Any, base: Any, index: Any, lanes: LanesType) -> Any:
    return builder.bitcast(builder.gep(base, [index]), lanes.llvm().as_pointer())


def emit_as(context: Any, builder: Any, value: Any, kind: Any, lanes: LanesType) -> Any:
    """A number in every lane, or a vector in the precision of `lanes`. A mask stays as it is."""
    if not isinstance(kind, LanesType):
        return emit_spread(builder, lanes.llvm(), context.cast(builder, value, kind, lanes.dtype))
    if kind.is_mask or kind.dtype == lanes.dtype:
        return value
    convert = builder.fpext if kind.dtype.bitwidth < lanes.dtype.bitwidth else builder.fptrunc
    return convert(value, lanes.llvm())


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The first vector among them sets the precision."""
    first = next(kind for kind in signature.args if isinstance(kind, LanesType))
    lanes, pairs = LanesType(first.dtype, first.count), zip(values, signature.args, strict=True)
    return [emit_as(context, builder, *pair, lanes) for pair in pairs]


def _lanewise(build: Callable[..., Any], *kinds: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *_operands(context, builder, signature, values))

    lanes = next(kind for kind in kinds if isinstance(kind, LanesType))
    return LanesType(lanes.dtype, lanes.count)(*kinds), emit


def _add_operator(function: Any, build: Callable[..., Any], is_mask: bool = False) -> None:
    class Template(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            lanes = [kind for kind in kinds if isinstance(kind, LanesType)]
            return LanesType(lanes[0].dtype, lanes[0].count, is_mask)(*kinds) if lanes else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *_operands(context, builder, signature, values))

    infer_global(function)(Template)
    for pair in ((LanesType, LanesType), (LanesType, types.Number), (types.Number, LanesType)):
        lower_builtin(function, *pair)(emit)


def _comparing(symbol: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(symbol, a, b)


for _name in ("add", "sub", "mul", "truediv"):
    for _prefix in ("", "i"):
        _build = getattr(ir.IRBuilder, "f" + _name.removeprefix("true"))
        _add_operator(getattr(operator, _prefix + _name), _build)
for _function, _symbol in ((operator.lt, "<"), (operator.gt, ">"), (operator.eq, "==")):
    _add_operator(_function, _comparing(_symbol), is_mask=True)


@_intrinsic
def lane_count(_: Any, base: Any) -> Any:
    """Of a vector, or how many of the elements that `base` points to make one of 64 bytes."""
    lanes = base if isinstance(base, LanesType) else LanesType(base.dtype)
    return types.int64(base), lambda *_: ir.IntType(64)(lanes.count)


@_intrinsic
def load(_: Any, base: Any, index: Any) -> Any:
    lanes = LanesType(base.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(emit_address(builder, values[0], values[1], lanes), align=1)

    return lanes(base, types.int64), emit


@_intrinsic
def store(_: Any, base: Any, index: Any, value: Any) -> Any:
    """Write a vector from `base[index]` on, converted to the pointer's type."""
    stored = LanesType(base.dtype, value.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        converted = emit_as(context, builder, values[2], value, stored)
        builder.store(converted, emit_address(builder, values[0], values[1], stored), align=1)

    return types.void(base, types.int64, value), emit


@_intrinsic
def spread(_: Any, base: Any, value: Any) -> Any:
    """`value` in every lane of a vector of the elements that `base` points to."""
    lanes = LanesType(base.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_spread(builder, lanes.llvm(), values[1])

    return lanes(base, base.dtype), emit


@_intrinsic
def lane_numbers(_: Any, base: Any) -> Any:
    lanes = LanesType(base.dtype)
    return lanes(base), lambda *_: lanes.llvm()([float(lane) for lane in range(lanes.count)])


@_intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return _lanewise(ir.IRBuilder.select, mask, a, b)


@_intrinsic
def larger(_: Any, a: Any, b: Any) -> Any:
    """`b` where either is NaN."""
    return _lanewise(lambda builder, *pair: emit_pick(builder, ">", *pair), a, b)


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanewise(lambda builder, *terms: emit_call(builder, "fmuladd", *terms), a, b, c)


@_intrinsic
def smaller(_: Any, a: Any, b: Any) -> Any:
    """`b` where either is NaN."""
    return _lanewise(lambda builder, *pair: emit_pick(builder, "<", *pair), a, b)


@_intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return _lanewise(lambda builder, value: emit_call(builder, "sqrt", value), x)


@_intrinsic
def magnitude(_: Any, x: Any) -> Any:
    return _lanewise(lambda builder, value: emit_call(builder, "fabs", value), x)


def _folding(x: Any, combine: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        for step in range(x.count.bit_length() - 1):
            partners = ir.VectorType(_I32, x.count)([lane ^ 1 << step for lane in range(x.count)])
            value = combine(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, _I32(0))

    return x.dtype(x), emit


@_intrinsic
def total(_: Any, x: Any) -> Any:
    return _folding(x, ir.IRBuilder.fadd)


@_intrinsic
def largest(_: Any, x: Any) -> Any:
    return _folding(x, lambda builder, *pair: emit_pick(builder, ">", *pair))


@inlined
def whole_vectors(base: Any, count: int) -> Any:
    """As `padded`, inside a kernel."""
    return (count + lane_count(base) - 1) & -lane_count(base)
