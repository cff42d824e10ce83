import numpy as np

from gpuml.kernels._cpu.intrinsics import choose, pointer, scale_down
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels.trees.hashing import FOR_BOOTSTRAP, draw
from gpuml.runtime.backend import Backend, HostArray


def count_draws(
    backend: Backend, tree_keys: HostArray, n_rows: int, n_draws: int, cumulative: HostArray | None
) -> HostArray:
    counts = np.zeros((len(tree_keys), n_rows), np.uint32)
    weights = np.empty(0, np.int64) if cumulative is None else cumulative
    _count_draws(read_only(tree_keys), n_draws, weights, counts)
    return counts


@kernel
def _count_draws(keys: HostArray, n_draws: int, cumulative: HostArray, counts: HostArray) -> None:
    n_rows, sums = counts.shape[1], pointer(cumulative)
    for tree in range(len(keys)):
        for i in range(n_draws):
            bits = draw(keys[tree], FOR_BOOTSTRAP, i)
            if len(cumulative) == 0:
                row = scale_down(bits, n_rows)
            else:
                point, row, width = scale_down(bits, sums[n_rows - 1]), 0, n_rows
                while width > 1:
                    half = width >> 1
                    row = choose(sums[row + half - 1] <= point, row + half, row)
                    width -= half
            pointer(counts)[tree * n_rows + row] += 1
