"""Neighbours from distances that the user has measured: a row for each query, and a column for each
fitted row. In a sparse graph only the stored cells are distances, zeros among them."""

import numpy as np

from gpuml.kernels.sparse.rows import SparseRows
from gpuml.models.neighbors.slabs import Nearest
from gpuml.runtime.backend import Array, Backend


def check_distances(distances: Array, n_fitted: int) -> None:
    if distances.shape[1] != n_fitted:
        raise ValueError(
            f"Precomputed distances need a column for each of the {n_fitted} fitted rows, which "
            f"makes the fitted matrix square, but X has {distances.shape[1]}."
        )
    values = distances.values if isinstance(distances, SparseRows) else distances
    if values.size and values.min() < 0:
        raise ValueError("Negative values in data: a precomputed distance cannot be below zero.")


def nearest_given(backend: Backend, distances: Array, k: int) -> Nearest:
    """A graph's row with fewer than k cells is filled up with NaN at row -1."""
    xp = backend.xp
    if not isinstance(distances, SparseRows):
        rows = xp.argsort(distances, axis=1, kind="stable")[:, :k]
        return Nearest(xp.take_along_axis(distances, rows, axis=1).astype(np.float64), rows)
    order = xp.argsort(distances.values, kind="stable")
    order = order[xp.argsort(distances.row_of_cells()[order], kind="stable")]
    places = distances.starts[:-1, None] + xp.arange(k)
    places = xp.where(places < distances.starts[1:, None], places, distances.nnz)
    values = xp.append(distances.values[order].astype(np.float64), xp.full(1, np.nan))
    return Nearest(values[places], xp.append(distances.columns[order], xp.full(1, -1))[places])


def refuse_short_rows(found: Nearest, first: int) -> None:
    """`first` is the number of the first of these queries."""
    if (is_short := found.rows[:, -1] < 0).any():
        raise ValueError(
            f"{found.rows.shape[1]} neighbours are needed, but row "
            f"{first + int(is_short.argmax())} of the precomputed graph has fewer."
        )
