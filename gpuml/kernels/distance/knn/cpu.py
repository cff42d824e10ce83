import numpy as np

from gpuml.kernels.distance.knn.bounds import Metric
from gpuml.kernels.distance.knn.cpu_radius import find_within
from gpuml.kernels.distance.knn.cpu_scan import Scan
from gpuml.kernels.distance.knn.cpu_tree import LEAF_ROWS, Tree
from gpuml.runtime.backend import Backend, HostArray

__all__ = ["build_index", "find_neighbors", "find_within"]

_FEW_COLUMNS = 4  # Up to here a tree always wins.
_SOME_COLUMNS = 40  # Up to here it may, if the rows lie near a surface or in clusters.
_TRIAL_ROWS = 2048
_LEAF_COST = 5  # of a tree's leaf, over that of as many rows in a scan


def build_index(
    backend: Backend, rows: HostArray, metric: Metric, tree: bool | None
) -> Scan | Tree:
    if metric.is_minkowski and (_tree_wins(backend, rows, metric) if tree is None else tree):
        return Tree(backend, rows, metric)
    return Scan(backend, rows, metric)


def _tree_wins(backend: Backend, rows: HostArray, metric: Metric) -> bool:
    n_rows, n_columns = rows.shape
    if n_columns <= _FEW_COLUMNS:
        return True
    if n_columns > _SOME_COLUMNS or n_rows < _TRIAL_ROWS:
        return False
    sample = rows[np.linspace(0, n_rows - 1, _TRIAL_ROWS, dtype=np.int64)]
    n_leaves = n_rows / LEAF_ROWS
    exponent = Tree(backend, sample, metric).visit_exponent(sample)
    return bool(_LEAF_COST * n_leaves**exponent < n_leaves)


def find_neighbors(
    backend: Backend, index: Scan | Tree, queries: HostArray, k: int, reach: float
) -> tuple[HostArray, HostArray]:
    queries = queries.astype(np.float64, copy=False)
    if isinstance(index, Tree):
        return index.find(backend, queries, k)
    return index.find(backend, queries, k, reach)
