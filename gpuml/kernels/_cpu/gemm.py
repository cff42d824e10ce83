"""Matrix products inside CPU kernels, on blocks that stay in the cache and with no threads.

Each element is summed in the order of the inner index, so it does not depend on how the
rows or the columns are shared out.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuml.kernels._cpu.intrinsics import Pointer, advance
from gpuml.kernels._cpu.jit import helper
from gpuml.kernels._cpu.simd import LanesType, emit_call, emit_pick, emit_spread, lane_count

_I64 = ir.IntType(64)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic
Term = Callable[[Any, Any, Any, Any], Any]


def _product(builder: Any, a: Any, b: Any, running: Any) -> Any:
    return emit_call(builder, "fmuladd", a, b, running)


def _squared_difference(builder: Any, a: Any, b: Any, running: Any) -> Any:
    difference = builder.fsub(b, a)
    return _product(builder, difference, difference, running)


def _chi_squared(builder: Any, a: Any, b: Any, running: Any) -> Any:
    difference, both = builder.fsub(b, a), builder.fadd(a, b)
    divisor = emit_pick(builder, ">", both, a.type([2.0**-126] * a.type.count))
    return _product(builder, difference, builder.fdiv(difference, divisor), running)


def _smaller(builder: Any, a: Any, b: Any, running: Any) -> Any:
    return builder.fadd(running, emit_pick(builder, "<", a, b))


@_intrinsic
def _has_wide_registers(_: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return ir.IntType(1)("+avx512f" in context.codegen().magic_tuple()[2])

    return types.boolean(), emit


def _tile(term: Term, n_rows: int, n_vectors: int) -> Any:
    """Code for one tile of sums in registers. Rows past the `m`-th repeat it."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        m, k, a, a_row, a_step, b, b_step, c, c_row, adds = values
        vector = LanesType(signature.args[2].dtype).llvm()

        def vectors_at(base: Any, offset: Any) -> list[Any]:
            first = builder.bitcast(builder.gep(base, [offset]), vector.as_pointer())
            return [builder.gep(first, [_I64(index)]) for index in range(n_vectors)]

        last = builder.sub(m, _I64(1))
        rows = [_I64(row) for row in range(n_rows)]
        rows = [builder.select(builder.icmp_signed("<", row, m), row, last) for row in rows]
        lefts = [builder.gep(a, [builder.mul(row, a_row)]) for row in rows]
        homes = [home for row in rows for home in vectors_at(c, builder.mul(row, c_row))]
        sums = [cgutils.alloca_once_value(builder, vector(None)) for _ in homes]
        with builder.if_then(adds):
            for home, running in zip(homes, sums, strict=True):
                builder.store(builder.load(home, align=1), running)
        with cgutils.for_range(builder, k) as loop:
            addresses = vectors_at(b, builder.mul(loop.index, b_step))
            rights = [builder.load(address, align=1) for address in addresses]
            for row, left in enumerate(lefts):
                address = builder.gep(left, [builder.mul(loop.index, a_step)])
                value = emit_spread(builder, vector, builder.load(address))
                for right, running in zip(rights, sums[row * n_vectors :], strict=False):
                    builder.store(term(builder, value, right, builder.load(running)), running)
        for home, running in zip(homes, sums, strict=True):
            builder.store(builder.load(running), home, align=1)

    def typed(_: Any, operands: Any) -> Any:
        def unpacked(context: Any, builder: Any, signature: Any, values: Any) -> None:
            members = cgutils.unpack_tuple(builder, values[0])
            emit(context, builder, types.void(*operands), members)

        return types.void(operands), unpacked

    return _intrinsic(typed)


def _sums_of(term: Term, name: str, wide_rows: int) -> Any:
    wide, triple = _tile(term, wide_rows, 4), _tile(term, wide_rows * 4 // 3, 3)
    double, narrow = _tile(term, 8, 2), _tile(term, 8, 1)
    compact, lone = _tile(term, 6, 1), _tile(term, 1, 4)

    def sums(
        m: int,
        n: int,
        k: int,
        a: Pointer,
        a_row: int,
        a_step: int,
        b: Pointer,
        b_step: int,
        c: Pointer,
        c_row: int,
        adds: bool,
    ) -> None:
        column = 0
        while column < n:
            n_vectors = (n - column + lane_count(a) - 1) // lane_count(a)
            if n_vectors >= 4 and m == 1:
                n_vectors, height = 4, 1
            elif not _has_wide_registers():
                n_vectors, height = 1, 6
            elif n_vectors in (3, 5, 6):  # so that no lone vector is left, which loads would slow
                n_vectors, height = 3, wide_rows * 4 // 3
            elif n_vectors >= 4:
                n_vectors, height = 4, wide_rows
            else:
                height = 8
            right = advance(b, column)
            for row in range(0, m, height):
                left, out = advance(a, row * a_row), advance(c, row * c_row + column)
                operands = (m - row, k, left, a_row, a_step, right, b_step, out, c_row, adds)
                if height == 1:
                    lone(operands)
                elif not _has_wide_registers():
                    compact(operands)
                elif n_vectors == 4:
                    wide(operands)
                elif n_vectors == 3:
                    triple(operands)
                elif n_vectors == 2:
                    double(operands)
                else:
                    narrow(operands)
            column += n_vectors * lane_count(a)

    sums.__name__ = sums.__qualname__ = name  # Numba names the machine code after these.
    return helper(sums)


multiply = _sums_of(_product, "multiply", 6)
"""c[i * c_row + j] is set to, or if `adds` raised by, the sum over t < k of
a[i * a_row + t * a_step] * b[t * b_step + j], for i < m and j < n rounded up to whole vectors."""
sum_squared_differences = _sums_of(_squared_difference, "sum_squared_differences", 6)
sum_chi_squared = _sums_of(_chi_squared, "sum_chi_squared", 4)
sum_smaller = _sums_of(_smaller, "sum_smaller", 6)
