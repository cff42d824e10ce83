"""Products of sparse rows with dense arrays, and the moments of their columns.

The rows are float32 or float64 and on the backend's device. Results are float64, and summed in
float64 in an order that only the sizes and the stored places decide. The bodies agree to rounding.
"""

import numpy as np

from gpuml.kernels.linalg.moments import Moments
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


def product(backend: Backend, rows: SparseRows, dense: Array) -> Array:
    """rows @ dense, for (columns,) or (columns, k)."""
    found = backend.body(__name__).product(backend, rows, _matrix(backend, dense, rows.n_columns))
    return found[:, 0] if dense.ndim == 1 else found


def transposed_product(backend: Backend, rows: SparseRows, dense: Array) -> Array:
    """rows.T @ dense, for (rows,) or (rows, k)."""
    body = backend.body(__name__)
    found = body.transposed_product(backend, rows, _matrix(backend, dense, len(rows)))
    return found[:, 0] if dense.ndim == 1 else backend.contiguous(found)


def gram(backend: Backend, rows: SparseRows, weights: Array | None) -> Array:
    """rows.T @ rows as a dense matrix, with each row's products times its float64 weight."""
    return backend.body(__name__).gram(backend, rows, weights)


def round_trip(
    backend: Backend, rows: SparseRows, dense: Array, shifts: Array, weights: Array | None
) -> tuple[Array, Array]:
    """rows.T @ S and the sums of S's columns, where S is (rows @ dense - shifts) times each row's
    float64 weight. `dense` is (columns, k)."""
    dense, body = _matrix(backend, dense, rows.n_columns), backend.body(__name__)
    if (fused := body.round_trip(backend, rows, dense, shifts, weights)) is not None:
        return fused[:-1], fused[-1]
    scores = product(backend, rows, dense)
    scores -= shifts
    if weights is not None:
        scores *= weights[:, None]
    return transposed_product(backend, rows, scores), scores.sum(axis=0)


def row_totals(backend: Backend, rows: SparseRows, values: Array) -> Array:
    """The sum over each row of `values`, which has one for each stored cell."""
    return product(backend, rows.with_values(values), backend.xp.ones(rows.n_columns))


def sums_by_group(
    backend: Backend, rows: SparseRows, groups: Array, n_groups: int, weights: Array
) -> Array:
    """(groups, columns): the weighted sum of each group's rows. `groups` is int32."""
    return backend.body(__name__).sums_by_group(backend, rows, groups, n_groups, weights)


def sparse_moments(
    backend: Backend, rows: SparseRows, weights: Array | None = None
) -> tuple[Moments, HostArray]:
    """As `column_moments` of one or more finite rows made dense, and each column's largest
    magnitude among the rows that have weight. All is on the host."""
    heaviest = 0 if weights is None else int(weights.argmax())
    origin = rows[heaviest : heaviest + 1].dense()[0].astype(np.float64)
    weights = backend.xp.ones(len(rows)) if weights is None else backend.contiguous(weights)
    found = backend.body(__name__).sum_stored(backend, rows, origin, weights)
    stored, sums, squares, largest = np.ascontiguousarray(to_host(found).T)
    origin, total = to_host(origin), float(weights.sum())
    # What rounding leaves of the zeros' weight in a full column would count times its offset.
    absent = np.where(stored < total * (1 - 2.0**-40), total - stored, 0)
    sums, squares = sums - absent * origin, squares + absent * origin**2
    shift = sums / (total or 1)
    scatter = np.maximum(squares - shift * sums, 0)
    return Moments(np.full(rows.n_columns, total), origin + shift, scatter), largest


def _matrix(backend: Backend, dense: Array, height: int) -> Array:
    if dense.ndim not in (1, 2) or len(dense) != height:
        raise ValueError(f"An array of shape {dense.shape} does not fit a side of {height}.")
    matrix = backend.contiguous(dense, np.float64)
    return matrix[:, None] if matrix.ndim == 1 else matrix
