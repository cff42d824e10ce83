"""Exact nearest neighbours among sparse rows: the bits of the search among dense ones.

An inverted index lists the rows that store each column. A query adds up its `overlap` with every
row over the columns that both store: their product or, for the Manhattan distance, how much shorter
it is than the sum of their L1 norms. That bounds the distance, and only the rows that may be near
are measured directly, by merging their cells with the query's.
"""

from typing import Any

from gpuml.kernels.distance.knn import Metric
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Array, Backend

UNDERFLOW = 1e-290  # more than all the terms that underflow could add up to


def build_index(backend: Backend, rows: SparseRows, metric: Metric) -> Any:
    """Prepare finite float32 or float64 rows, which must not change afterwards."""
    return backend.body(__name__).build_index(backend, rows, metric)


def find_neighbors(
    backend: Backend, index: Any, queries: SparseRows, k: int
) -> tuple[Array, Array]:
    """As `gpuml.kernels.distance.knn.find_neighbors`."""
    found: tuple[Array, Array] = backend.body(__name__).find_neighbors(backend, index, queries, k)
    return found


def index_bytes(rows: SparseRows) -> int:
    """For each row: itself, its entries in the inverted index, and a share of the dense columns."""
    return int(32 + rows.cells_per_row * (8 + 6 * rows.dtype.itemsize))


def relative_error(n_columns: int) -> float:
    """Of a distance from norms and an overlap, and of the direct one, over the sum of the norms."""
    return 8 * (n_columns + 4) * 2.0**-53
