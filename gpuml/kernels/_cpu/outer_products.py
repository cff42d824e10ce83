"""The register tile at the heart of fused matrix products on the CPU, as portable LLVM."""

from collections.abc import Callable
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils, config
from numba.extending import intrinsic

_FEATURES = config.CPU_FEATURES
if _FEATURES is None:
    _FEATURES = binding.get_host_cpu_features().flatten()
_IS_WIDE = "+avx512bw" in _FEATURES
HAS_FAST_PAIRS = "+avx2" in _FEATURES
"""Whether one instruction multiplies two pairs of 16-bit integers and adds the products."""
# The sums fill 24 of AVX-512's 32 registers, 12 of AVX2's 16, and 24 of NEON's 32.
TILE_ROWS, _VECTOR_BYTES = (8, 64) if _IS_WIDE else (4, 32)
_VECTORS = 3
TILE_BYTES = _VECTORS * _VECTOR_BYTES
"""Of one row of a tile. Its number of columns is a multiple of TILE_ROWS."""

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic


def _add_product(builder: Any, first: Any, second: Any, total: Any) -> Any:
    vector = total.type
    name = f"llvm.fmuladd.v{vector.count}{vector.element.intrinsic_name}"
    kind = ir.FunctionType(vector, [vector] * 3)
    function = cgutils.get_or_insert_function(builder.module, kind, name)
    return builder.call(function, [first, second, total])


def _add_pair_products(builder: Any, first: Any, second: Any, total: Any) -> Any:
    lanes, word = total.type.count, total.type.element
    halves, wide = (ir.VectorType(kind, 2 * lanes) for kind in (ir.IntType(16), word))
    products = builder.mul(
        *(builder.sext(builder.bitcast(v, halves), wide) for v in (first, second))
    )
    even, odd = (
        builder.shuffle_vector(products, products, total.type(list(range(start, 2 * lanes, 2))))
        for start in (0, 1)
    )
    return builder.add(total, builder.add(even, odd))


def _tile_product(*, adds: bool) -> Any:
    def typer(
        _: Any, left: Any, left_step: Any, right: Any, depth: Any, out: Any, out_step: Any
    ) -> Any:
        lanes = 8 * _VECTOR_BYTES // left.dtype.bitwidth

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            left_at, left_step, right_at, depth, out_at, out_step = values
            number = depth.type
            vector = ir.VectorType(context.get_value_type(left.dtype), lanes)
            result = ir.VectorType(context.get_value_type(out.dtype), lanes)
            has_pairs = isinstance(left.dtype, types.Integer)
            multiply_add = _add_pair_products if has_pairs else _add_product

            def place(base: Any, row: Any, step: Any, column: int) -> Any:
                return builder.gep(base, [builder.add(builder.mul(row, step), number(column))])

            def load(address: Any, kind: Any) -> Any:
                return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)

            def spread(scalar: Any) -> Any:
                first = builder.insert_element(vector(None), scalar, number(0))
                zeros = ir.VectorType(ir.IntType(32), lanes)(None)
                return builder.shuffle_vector(first, first, zeros)

            sums = [
                [cgutils.alloca_once_value(builder, vector(None)) for _ in range(_VECTORS)]
                for _ in range(TILE_ROWS)
            ]
            with cgutils.for_range(builder, depth) as loop:
                parts = [
                    load(place(right_at, loop.index, number(_VECTORS * lanes), j * lanes), vector)
                    for j in range(_VECTORS)
                ]
                for i, row in enumerate(sums):
                    factor = spread(builder.load(place(left_at, loop.index, left_step, i)))
                    for part, total in zip(parts, row, strict=True):
                        builder.store(
                            multiply_add(builder, factor, part, builder.load(total)), total
                        )
            for i, row in enumerate(sums):
                for j, total in enumerate(row):
                    address = place(out_at, number(i), out_step, j * lanes)
                    widen = builder.sitofp if has_pairs else builder.fpext
                    value = widen(builder.load(total), result)
                    if adds:
                        value = builder.fadd(value, load(address, result))
                    builder.store(value, builder.bitcast(address, result.as_pointer()), align=1)

        return types.void(left, types.int64, right, types.int64, out, types.int64), emit

    return _intrinsic(typer)


store_tile = _tile_product(adds=False)
"""(left, left_step, right, depth, out, out_step): for each row i and column j of a tile, set
out[i * out_step + j] to the sum over k < depth of left[k * left_step + i] * right[k, j].
The rows of `right` are TILE_BYTES apart. `out` may be of a wider type. An int32 holds two
int16, whose two products are added."""
add_tile = _tile_product(adds=True)
"""As `store_tile`, adding to what `out` holds."""
