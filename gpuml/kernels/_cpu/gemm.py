"""Matrix products inside CPU kernels, on operands that stay in the cache and with no threads.

One micro-kernel, as in an optimised BLAS, keeps a block of sums in registers and adds an outer
product at each step. Its term may also be a distance. `multiply` and its relatives cover a matrix
with such register blocks; `block_products` and its relatives hand one block to the caller, to fuse
with what follows. Each element is summed in the order of the inner index, so it does not depend on
the block's shape, or on how rows and columns are shared out.
"""

from collections.abc import Callable
from contextlib import nullcontext
from itertools import chain
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from gpuml.kernels._cpu.intrinsics import Pointer, advance, emit_prefetch
from gpuml.kernels._cpu.jit import helper
from gpuml.kernels._cpu.simd import (
    HAS_AVX512,
    VECTOR_BYTES,
    VectorType,
    emit_address,
    emit_broadcast,
    emit_call,
    emit_select,
    lane_count,
)

BLOCK_ROWS = 6
"""Of the register block that `block_products` returns."""
STRIP_ROWS, STRIP_BYTES = 8 if HAS_AVX512 else 6, 3 * VECTOR_BYTES
"""A shape that `multiply` covers with whole blocks. Its width is a multiple of its height."""

_I64 = ir.IntType(64)
_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic
Term = Callable[[Any, Any, Any, Any], Any]
"""Emits the next value of a running sum: (builder, a, b, running)."""


def _product(builder: Any, a: Any, b: Any, running: Any) -> Any:
    if not isinstance(running.type.element, ir.IntType):
        return emit_call(builder, "fmuladd", a, b, running)
    # Each int32 holds two int16, whose two products are added: x86's `pmaddwd`.
    count, word = 2 * running.type.count, running.type.element
    halves, words = ir.VectorType(ir.IntType(16), count), ir.VectorType(word, count)
    products = builder.mul(*(builder.sext(builder.bitcast(v, halves), words) for v in (a, b)))
    masks = (running.type([*range(first, count, 2)]) for first in (0, 1))
    even, odd = (builder.shuffle_vector(products, products, mask) for mask in masks)
    return builder.add(running, builder.add(even, odd))


def _squared_difference(builder: Any, a: Any, b: Any, running: Any) -> Any:
    difference = builder.fsub(b, a)
    return _product(builder, difference, difference, running)


def _absolute_difference(builder: Any, a: Any, b: Any, running: Any) -> Any:
    return builder.fadd(running, emit_call(builder, "fabs", builder.fsub(b, a)))


def _chi_squared(builder: Any, a: Any, b: Any, running: Any) -> Any:
    difference, both = builder.fsub(b, a), builder.fadd(a, b)
    divisor = emit_select(builder, ">", both, a.type([2.0**-126] * a.type.count))
    return _product(builder, difference, builder.fdiv(difference, divisor), running)


def _minimum(builder: Any, a: Any, b: Any, running: Any) -> Any:
    return builder.fadd(running, emit_select(builder, "<", a, b))


def _emit_micro_kernel(
    builder: Any, term: Term, sums: list[list[Any]], k: Any, a: Any, b: Any, upcoming: Any = None
) -> None:
    """Add `k` terms to `sums`, which has variables for each row's vectors. `a` is (a pointer for
    each row, step) and `b` is (pointer, step). It prefetches `k` cache lines of `upcoming`."""
    (a_rows, a_step), (b_start, b_step), vector = a, b, sums[0][0].allocated_type
    with cgutils.for_range(builder, k) as loop:
        if upcoming is not None:
            lines = builder.bitcast(
                upcoming, ir.ArrayType(ir.IntType(8), VECTOR_BYTES).as_pointer()
            )
            emit_prefetch(builder, builder.gep(lines, [loop.index]))
        first = builder.gep(b_start, [builder.mul(loop.index, b_step)])
        first = builder.bitcast(first, vector.as_pointer())
        rights = [builder.load(builder.gep(first, [_I64(j)]), align=1) for j in range(len(sums[0]))]
        for a_row, row_sums in zip(a_rows, sums, strict=True):
            left = builder.load(builder.gep(a_row, [builder.mul(loop.index, a_step)]))
            left = emit_broadcast(builder, vector, left)
            for right, running in zip(rights, row_sums, strict=True):
                builder.store(term(builder, left, right, builder.load(running)), running)


