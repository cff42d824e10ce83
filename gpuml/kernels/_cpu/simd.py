"""SIMD vectors for CPU kernels, as portable LLVM, which cuts them to the machine's registers.

A vector has VECTOR_BYTES unless it is loaded `like` a longer one. Vectors take Python's arithmetic
and comparisons, and a number beside one is broadcast to its lanes. Memory need not be aligned, but
is faster if it is.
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

from gpuml.kernels._cpu import processors
from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer
from gpuml.kernels._cpu.jit import inlined
from gpuml.runtime.backend import HostArray

# They decide only speed: any choice below is right anywhere.
HAS_AVX2, HAS_AVX512 = processors.target().vectors

Vector: TypeAlias = Any
VECTOR_BYTES = 64
"""One cache line."""
WIDE_BYTES = 256 if HAS_AVX512 else 64
"""Six vectors of this size fill three quarters of the registers of AVX-512, AVX2 and NEON alike."""
ROW_BYTES = min(WIDE_BYTES, 128)
"""For vectors that run along a row, which may be short."""

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def padded(count: Any, dtype: Any) -> Any:
    """`count` rounded up to whole vectors."""
    width = VECTOR_BYTES // np.dtype(dtype).itemsize
    return -(-count // width) * width


def zero_padded(array: HostArray, multiple: int) -> HostArray:
    """A copy whose last axis is filled up with zeros to a multiple."""
    length = array.shape[-1]
    result = np.zeros((*array.shape[:-1], length + -length % multiple), array.dtype)
    result[..., :length] = array
    return result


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


@inlined
def aligned_start(array: HostArray) -> Pointer:
    """The first element on a cache line. For small arrays this is much faster than `aligned`."""
    return advance(pointer(array), -np.int64(array.ctypes.data) % VECTOR_BYTES // array.itemsize)


class VectorType(types.Type):
    def __init__(self, dtype: Any, count: int = 0, is_mask: bool = False) -> None:
        self.dtype, self.is_mask = dtype, is_mask
        self.count = count or 8 * VECTOR_BYTES // dtype.bitwidth
        super().__init__(f"gpuml.vector({dtype}, {self.count}, {is_mask})")

    def llvm(self) -> Any:
        bits = 1 if self.is_mask else self.dtype.bitwidth
        if self.is_mask or isinstance(self.dtype, types.Integer):
            return ir.VectorType(ir.IntType(bits), self.count)
        return ir.VectorType(ir.FloatType() if bits == 32 else ir.DoubleType(), self.count)


register_model(VectorType)(lambda owner, kind: models.PrimitiveModel(owner, kind, kind.llvm()))


def emit_broadcast(builder: Any, vector: Any, value: Any) -> Any:
    first = builder.insert_element(vector(ir.Undefined), value, _I32(0))
    return builder.shuffle_vector(first, first, ir.VectorType(_I32, vector.count)(None))


def emit_call(builder: Any, name: str, *values: Any, ending: str = "") -> Any:
    """One of LLVM's lane-by-lane functions."""
    vector = values[-1].type
    suffix = f"v{vector.count}f{32 if isinstance(vector.element, ir.FloatType) else 64}{ending}"
    kind = ir.FunctionType(vector, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}")
    return builder.call(function, values)


def emit_select(builder: Any, comparison: str, a: Any, b: Any) -> Any:
    return builder.select(builder.fcmp_ordered(comparison, a, b), a, b)


def emit_address(builder: Any, base: Any, index: Any, vector_type: VectorType) -> Any:
    return builder.bitcast(builder.gep(base, [index]), vector_type.llvm().as_pointer())


def emit_as(context: Any, builder: Any, value: Any, kind: Any, vector_type: VectorType) -> Any:
    """A number in every lane, or a vector in this type's precision. A mask stays as it is."""
    if not isinstance(kind, VectorType):
        return emit_broadcast(
            builder, vector_type.llvm(), context.cast(builder, value, kind, vector_type.dtype)
        )
    if kind.is_mask or kind.dtype == vector_type.dtype:
        return value
    convert = builder.fpext if kind.dtype.bitwidth < vector_type.dtype.bitwidth else builder.fptrunc
    return convert(value, vector_type.llvm())


def _operands(context: Any, builder: Any, signature: Any, values: Any) -> list[Any]:
    """The first vector among them sets the precision."""
    first = next(kind for kind in signature.args if isinstance(kind, VectorType))
    vector_type, pairs = (
        VectorType(first.dtype, first.count),
        zip(values, signature.args, strict=True),
    )
    return [emit_as(context, builder, *pair, vector_type) for pair in pairs]


def _lanewise(build: Callable[..., Any], *kinds: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *_operands(context, builder, signature, values))

    vector_type = next(kind for kind in kinds if isinstance(kind, VectorType))
    return VectorType(vector_type.dtype, vector_type.count)(*kinds), emit


def _add_operator(function: Any, build: Callable[..., Any], is_mask: bool = False) -> None:
    class Template(AbstractTemplate):
        def generic(self, kinds: Any, _: Any) -> Any:
            found = [kind for kind in kinds if isinstance(kind, VectorType)]
            return VectorType(found[0].dtype, found[0].count, is_mask)(*kinds) if found else None

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return build(builder, *_operands(context, builder, signature, values))

    infer_global(function)(Template)
    for pair in ((VectorType, VectorType), (VectorType, types.Number), (types.Number, VectorType)):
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
    """Of a vector, or how many of the elements that `base` points to make VECTOR_BYTES."""
    vector_type = base if isinstance(base, VectorType) else VectorType(base.dtype)
    return types.int64(base), lambda *_: _I64(vector_type.count)


