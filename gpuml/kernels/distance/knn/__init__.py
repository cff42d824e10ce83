"""Exact nearest neighbours.

The answer is that of a direct search: float64 terms summed in column order, with no fused
operation, and equal distances ordered by row. Both bodies return the same bits. They get there by
discarding rows that `bounds.py` proves to be too far, and measuring the rest directly.
"""

import math
from typing import Any

from gpuml.kernels.distance.knn.bounds import Metric
from gpuml.runtime.backend import Array, Backend, HostArray

__all__ = ["Metric", "build_index", "find_neighbors", "find_within", "search_bytes"]


def build_index(backend: Backend, rows: Array, metric: Metric, tree: bool | None = None) -> Any:
    """Prepare finite, C-contiguous float32 or float64 rows, which must not change afterwards.

    `tree` asks for a k-d tree or refuses one, where the body has the choice. It affects only speed.
    """
    return backend.body(__name__).build_index(backend, rows, metric, tree)


def find_neighbors(
    backend: Backend, index: Any, queries: Array, k: int, reach: float = math.inf
) -> tuple[Array, Array]:
    """The k nearest rows to each finite, C-contiguous float32 or float64 query, in order.

    Returns float64 distances and int32 rows, both (queries, k), for 1 <= k <= rows. Euclidean
    distances are squared. The cosine distance from or to a row of zeros is 1. That of the
    inner product starts at zero, and has each column's product subtracted.

    A body may save time by leaving rows out that are farther than `reach`. The last places are
    then at an infinite distance, or hold any rows beyond `reach`.
    """
    found: tuple[Array, Array] = backend.body(__name__).find_neighbors(
        backend, index, queries, k, reach
    )
    return found


def find_within(
    backend: Backend, index: Any, queries: Array, reaches: HostArray
) -> tuple[HostArray, HostArray, HostArray] | None:
    """How many rows are at or within each query's float64 reach, and end to end their distances and
    int64 rows, as `find_neighbors` would give them. There is at least one query. It is None where
    asking `find_neighbors` for enough rows is the body's best way."""
    body = backend.body(__name__)
    found: tuple[Array, Array, Array] | None = body.find_within(backend, index, queries, reaches)
    return found


def search_bytes(n_columns: int, k: int) -> int:
    """The most memory that `find_neighbors` takes for each query, its result included."""
    return 16 * n_columns + 80 * k + 1100
