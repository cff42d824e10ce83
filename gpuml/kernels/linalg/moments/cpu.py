import numpy as np

from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks

_CELLS_PER_TASK = 2**20


def sum_deviations(
    backend: Backend, rows: HostArray, origin: HostArray, weights: HostArray
) -> HostArray:
    step = max(_CELLS_PER_TASK // rows.shape[1], 256)
    partials = np.zeros((-(-len(rows) // step), 3, rows.shape[1]))

    def add(task: int) -> None:
        span = slice(task * step, (task + 1) * step)
        sums = np.zeros_like(partials[task])  # Its own, so that threads share no cache line.
        _sum_deviations(read_only(rows[span]), read_only(origin), read_only(weights[span]), sums)
        partials[task] = sums

    run_tasks(add, range(len(partials)), backend.n_threads)
    return partials


@kernel
def _sum_deviations(rows: HostArray, origin: HostArray, weights: HostArray, out: HostArray) -> None:
    width, centre, sums = len(origin), pointer(origin), pointer(out)
    for row in range(len(rows)):
        values = advance(pointer(rows), row * width)
        weight = weights[row] if len(weights) else 1.0
        for column in range(width):
            deviation = values[column] - centre[column]
            is_present = deviation == deviation
            deviation = deviation if is_present else 0.0
            sums[column] += weight if is_present else 0.0
            sums[width + column] += weight * deviation
            sums[2 * width + column] += weight * deviation * deviation
