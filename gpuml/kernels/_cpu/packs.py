"""Packs: vectors of several registers, whose width follows the machine.

They take the operators and functions of `lanes`.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numba import config, types
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from gpuml.kernels._cpu.simd import (
    VECTOR_BYTES,
    LanesType,
    emit_address,
    emit_as,
    emit_call,
    emit_spread,
)
from gpuml.runtime.backend import HostArray

Pack: TypeAlias = Any

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
PACK_BYTES = 256 if "+avx512f" in _FEATURES else 64
"""Six packs fill three quarters of the registers, with AVX-512, AVX2 and NEON alike."""
NARROW_BYTES = min(PACK_BYTES, 128)
"""For packs that run along a row, which may be short."""

_I32, _I64 = ir.IntType(32), ir.IntType(64)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def zeros_of(n_bytes: int) -> Any:
    def typed(_: Any, base: Any) -> Any:
        pack = LanesType(base.dtype, 8 * n_bytes // base.dtype.bitwidth)
        return pack(base), lambda context, *_: context.get_value_type(pack)(None)

    return _intrinsic(typed)


zeros, narrow_zeros = zeros_of(PACK_BYTES), zeros_of(NARROW_BYTES)
"""A pack of the type that a pointer or an array holds. It gives its shape to `load`."""


@_intrinsic
def line_length(_: Any, pack: Any) -> Any:
    """How many of the pack's values fill a cache line."""
    return types.int64(pack), lambda *_: _I64(8 * VECTOR_BYTES // pack.dtype.bitwidth)


@_intrinsic
def at_most(_: Any, pack: Any, limit: Any) -> Any:
    """A bit for each lane that does not exceed the limit."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        limits = emit_as(context, builder, values[1], limit, pack)
        flags = builder.fcmp_ordered("<=", values[0], limits)
        return builder.zext(builder.bitcast(flags, ir.IntType(pack.count)), _I64)

    return types.int64(pack, limit), emit


@_intrinsic
def load(_: Any, base: Any, offset: Any, like: Any) -> Any:
    """As many values from `base[offset]` on as the pack `like` has lanes."""
    pack = LanesType(base.dtype, like.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(emit_address(builder, values[0], values[1], pack), align=1)

    return pack(base, types.int64, like), emit


@_intrinsic
def load_first(_: Any, base: Any, offset: Any, count: Any, like: Any) -> Any:
    """As `load`, but it reads at most `count` values and leaves zero in the other lanes."""
    pack = LanesType(base.dtype, like.count)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        lanes = ir.VectorType(_I32, pack.count)([*range(pack.count)])
        counts = emit_spread(builder, lanes.type, builder.trunc(values[2], _I32))
        mask = builder.icmp_signed("<", lanes, counts)
        address = emit_address(builder, values[0], values[1], pack)
        nothing = context.get_value_type(pack)(None)
        return emit_call(builder, "masked.load", address, _I32(1), mask, nothing, ending=".p0")

    return pack(base, types.int64, types.int64, like), emit


def padded(array: HostArray, multiple: int) -> HostArray:
    """A copy whose last axis is filled up with zeros to a multiple."""
    length = array.shape[-1]
    result = np.zeros((*array.shape[:-1], length + -length % multiple), array.dtype)
    result[..., :length] = array
    return result
