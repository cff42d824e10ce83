from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.trees.boost_weights import N_WEIGHT_BINS
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("boost_weights.cu")
VARIANTS: list[dict[str, Any]] = [{}]
_THREADS = 256


def reweight(
    backend: Backend, weights: Array, leaves: Array, labels: Array, factors: Array, rescale: bool
) -> None:
    Kernel(SOURCE, "reweight").launch(
        backend,
        blocks_for(len(weights), _THREADS),
        _THREADS,
        weights=weights,
        n_rows=len(weights),
        leaves=leaves,
        labels=labels,
        factors=factors,
        divisor=weights.max(keepdims=True) if rescale else backend.xp.ones(1),
    )


def trimmed_units(backend: Backend, weights: Array, rate: float) -> Array:
    xp, n_blocks = backend.xp, blocks_for(len(weights), _THREADS)
    rows = _weighted_rows(weights)
    bin_sums, units = xp.zeros(N_WEIGHT_BINS, np.uint64), xp.empty(len(weights), np.uint32)
    Kernel(SOURCE, "sum_weight_bins").launch(
        backend, _few_blocks(backend, weights), _THREADS, **rows, bin_sums=bin_sums
    )
    above = xp.cumsum(bin_sums[::-1])
    Kernel(SOURCE, "trim").launch(
        backend, n_blocks, _THREADS, **rows, above=above, rate=rate, units=units
    )
    return units


def leaf_sums(
    backend: Backend, weights: Array, responses: Array, leaves: Array, n_nodes: int
) -> Array:
    sums = backend.xp.zeros((n_nodes, 2), np.uint64)
    Kernel(SOURCE, "sum_leaves").launch(
        backend,
        _few_blocks(backend, weights),
        _THREADS,
        **_weighted_rows(weights),
        responses=responses,
        leaves=leaves,
        n_nodes=n_nodes,
        all_sums=sums,
    )
    return sums


def _weighted_rows(weights: Array) -> dict[str, Any]:
    return {"weights": weights, "n_rows": len(weights), "largest": weights.max(keepdims=True)}


def _few_blocks(backend: Backend, weights: Array) -> int:
    """For kernels whose blocks each end by adding up their own sums."""
    return min(blocks_for(len(weights), _THREADS), 4 * multiprocessor_count(backend))
