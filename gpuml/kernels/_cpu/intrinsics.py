"""Machine-level operations for CPU kernels, written as portable LLVM.

Kernels index raw pointers, not arrays: a pointer is one register, and its indices need no
test for being negative. Nothing checks their bounds.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

Pointer: TypeAlias = Any

wide: Any = np.int64
"""Widens a loaded integer. `int` would keep its type, and unsigned mixes with signed as float."""

_I8, _I32, _I64, _I128 = (ir.IntType(bits) for bits in (8, 32, 64, 128))
_LINE = ir.VectorType(_I8, 64)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def emit_pointer(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    is_array = isinstance(kind, types.Array)
    return context.make_array(kind)(context, builder, value).data if is_array else value


def pointer_type(kind: Any) -> Any:
    return types.CPointer(kind.dtype) if isinstance(kind, types.Array) else kind


@_intrinsic
def pointer(_: Any, array: Any) -> Any:
    """A pointer to a contiguous array's first element."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return emit_pointer(context, builder, array, values[0])

    return pointer_type(array)(array), emit


@_intrinsic
def pointers(_: Any, fields: Any) -> Any:
    """The same named tuple, with a pointer in place of each array."""
    result = types.BaseTuple.from_types([*map(pointer_type, fields)], fields.instance_class)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        members = cgutils.unpack_tuple(builder, values[0])
        items = [
            emit_pointer(context, builder, *pair) for pair in zip(fields, members, strict=True)
        ]
        return context.make_tuple(builder, result, items)

    return result(fields), emit


@_intrinsic
def advance(_: Any, base: Any, count: Any) -> Any:
    """The pointer `count` elements further on."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.gep(values[0], [values[1]])

    return base(base, types.int64), emit


@_intrinsic
def pointer_at(_: Any, address: Any, scalar_type: Any) -> Any:
    result = types.CPointer(scalar_type.instance_type)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.inttoptr(values[0], context.get_value_type(result))

    return result(types.int64, scalar_type), emit


@_intrinsic
def recast(_: Any, base: Any, like: Any) -> Any:
    """The same address, as a pointer of the type of `like`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(like))

    return like(base, like), emit


@_intrinsic
def sign_and_magnitude(_: Any, value: Any) -> Any:
    """A float's sign as 0 or -1, and its other bits, as integers of the float's width."""
    integer = types.Integer.from_bitwidth(value.bitwidth)
    result = types.UniTuple(integer, 2)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        kind = ir.IntType(value.bitwidth)
        bits = builder.bitcast(values[0], kind)
        parts = builder.ashr(bits, kind(kind.width - 1)), builder.and_(bits, kind(integer.maxval))
        return context.make_tuple(builder, result, parts)

    return result(value), emit


@_intrinsic
def flip_top_bit(_: Any, value: Any, like: Any) -> Any:
    """A signed integer as an unsigned one in the same order, of the type that `like` points to."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        word = context.cast(builder, values[0], value, like.dtype)
        return builder.xor(word, word.type(1 << like.dtype.bitwidth - 1))

    return like.dtype(value, like), emit


@_intrinsic
def on_stack(_: Any, like: Any) -> Any:
    """Space for 256 numbers of a scalar type, or of the type that `like` points to. It starts on a
    cache line, and lasts as long as the calling function."""
    dtype = getattr(like, "dtype", None) or like.instance_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        space = cgutils.alloca_once(builder, ir.ArrayType(context.get_data_type(dtype), 256))
        space.align = _LINE.count
        return builder.gep(space, [_I32(0), _I32(0)])

    return types.CPointer(dtype)(like), emit


def emit_prefetch(builder: Any, address: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [_I8.as_pointer(), _I32, _I32, _I32])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(function, [builder.bitcast(address, _I8.as_pointer()), _I32(0), _I32(3), _I32(1)])


@_intrinsic
def prefetch(_: Any, base: Any) -> Any:
    """Start to load a cache line. Any address is allowed."""
    return types.void(base), lambda _, builder, __, values: emit_prefetch(builder, values[0])


@_intrinsic
def take_flags(_: Any, flags: Any) -> Any:
    """A bit for each of the 64 bytes at `flags` that is not zero. The bytes are cleared."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        address = builder.bitcast(values[0], _LINE.as_pointer())
        is_set = builder.icmp_unsigned("!=", builder.load(address, align=1), _LINE(None))
        builder.store(_LINE(None), address, align=1)
        return builder.bitcast(is_set, _I64)

    return types.int64(flags), emit


@_intrinsic
def clear_line(_: Any, base: Any) -> Any:
    """Set 64 bytes to zero."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.store(_LINE(None), builder.bitcast(values[0], _LINE.as_pointer()), align=1)

    return types.void(base), emit


@_intrinsic
def add_pair(_: Any, base: Any, first: Any, second: Any) -> Any:
    """Add to two neighbouring int64 with one load and one store."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pair = ir.VectorType(_I64, 2)
        amounts = pair(None)
        for lane in range(2):
            amounts = builder.insert_element(amounts, values[1 + lane], _I32(lane))
        address = builder.bitcast(values[0], pair.as_pointer())
        builder.store(builder.add(builder.load(address, align=8), amounts), address, align=8)

    return types.void(base, types.int64, types.int64), emit


@_intrinsic
def choose(_: Any, condition: Any, if_true: Any, if_false: Any) -> Any:
    """A conditional that stays free of branches, for conditions that follow no pattern."""
    result = types.unliteral(if_true)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        selected = builder.select(*values)
        selected.set_metadata("unpredictable", builder.module.add_metadata([]))
        return selected

    return result(types.boolean, result, result), emit


@_intrinsic
def trailing_zeros(_: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.cttz(values[0], cgutils.false_bit)

    return types.int64(types.int64), emit


@_intrinsic
def bit_length(_: Any, bits: Any) -> Any:
    """Of the 64 bits read as an unsigned number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.sub(_I64(64), builder.ctlz(values[0], cgutils.false_bit))

    return types.int64(types.int64), emit


@_intrinsic
def scale_down(_: Any, bits: Any, limit: Any) -> Any:
    """64 random bits as a number below `limit`: the high half of their product."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        product = builder.mul(*(builder.zext(value, _I128) for value in values))
        return builder.trunc(builder.lshr(product, _I128(64)), _I64)

    return types.int64(types.uint64, types.int64), emit


@_intrinsic
def reinterpret(_: Any, value: Any, scalar_type: Any) -> Any:
    """The same bits as another scalar type of the same width."""
    result = scalar_type.instance_type

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(values[0], context.get_value_type(result))

    return result(value, scalar_type), emit
