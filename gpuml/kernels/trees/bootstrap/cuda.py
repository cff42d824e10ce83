from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.runtime.backend import Array, Backend, HostArray

SOURCE = Path(__file__).with_name("bootstrap.cu")
VARIANTS: list[dict[str, Any]] = [{}]
_THREADS, _DRAWS_PER_THREAD = 256, 8


def count_draws(
    backend: Backend, tree_keys: HostArray, n_rows: int, n_draws: int, cumulative: Array | None
) -> Array:
    counts = backend.xp.zeros((len(tree_keys), n_rows), np.uint32)
    blocks_per_tree = blocks_for(n_draws, _THREADS * _DRAWS_PER_THREAD)
    Kernel(SOURCE, "count_draws").launch(
        backend,
        len(tree_keys) * blocks_per_tree,
        _THREADS,
        tree_keys=backend.contiguous(tree_keys),
        n_rows=n_rows,
        n_draws=n_draws,
        blocks_per_tree=blocks_per_tree,
        cumulative=backend.xp.empty(1, np.int64) if cumulative is None else cumulative,
        is_weighted=cumulative is not None,
        counts=counts,
    )
    return counts
