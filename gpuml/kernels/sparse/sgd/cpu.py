from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels.sparse.cpu_rows import arrays_of
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.kernels.sparse.sgd import LEAST_SHRINK
from gpuml.runtime.backend import Backend, HostArray


def descend(
    backend: Backend,
    rows: SparseRows,
    signs: HostArray,
    centres: HostArray,
    scale: float,
    state: HostArray,
    picks: HostArray,
    rates: HostArray,
    alpha: float,
) -> None:
    _descend(*arrays_of(rows), signs, centres, scale, state, picks, rates, alpha)


@kernel
def _descend(
    starts: HostArray,
    columns: HostArray,
    values: HostArray,
    signs: HostArray,
    centres: HostArray,
    scale: float,
    state: HostArray,
    picks: HostArray,
    rates: HostArray,
    alpha: float,
) -> None:
    width, centre, v = len(centres), pointer(centres), pointer(state)
    sums = advance(v, width + 1)
    shrink, drift, shrinks, drifts, v_centre, centre_squared = 1.0, 0.0, 0.0, 0.0, 0.0, 0.0
    for at in range(width):
        v_centre += v[at] * centre[at]
        centre_squared += centre[at] * centre[at]
    for step in range(len(picks)):
        first, last, v_x, centre_x = starts[picks[step]], starts[picks[step] + 1], 0.0, 0.0
        for cell in range(first, last):
            v_x += v[columns[cell]] * (values[cell] * scale)
            centre_x += centre[columns[cell]] * (values[cell] * scale)
        score = shrink * (v_x - v_centre - drift * (centre_x - centre_squared)) + v[width]
        sign, decay = signs[picks[step]], 1 - rates[step] * alpha
        gain = rates[step] * sign if sign * score <= 1 else 0.0
        shrink *= decay
        if abs(shrink) < LEAST_SHRINK:
            for at in range(width):
                sums[at] += shrinks * v[at] - drifts * centre[at]
                v[at] = shrink * (v[at] - drift * centre[at])
            v_centre = shrink * (v_centre - drift * centre_squared)
            shrink, drift, shrinks, drifts = 1.0, 0.0, 0.0, 0.0
        if gain != 0:
            for cell in range(first, last):
                change = gain / shrink * (values[cell] * scale)
                v[columns[cell]] += change
                sums[columns[cell]] -= shrinks * change
            drift += gain / shrink
            v_centre += gain / shrink * centre_x
        shrinks, drifts = shrinks + shrink, drifts + shrink * drift
        v[width] = v[width] * decay + gain
        sums[width] += v[width]
    for at in range(width):
        sums[at] += shrinks * v[at] - drifts * centre[at]
        v[at] = shrink * (v[at] - drift * centre[at])
