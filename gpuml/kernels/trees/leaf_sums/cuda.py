from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("leaf_sums.cu")
VARIANTS: list[dict[str, Any]] = [{}]
_THREADS = 256


def leaf_sums(
    backend: Backend, weights: Array, responses: Array, leaves: Array, n_nodes: int
) -> Array:
    sums = backend.xp.zeros((n_nodes, 2), np.uint64)
    add_leaf_sums(backend, weights, weights.max(keepdims=True), responses, leaves, sums)
    return sums


def add_leaf_sums(
    backend: Backend, weights: Array, largest: Array, responses: Array, leaves: Array, sums: Array
) -> None:
    Kernel(SOURCE, "sum_leaves").launch(
        backend,
        min(blocks_for(len(weights), _THREADS), 4 * multiprocessor_count(backend)),
        _THREADS,
        weights=weights,
        n_rows=len(weights),
        largest=largest,
        responses=responses,
        leaves=leaves,
        n_nodes=len(sums),
        all_sums=sums,
    )
