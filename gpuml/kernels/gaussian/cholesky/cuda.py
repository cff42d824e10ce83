from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("cholesky.cu")
VARIANTS: list[dict[str, int]] = [{}]


def inverse_factors(backend: Backend, matrices: Array) -> tuple[Array, Array]:
    xp, n = backend.xp, matrices.shape[1]
    factors, is_definite = xp.zeros_like(matrices), xp.empty(len(matrices), np.int32)
    Kernel(SOURCE, "inverse_factors").launch(
        backend,
        len(matrices),
        min(32 * blocks_for(n, 32), 512),
        matrices=matrices,
        n=n,
        roots=xp.empty(matrices.shape, np.float64),
        factors=factors,
        is_definite=is_definite,
    )
    return factors, is_definite


def eigen_pairs(backend: Backend, matrices: Array) -> tuple[Array, Array]:
    values, vectors = backend.xp.linalg.eigh(matrices)
    return values, vectors
