import numpy as np

from gpuml.kernels.dense.block_jacobi import MIN_CURVATURE, Inverse
from gpuml.kernels.dense.block_jacobi.products import inverted_blocks
from gpuml.runtime.backend import Backend, HostArray


def row_curvatures(
    backend: Backend, scores: HostArray, weights: HostArray | None, is_softmax: bool
) -> HostArray:
    scores = scores.astype(np.float64)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True) if is_softmax else -np.abs(scores))
    probabilities = odds / (odds.sum(axis=1, keepdims=True) if is_softmax else 1 + odds)
    curvatures: HostArray = probabilities * (1 - probabilities)
    if weights is not None:
        curvatures *= weights[:, None]
    return (curvatures + MIN_CURVATURE) / len(scores)


def block_inverse(
    backend: Backend,
    rows: HostArray,
    curvatures: HostArray,
    ridge: HostArray,
    active: HostArray | None,
) -> Inverse:
    inverses, units = inverted_blocks(backend, rows, curvatures, ridge, active)

    def apply(vectors: HostArray) -> HostArray:
        scaled = np.ascontiguousarray((vectors * units).transpose(1, 0, 2), inverses.dtype)
        results = np.empty(vectors.shape)
        np.multiply((scaled @ inverses).transpose(1, 0, 2), units, out=results)
        return results

    return apply