def _zeros_of(n_bytes: int) -> Any:
    def typed(_: Any, base: Any) -> Any:
        vector_type = VectorType(base.dtype, 8 * n_bytes // base.dtype.bitwidth)
        return vector_type(base), lambda *_: vector_type.llvm()(None)

    return _intrinsic(typed)


wide_zeros, row_zeros = _zeros_of(WIDE_BYTES), _zeros_of(ROW_BYTES)
"""A vector of the type that a pointer or an array holds."""


@_intrinsic
def load(_: Any, base: Any, index: Any, like: Any = None) -> Any:
    """The values from `base[index]` on, in as many lanes as `like` has."""
    vector_type = VectorType(base.dtype, like.count if isinstance(like, VectorType) else 0)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(emit_address(builder, values[0], values[1], vector_type), align=1)

    return vector_type(base, types.int64, like or types.none), emit


@_intrinsic
def load_masked(_: Any, base: Any, index: Any, count: Any, like: Any) -> Any:
    """As `load`, but it reads at most `count` values and leaves zero in the other lanes."""
    vector_type = VectorType(base.dtype, like.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        numbers = ir.VectorType(_I32, vector_type.count)([*range(vector_type.count)])
        counts = emit_broadcast(builder, numbers.type, builder.trunc(values[2], _I32))
        mask, zeros = builder.icmp_signed("<", numbers, counts), vector_type.llvm()(None)
        address = emit_address(builder, values[0], values[1], vector_type)
        return emit_call(builder, "masked.load", address, _I32(1), mask, zeros, ending=".p0")

    return vector_type(base, types.int64, types.int64, like), emit


@_intrinsic
def store(_: Any, base: Any, index: Any, value: Any) -> Any:
    """Write a vector from `base[index]` on, converted to the pointer's type."""
    stored = VectorType(base.dtype, value.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        converted = emit_as(context, builder, values[2], value, stored)
        builder.store(converted, emit_address(builder, values[0], values[1], stored), align=1)

    return types.void(base, types.int64, value), emit


@inlined
def accumulate(base: Pointer, index: int, value: Vector) -> None:
    """Add a vector to the values from `base[index]` on, in their precision."""
    store(base, index, load(base, index, value) + value)


@_intrinsic
def transpose(_: Any, square: Any) -> Any:
    """In place, of as many aligned vectors as one has lanes."""
    vector_type = VectorType(square.dtype)
    side = vector_type.count

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        addresses = [
            emit_address(builder, values[0], _I32(i * side), vector_type) for i in range(side)
        ]
        rows = [builder.load(address) for address in addresses]
        interleavings = [
            ir.VectorType(_I32, side)([half + at // 2 + at % 2 * side for at in range(side)])
            for half in (0, side // 2)
        ]
        for _ in range(side.bit_length() - 1):
            pairs = zip(rows, rows[side // 2 :], strict=False)
            rows = [builder.shuffle_vector(*pair, mask) for pair in pairs for mask in interleavings]
        for address, row in zip(addresses, rows, strict=True):
            builder.store(row, address)

    return types.void(square), emit


@_intrinsic
def broadcast(_: Any, base: Any, value: Any) -> Any:
    """`value` in every lane of a vector of the elements that `base` points to."""
    vector_type = VectorType(base.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_broadcast(builder, vector_type.llvm(), values[1])

    return vector_type(base, base.dtype), emit


@_intrinsic
def lane_numbers(_: Any, base: Any) -> Any:
    vector_type = VectorType(base.dtype)
    return vector_type(base), lambda *_: vector_type.llvm()(
        [float(lane) for lane in range(vector_type.count)]
    )


@_intrinsic
def at_most(_: Any, x: Any, limit: Any) -> Any:
    """A bit for each lane that does not exceed the limit."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        flags = builder.fcmp_ordered("<=", *_operands(context, builder, signature, values))
        return builder.zext(builder.bitcast(flags, ir.IntType(x.count)), _I64)

    return types.int64(x, limit), emit


@_intrinsic
def where(_: Any, mask: Any, a: Any, b: Any) -> Any:
    return _lanewise(ir.IRBuilder.select, mask, a, b)


@_intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """`b` where either is NaN."""
    return _lanewise(lambda builder, *pair: emit_select(builder, ">", *pair), a, b)


@_intrinsic
def fma(_: Any, a: Any, b: Any, c: Any) -> Any:
    return _lanewise(lambda builder, *terms: emit_call(builder, "fmuladd", *terms), a, b, c)


@_intrinsic
def minimum(_: Any, a: Any, b: Any) -> Any:
    """`b` where either is NaN."""
    return _lanewise(lambda builder, *pair: emit_select(builder, "<", *pair), a, b)


@_intrinsic
def sqrt(_: Any, x: Any) -> Any:
    return _lanewise(lambda builder, value: emit_call(builder, "sqrt", value), x)


@_intrinsic
def absolute(_: Any, x: Any) -> Any:
    return _lanewise(lambda builder, value: emit_call(builder, "fabs", value), x)


def _reduction(x: Any, combine: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        value = values[0]
        for step in range(x.count.bit_length() - 1):
            partners = ir.VectorType(_I32, x.count)([lane ^ 1 << step for lane in range(x.count)])
            value = combine(builder, value, builder.shuffle_vector(value, value, partners))
        return builder.extract_element(value, _I32(0))

    return x.dtype(x), emit


@_intrinsic
def reduce_sum(_: Any, x: Any) -> Any:
    return _reduction(x, ir.IRBuilder.fadd)


@_intrinsic
def reduce_max(_: Any, x: Any) -> Any:
    return _reduction(x, lambda builder, *pair: emit_select(builder, ">", *pair))


@inlined
def whole_vectors(base: Any, count: int) -> Any:
    """As `padded`, inside a kernel."""
    return (count + lane_count(base) - 1) & -lane_count(base)
