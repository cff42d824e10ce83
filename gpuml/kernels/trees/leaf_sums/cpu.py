import numpy as np

from gpuml.kernels._cpu.intrinsics import add_pair, advance, pointer
from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels.trees.leaf_sums import RESPONSE_RANGE
from gpuml.runtime.backend import Backend, HostArray

_N_ACCUMULATORS = 4  # Neighbouring rows add to different sums, so that none waits for another.


def leaf_sums(
    backend: Backend, weights: HostArray, responses: HostArray, leaves: HostArray, n_nodes: int
) -> HostArray:
    sums = np.zeros((n_nodes, _N_ACCUMULATORS, 2), np.int64)
    _sum_leaves(weights, 2.0**61 / len(weights) / weights.max(), responses, leaves, sums)
    totals: HostArray = sums.sum(axis=1)
    return totals


@kernel
def _sum_leaves(
    weights: HostArray, to_fixed: float, responses: HostArray, leaves: HostArray, sums: HostArray
) -> None:
    for row in range(len(weights)):
        fixed = weights[row] * to_fixed
        product = fixed * responses[row] * (1 / RESPONSE_RANGE)
        cell = leaves[row] * _N_ACCUMULATORS + (row & _N_ACCUMULATORS - 1)
        add_pair(advance(pointer(sums), 2 * cell), int(fixed), int(product))
