"""The exponential and its relatives on vectors, to within a few roundings."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba.extending import intrinsic

from gpuml.kernels._cpu.jit import inlined
from gpuml.kernels._cpu.simd import Vector, emit_call, emit_select

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic
_LN2_HEAD = 0.693359375  # Its product with any exponent is exact.
_LN2_TAIL = -2.1219444005469058e-4


class _Format:
    """Constants for vectors of one float type, and of the integers of its width."""

    def __init__(self, vector_type: Any) -> None:
        info = np.finfo(vector_type.dtype.name)
        self.is_single, self.mantissa_bits, self.bias = info.bits == 32, info.nmant, info.maxexp - 1
        self.reals = vector_type.llvm()
        self.integers = ir.VectorType(ir.IntType(info.bits), vector_type.count)

    def real(self, value: float) -> Any:
        return self.reals([float(value)] * self.reals.count)

    def integer(self, value: int) -> Any:
        return self.integers([int(value)] * self.integers.count)

    def polynomial(self, builder: Any, x: Any, coefficients: list[float]) -> Any:
        value = self.real(coefficients[-1])
        for coefficient in coefficients[-2::-1]:
            value = emit_call(builder, "fmuladd", value, x, self.real(coefficient))
        return value


@_intrinsic
def exp(_: Any, x: Any) -> Any:
    """Stays finite, and is zero well before products with it would be subnormal and slow."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        form = _Format(x)
        least, most, n_terms = (-60, 87, 8) if form.is_single else (-600, 708, 14)
        value = emit_select(builder, "<", form.real(most), values[0])
        # Adding this rounds to a whole number, and leaves the biased exponent in the low bits.
        rounder = form.real(1.5 * 2.0**form.mantissa_bits + form.bias)
        shifted = emit_call(builder, "fmuladd", value, form.real(1 / math.log(2)), rounder)
        exponent = builder.fsub(shifted, rounder)
        for part in (_LN2_HEAD, _LN2_TAIL):
            value = emit_call(builder, "fmuladd", exponent, form.real(-part), value)
        series = form.polynomial(builder, value, [1 / math.factorial(n) for n in range(n_terms)])
        bits = builder.bitcast(shifted, form.integers)
        power = builder.bitcast(builder.shl(bits, form.integer(form.mantissa_bits)), form.reals)
        vanishes = builder.fcmp_ordered("<", values[0], form.real(least))
        return builder.select(vanishes, form.real(0), builder.fmul(series, power))

    return x(x), emit


@_intrinsic
def log1p(_: Any, x: Any) -> Any:
    """log(1 + x), for finite x >= 0."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        form = _Format(x)
        shift = form.integer(form.mantissa_bits)
        bits = builder.bitcast(builder.fadd(values[0], form.real(1)), form.integers)
        root_half = builder.bitcast(form.real(math.sqrt(0.5)), form.integers)
        exponent = builder.ashr(builder.sub(bits, root_half), shift)
        mantissa = builder.bitcast(builder.sub(bits, builder.shl(exponent, shift)), form.reals)
        is_small = builder.icmp_signed("==", exponent, form.integer(0))
        excess = builder.select(is_small, values[0], builder.fsub(mantissa, form.real(1)))
        ratio = builder.fdiv(excess, builder.fadd(excess, form.real(2)))
        terms = [2 / (2 * n + 1) for n in range(5 if form.is_single else 11)]
        series = builder.fmul(ratio, form.polynomial(builder, builder.fmul(ratio, ratio), terms))
        doublings = builder.sitofp(exponent, form.reals)
        return emit_call(builder, "fmuladd", doublings, form.real(math.log(2)), series)

    return x(x), emit


@inlined
def tanh(x: Vector) -> Vector:
    """Its error is absolute: one rounding of 1."""
    return 1 - 2 / (exp(x + x) + 1)
