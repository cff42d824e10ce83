import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, advance, choose, pointer, wide
from gpuml.kernels._cpu.jit import helper, inlined, kernel, read_only
from gpuml.kernels.image.quadtree import CELL_SIZE, LABELS_PER_LEVEL, SUPERBLOCK_CELLS
from gpuml.kernels.image.trellis import N_CONTEXTS
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_spans

_SUPERBLOCK_COST = 2**17
_NEVER = 1e30

Path = tuple[float, int, int]
"""Its cost, its context, and its latest magnitude."""


def quantise(
    backend: Backend,
    coefficients: HostArray,
    labels: HostArray,
    scale: float,
    costs: HostArray,
    start_cost: float,
    values: HostArray,
) -> None:
    inputs = read_only(coefficients), read_only(labels), scale, read_only(costs), start_cost

    def work(start: int, stop: int) -> None:
        _quantise(*inputs, start * SUPERBLOCK_CELLS, stop * SUPERBLOCK_CELLS, values)

    run_spans(work, len(labels) // SUPERBLOCK_CELLS, _SUPERBLOCK_COST, backend.n_threads)


@kernel
def _quantise(
    coefficients: HostArray,
    labels: HostArray,
    scale: float,
    costs: HostArray,
    start_cost: float,
    cell: int,
    stop: int,
    values: HostArray,
) -> None:
    while cell < stop:
        n_cells = 1 << 2 * (wide(labels[cell]) // LABELS_PER_LEVEL)
        source = advance(pointer(coefficients), cell * CELL_SIZE)
        target = advance(pointer(values), cell * CELL_SIZE)
        _viterbi(source, n_cells * CELL_SIZE, scale, pointer(costs), start_cost, target)
        cell += n_cells


@helper
def _viterbi(
    source: Pointer, size: int, scale: float, costs: Pointer, start_cost: float, out: Pointer
) -> None:
    """Until the way back, `out` holds a bit for each state: whether an odd index led to it."""
    reach = size - 1
    while reach and abs(source[reach]) * scale < 1:
        reach -= 1
    context = wide(4 * scale * (abs(source[1]) + abs(source[2]) + abs(source[3])))
    a = 0.0, context, wide(0)
    b = c = d = _NEVER, context, wide(0)
    best, last, state = -start_cost, 0, 0
    odd_costs = advance(costs, 3 * N_CONTEXTS)
    for k in range(1, reach + 1):
        x = abs(source[k]) * scale
        even, odd = _candidate(x, 0, 0), _candidate(x, 0, 1)
        to_a, a_bit = _better(_extended(a, x, even, costs), _extended(b, x, odd, costs))
        to_c, c_bit = _better(_extended(b, x, even, costs), _extended(a, x, odd, costs))
        even, odd = _candidate(x, 1, 0), _candidate(x, 1, 1)
        b, b_bit = _better(_extended(c, x, even, odd_costs), _extended(d, x, odd, odd_costs))
        d, d_bit = _better(_extended(d, x, even, odd_costs), _extended(c, x, odd, odd_costs))
        a, c = to_a, to_c
        best += x * x  # The best path that has ended leaves this coefficient at zero.
        out[k] = a_bit | b_bit << 1 | c_bit << 2 | d_bit << 3
        for at, path in enumerate((a, b, c, d)):
            ends_here = (path[0] < best) & (path[2] > 0)
            best, last = choose(ends_here, path[0], best), choose(ends_here, k, last)
            state = choose(ends_here, at, state)
    for k in range(last + 1, size):
        out[k] = 0
    for k in range(last, 0, -1):
        parity, quantiser = out[k] >> state & 1, state & 1
        magnitude = _candidate(abs(source[k]) * scale, quantiser, parity)
        out[k] = choose(source[k] < 0, -magnitude, magnitude)
        state = 2 * quantiser + (state >> 1 ^ parity)
    out[0] = 2 * wide(np.rint(source[0] * scale / 2))


@inlined
def _candidate(x: float, quantiser: int, parity: int) -> int:
    """The magnitude nearest to x among those of a quantiser whose index has this parity."""
    index = 2 * wide((x + quantiser) / 4 + (0 if parity else 0.45)) + parity
    return max(2 * index - quantiser, 0)


@inlined
def _extended(path: Path, x: float, magnitude: int, costs: Pointer) -> Path:
    own = advance(costs, 3 * min(path[1], N_CONTEXTS - 1))
    bits = choose(magnitude == 0, own[0], own[1] + own[2] * magnitude)
    cost = path[0] + ((x - magnitude) * (x - magnitude) + bits)
    return cost, (7 * path[1] >> 3) + 2 * magnitude, magnitude


@inlined
def _better(even: Path, odd: Path) -> tuple[Path, int]:
    is_odd = odd[0] < even[0]
    cost, context = choose(is_odd, odd[0], even[0]), choose(is_odd, odd[1], even[1])
    return (cost, context, choose(is_odd, odd[2], even[2])), wide(is_odd)
