"""The E-step for one panel, with a row in each lane."""

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import Pointer, advance
from gpuml.kernels._cpu.jit import helper, inlined
from gpuml.kernels._cpu.pack_tiles import TILE, sum_products
from gpuml.kernels._cpu.packs import Pack
from gpuml.kernels._cpu.simd_math import exp
from gpuml.kernels.gaussian.em import Components

_LEAST_EXPONENT = -60.0  # Its exponential is negligible, and far from subnormal.


@helper
def log_joints(
    panel: Pointer,
    components: Components,
    shape: tuple[int, int, bool],
    farthest: float,
    gaps: Pointer,
    out: Pointer,
    stride: int,
) -> None:
    """Component c's log joint densities go to `out[c * stride]`. `gaps` is room for a panel."""
    n_components, n_columns, is_full = shape
    zero = packs.zeros(panel)
    width = simd.lane_count(zero)
    for component in range(n_components):
        mean, squares = advance(components.means, component * n_columns), zero
        if is_full:
            for column in range(n_columns):
                gap = packs.load(panel, column * width, zero) - mean[column]
                simd.store(gaps, column * width, gap)
            n_outputs = n_columns + -n_columns % TILE
            for first in range(0, n_columns, TILE):
                whitener = advance(
                    components.whiteners, (component * n_outputs + first) * n_columns
                )
                depth = min(first + TILE, n_columns)  # The rest of the triangle is zero.
                whitened = sum_products(zero, whitener, TILE, gaps, width, depth)
                for at in range(TILE):
                    squares = simd.fma(whitened[at], whitened[at], squares)
        else:
            whitener = advance(components.whiteners, component * n_columns)
            for column in range(n_columns):
                gap = packs.load(panel, column * width, zero) - mean[column]
                gap = gap * whitener[column]
                squares = simd.fma(gap, gap, squares)
        joint = simd.fma(simd.smaller(squares, farthest), -0.5, components.offsets[component])
        simd.store(out, component * stride, joint)


@helper
def lone_log_joints(
    panel: Pointer,
    components: Components,
    shape: tuple[int, int, bool],
    farthest: float,
    gaps: Pointer,
    out: Pointer,
    stride: int,
) -> None:
    """As `log_joints` for full covariances and the panel's first row alone. The lanes run along
    a tile of a whitener, whose levels each meet TILE copies of a gap."""
    n_components, n_columns, _ = shape
    zero, size = packs.zeros(panel), simd.lane_count(panel)
    width, n_outputs = simd.lane_count(zero), n_columns + -n_columns % TILE
    spilled = advance(gaps, TILE * n_columns)
    for component in range(n_components):
        for column in range(n_columns):
            gap = panel[column * width] - components.means[component * n_columns + column]
            for at in range(TILE):
                gaps[column * TILE + at] = gap
        squares = 0.0
        for first in range(0, n_columns, TILE):
            whitener = advance(components.whiteners, (component * n_outputs + first) * n_columns)
            count = TILE * min(first + TILE, n_columns)
            whole = count - count % (3 * size)  # Three vectors hold whole levels.
            a = b = c = simd.spread(gaps, 0)
            for at in range(0, whole, 3 * size):
                middle, last = at + size, at + 2 * size
                a = simd.fma(simd.load(whitener, at), simd.load(gaps, at), a)
                b = simd.fma(simd.load(whitener, middle), simd.load(gaps, middle), b)
                c = simd.fma(simd.load(whitener, last), simd.load(gaps, last), c)
            simd.store(spilled, 0, a)
            simd.store(spilled, size, b)
            simd.store(spilled, 2 * size, c)
            for at in range(whole, count):
                spilled[at - whole] += whitener[at] * gaps[at]
            for output in range(TILE):
                whitened = 0.0
                for at in range(output, 3 * size, TILE):
                    whitened += spilled[at]
                squares += whitened * whitened
        squares = squares if squares < farthest else farthest
        simd.store(out, component * stride, zero + (components.offsets[component] - squares / 2))


@inlined
def exponential(pack: Pack) -> Pack:
    """For values up to zero."""
    return exp(simd.larger(pack, _LEAST_EXPONENT))


@inlined
def peak_of(joints: Pointer, stride: int, n_components: int) -> tuple[Pack, Pack]:
    """The largest log joint density, and the first component that has it."""
    best = packs.zeros(joints)
    peak = packs.load(joints, 0, best)
    for component in range(1, n_components):
        joint = packs.load(joints, component * stride, peak)
        best, peak = simd.where(peak < joint, component, best), simd.larger(joint, peak)
    return peak, best
