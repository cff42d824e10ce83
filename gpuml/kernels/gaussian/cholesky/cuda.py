from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("cholesky.cu")
VARIANTS: list[dict[str, int]] = [{}]
_LARGEST_FOR_A_BLOCK = 256


def inverse_factors(backend: Backend, matrices: Array) -> tuple[Array, Array]:
    step = items_per_launch(matrices.shape[1] ** 3, np.float64)
    if len(matrices) <= step:
        return _factorised(backend, matrices)[1:]
    parts = [_factorised(backend, matrices[own])[1:] for own in paced(backend, len(matrices), step)]
    factors, is_definite = map(backend.xp.concatenate, zip(*parts, strict=True))
    return factors, is_definite


def _factorised(backend: Backend, matrices: Array) -> tuple[Array, Array, Array]:
    """The upper Cholesky factors, their inverses and the flags. A matrix that would keep one block
    busy for long is halved, by way of its Schur complement, which leaves most work to cuBLAS."""
    xp, (count, n, _) = backend.xp, matrices.shape
    roots, factors = xp.zeros((2, count, n, n))
    if n <= _LARGEST_FOR_A_BLOCK:
        is_definite = xp.empty(count, np.int32)
        Kernel(SOURCE, "inverse_factors").launch(
            backend,
            count,
            32 * blocks_for(n, 32),
            matrices=backend.contiguous(matrices),
            n=n,
            roots=roots,
            factors=factors,
            is_definite=is_definite,
        )
        return roots, factors, is_definite
    a, b = slice(n // 2), slice(n // 2, n)
    root, inverse, is_definite = _factorised(backend, matrices[:, a, a])
    side = inverse.swapaxes(1, 2) @ matrices[:, a, b]
    # One step of refinement makes the product with an inverse as accurate as a triangular solve.
    side += inverse.swapaxes(1, 2) @ (matrices[:, a, b] - root.swapaxes(1, 2) @ side)
    rest = _factorised(backend, matrices[:, b, b] - side.swapaxes(1, 2) @ side)
    roots[:, a, a], roots[:, a, b], roots[:, b, b] = root, side, rest[0]
    factors[:, a, a], factors[:, a, b], factors[:, b, b] = (
        inverse,
        -inverse @ side @ rest[1],
        rest[1],
    )
    return roots, factors, is_definite & rest[2]


def eigen_pairs(backend: Backend, matrices: Array) -> tuple[Array, Array]:
    values, vectors = backend.xp.linalg.eigh(matrices)
    return values, vectors