def _block_in_registers(term: Term) -> Any:
    def typed(
        _: Any, start: Any, k: Any, a: Any, b: Any, m: Any = None, upcoming: Any = None
    ) -> Any:
        m, upcoming = m or types.none, upcoming or types.none

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            sums = [[cgutils.alloca_once_value(builder, values[0])] for _ in range(BLOCK_ROWS)]
            rows = [builder.gep(values[2], [_I64(row)]) for row in range(BLOCK_ROWS)]
            ahead = None if upcoming == types.none else values[5]
            # Two or four rows get loops of their own, which saves much with few centres.
            n_pairs = (
                _I64(3)
                if m == types.none
                else builder.lshr(builder.add(values[4], _I64(1)), _I64(1))
            )
            for height in (BLOCK_ROWS,) if m == types.none else (2, 4, BLOCK_ROWS):
                test = ">=" if height == BLOCK_ROWS else "=="
                with builder.if_then(builder.icmp_signed(test, n_pairs, _I64(height // 2))):
                    operands = (rows[:height], _I64(BLOCK_ROWS)), (values[3], _I64(start.count))
                    _emit_micro_kernel(builder, term, sums[:height], values[1], *operands, ahead)
            block = [builder.load(running) for (running,) in sums]
            return context.make_tuple(builder, signature.return_type, block)

        return types.UniTuple(start, BLOCK_ROWS)(start, types.int64, a, b, m, upcoming), emit

    return _intrinsic(typed)


block_products = _block_in_registers(_product)
"""(start, k, a, b, m=None, upcoming=None): BLOCK_ROWS vectors like `start`, from packed operands.
The i-th is `start` plus the sum over t < k of a[t * BLOCK_ROWS + i] times the t-th vector of `b`.
If the int64 `m` is given, only that many need be right. `k` lines of `upcoming` are prefetched."""
block_squared_differences = _block_in_registers(_squared_difference)
block_absolute_differences = _block_in_registers(_absolute_difference)


def _block_in_memory(term: Term, n_rows: int, n_vectors: int, widens: bool) -> Any:
    def typed(_: Any, operands: Any) -> Any:
        vector_type = VectorType(operands[2].dtype)
        stored = VectorType(operands[7].dtype, vector_type.count)
        is_integer = isinstance(vector_type.dtype, types.Integer)

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            m, k, a, a_row, a_step, b, b_step, c, c_row, adds, ahead = cgutils.unpack_tuple(
                builder, values[0]
            )
            ahead = None if operands[-1] == types.none else ahead
            last, zeros = builder.sub(m, _I64(1)), vector_type.llvm()(None)
            is_there = [builder.icmp_signed("<", _I64(row), m) for row in range(n_rows)]
            # Rows past the last repeat it.
            rows = [builder.select(flag, _I64(row), last) for row, flag in enumerate(is_there)]
            sums, cells = [], []
            for row in rows:
                start, columns = builder.gep(c, [builder.mul(row, c_row)]), range(n_vectors)
                sums.append([cgutils.alloca_once_value(builder, zeros) for _ in columns])
                at = [emit_address(builder, start, _I64(j * stored.count), stored) for j in columns]
                cells.append([*zip(at, sums[-1], strict=True)])
            if not widens:
                with builder.if_then(adds):
                    for address, running in chain(*cells):
                        builder.store(builder.load(address, align=1), running)
            a_rows = [builder.gep(a, [builder.mul(row, a_row)]) for row in rows]
            _emit_micro_kernel(builder, term, sums, k, (a_rows, a_step), (b, b_step), ahead)
            for flag, row_cells in zip(is_there, cells, strict=True):
                with builder.if_then(flag) if widens else nullcontext():
                    for address, running in row_cells:
                        value = builder.load(running)
                        if widens:
                            value = (builder.sitofp if is_integer else builder.fpext)(
                                value, stored.llvm()
                            )
                            value = builder.fadd(value, builder.load(address, align=1))
                        builder.store(value, address, align=1)

        return types.void(operands), emit

    return _intrinsic(typed)


def _matrix_of(term: Term, name: str, wide_rows: int = 6, widens: bool = False) -> Any:
    # The sums fill up to 24 of AVX-512's 32 registers, 12 of AVX2's 16, and 24 of NEON's 32.
    shapes = (1, 4), (wide_rows, 4), (wide_rows * 4 // 3, 3), (8, 2), (STRIP_ROWS, 1)
    one_row, four, three, two, one = (_block_in_memory(term, *shape, widens) for shape in shapes)
    if not HAS_AVX512:
        four = three = two = one

    def matrix(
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
        ahead: Pointer = None,
    ) -> None:
        column = 0
        while column < n:
            n_vectors, height = (n - column + lane_count(a) - 1) // lane_count(a), STRIP_ROWS
            if n_vectors >= 4 and m == 1:
                n_vectors, height = 4, 1
            elif not HAS_AVX512:
                n_vectors = 1
            elif n_vectors in (3, 5, 6):  # so that no lone vector is left, which loads would slow
                n_vectors, height = 3, wide_rows * 4 // 3
            elif n_vectors >= 4:
                n_vectors, height = 4, wide_rows
            right = advance(b, column)
            for row in range(0, m, height):
                left, out = advance(a, row * a_row), advance(c, row * c_row + column)
                operands = (m - row, k, left, a_row, a_step, right, b_step, out, c_row, adds, ahead)
                if height == 1:
                    one_row(operands)
                elif n_vectors == 4:
                    four(operands)
                elif n_vectors == 3:
                    three(operands)
                elif n_vectors == 2:
                    two(operands)
                else:
                    one(operands)
            column += n_vectors * lane_count(a)

    matrix.__name__ = matrix.__qualname__ = name  # Numba names the machine code after these.
    return helper(matrix)


multiply = _matrix_of(_product, "multiply")
"""c[i * c_row + j] is set to, or if `adds` raised by, the sum over t < k of
a[i * a_row + t * a_step] * b[t * b_step + j], for i < m and j < n rounded up to whole vectors.
Each register block prefetches the `k` cache lines from `ahead` on, if that is given."""
add_products = _matrix_of(_product, "add_products", widens=True)
"""As `multiply`, but it always adds the finished sums, to a `c` of float64. The operands may be
int32 that each hold two int16."""
sum_squared_differences = _matrix_of(_squared_difference, "sum_squared_differences")
sum_chi_squared = _matrix_of(_chi_squared, "sum_chi_squared", wide_rows=4)
sum_minima = _matrix_of(_minimum, "sum_minima")
