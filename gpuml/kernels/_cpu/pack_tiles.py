"""The innermost loop of the CPU's matrix products: six packs of sums, kept in registers."""

from collections.abc import Callable
from typing import Any, TypeAlias

from gpuml.kernels._cpu import simd
from gpuml.kernels._cpu.intrinsics import Pointer, advance, prefetch
from gpuml.kernels._cpu.jit import inlined
from gpuml.kernels._cpu.packs import Pack, line_length, load

Tile: TypeAlias = Any
TILE = 6


def _sweep(step: Callable[[Pack, Any, Pack], Pack]) -> Callable[..., Tile]:
    @inlined
    def sweep(
        start: Pack,
        numbers: Pointer,
        number_step: int,
        packs: Pointer,
        pack_step: int,
        depth: int,
        upcoming: Pointer = None,
    ) -> Tile:
        """Six sums from `start`. Term d of sum i joins `numbers[d * number_step + i]` with the
        pack at `packs[d * pack_step]`. It also prefetches `depth` cache lines of `upcoming`."""
        a = b = c = d = e = f = start
        for level in range(depth):
            if upcoming is not None:
                prefetch(advance(upcoming, level * line_length(start)))
            pack, at = load(packs, level * pack_step, start), level * number_step
            a = step(pack, numbers[at], a)
            b = step(pack, numbers[at + 1], b)
            c = step(pack, numbers[at + 2], c)
            d = step(pack, numbers[at + 3], d)
            e = step(pack, numbers[at + 4], e)
            f = step(pack, numbers[at + 5], f)
        return a, b, c, d, e, f

    return sweep


@inlined
def add_to(totals: Pointer, at: int, pack: Pack) -> None:
    simd.store(totals, at, load(totals, at, pack) + pack)


@inlined
def add_gap(pack: Pack, number: Any, sums: Pack) -> Pack:
    return sums + simd.magnitude(pack - number)


@inlined
def _add_squared_gap(pack: Pack, number: Any, sums: Pack) -> Pack:
    gap = pack - number
    return simd.fma(gap, gap, sums)


sum_products = _sweep(simd.fma)
sum_gaps = _sweep(add_gap)
sum_squared_gaps = _sweep(_add_squared_gap)
