"""The E-step for one panel, with a row in each lane."""

from gpuml.kernels import lanes, packs
from gpuml.kernels.intrinsics import Pointer, advance
from gpuml.kernels.jit import helper, inlined
from gpuml.kernels.lane_functions import exp
from gpuml.kernels.mixture import Components
from gpuml.kernels.pack_tiles import TILE, sum_products
from gpuml.kernels.packs import Pack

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
    width = lanes.lane_count(zero)
    for component in range(n_components):
        mean, squares = advance(components.means, component * n_columns), zero
        if is_full:
            for column in range(n_columns):
                gap = packs.load(panel, column * width, zero) - mean[column]
                lanes.store(gaps, column * width, gap)
            n_outputs = n_columns + -n_columns % TILE
            for first in range(0, n_columns, TILE):
                whitener = advance(
                    components.whiteners, (component * n_outputs + first) * n_columns
                )
                depth = min(first + TILE, n_columns)  # The rest of the triangle is zero.
                whitened = sum_products(zero, whitener, TILE, gaps, width, depth)
                for at in range(TILE):
                    squares = lanes.fma(whitened[at], whitened[at], squares)
        else:
            whitener = advance(components.whiteners, component * n_columns)
            for column in range(n_columns):
                gap = packs.load(panel, column * width, zero) - mean[column]
                gap = gap * whitener[column]
                squares = lanes.fma(gap, gap, squares)
        joint = lanes.fma(lanes.smaller(squares, farthest), -0.5, components.offsets[component])
        lanes.store(out, component * stride, joint)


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
    zero, size = packs.zeros(panel), lanes.lane_count(panel)
    width, n_outputs = lanes.lane_count(zero), n_columns + -n_columns % TILE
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
            a = b = c = lanes.spread(gaps, 0)
            for at in range(0, whole, 3 * size):
                middle, last = at + size, at + 2 * size
                a = lanes.fma(lanes.load(whitener, at), lanes.load(gaps, at), a)
                b = lanes.fma(lanes.load(whitener, middle), lanes.load(gaps, middle), b)
                c = lanes.fma(lanes.load(whitener, last), lanes.load(gaps, last), c)
            lanes.store(spilled, 0, a)
            lanes.store(spilled, size, b)
            lanes.store(spilled, 2 * size, c)
            for at in range(whole, count):
                spilled[at - whole] += whitener[at] * gaps[at]
            for output in range(TILE):
                whitened = 0.0
                for at in range(output, 3 * size, TILE):
                    whitened += spilled[at]
                squares += whitened * whitened
        squares = squares if squares < farthest else farthest
        lanes.store(out, component * stride, zero + (components.offsets[component] - squares / 2))


@inlined
def exponential(pack: Pack) -> Pack:
    """For values up to zero."""
    return exp(lanes.larger(pack, _LEAST_EXPONENT))


@inlined
def peak_of(joints: Pointer, stride: int, n_components: int) -> tuple[Pack, Pack]:
    """The largest log joint density, and the first component that has it."""
    best = packs.zeros(joints)
    peak = packs.load(joints, 0, best)
    for component in range(1, n_components):
        joint = packs.load(joints, component * stride, peak)
        best, peak = lanes.where(peak < joint, component, best), lanes.larger(joint, peak)
    return peak, best
