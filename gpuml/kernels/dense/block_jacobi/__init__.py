"""A linear classifier's block Jacobi preconditioner: the inverse of each output's own Hessian.

Arrays are C-contiguous and float64, unless they have the rows' dtype. The bodies agree to the
rounding of that.
"""

from collections.abc import Callable

from gpuml.runtime.backend import Array, Backend

MIN_CURVATURE = 1e-9
MIN_ROW_CURVATURE = 0.05  # of the mean: rows below it are left out of a block
DAMPING = 1e-4  # float32 does not resolve smaller eigenvalues

Inverse = Callable[[Array], Array]
"""Acts on an array of shape (vectors, outputs, columns)."""


def row_curvatures(
    backend: Backend, scores: Array, weights: Array | None, *, is_softmax: bool
) -> Array:
    """(weight p (1 - p) + MIN_CURVATURE) / rows, for the probability p of each of the (rows,
    outputs) `scores`, which have the rows' dtype."""
    return backend.body(__name__).row_curvatures(backend, scores, weights, is_softmax)


def block_inverse(
    backend: Backend, rows: Array, curvatures: Array, ridge: Array, active: Array | None
) -> Inverse:
    """An output's block is the sum of each row's outer product times its curvature. Its diagonal
    grows by DAMPING times itself, by `ridge`, and by the mean curvature: as if one more row had
    each column alone, since a sample can miss a rare value.

    Where the boolean (outputs, columns) `active` is given, the other weights get only the diagonal.
    """
    inverse: Inverse = backend.body(__name__).block_inverse(
        backend, rows, curvatures, ridge, active
    )
    return inverse
