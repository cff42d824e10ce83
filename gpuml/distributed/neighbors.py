"""`gpuml.distributed.kneighbors`"""

from dataclasses import dataclass
from typing import Any

import dask
import numpy as np

from gpuml.data.streaming.chunks import with_arrays
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.validation import as_table
from gpuml.distributed.blocks import (
    empty_like,
    is_dask,
    lazy_rows,
    require_dask,
    require_fixed_order,
    row_blocks,
    row_counts,
)
from gpuml.distributed.cluster import Placement, current_client, for_workers, shipped
from gpuml.distributed.predicting import in_block
from gpuml.distributed.source import DaskSource, Part
from gpuml.models._base import fitted_state
from gpuml.models.neighbors.base import NeighborSearch, neighbor_count
from gpuml.models.neighbors.search import NearestNeighbors
from gpuml.models.neighbors.slabs import Nearest, finished, merged
from gpuml.runtime.backend import HostArray, resolve, to_host

_MERGED_AT_ONCE = 8


@dataclass(frozen=True)
class _Job:
    model: NeighborSearch
    """It knows its columns, and has no rows."""
    k: int
    placement: Placement


class _Shard:
    """Some stored rows. Their index is built by the first search, and stays on the worker."""

    def __init__(self, job: _Job, part: Part) -> None:
        self.start, self.model = part.batch.start, for_workers(job.model)
        encoding = job.model._encoding()._replace(cells_per_row=part.cells_per_row)
        self.model.rows_ = with_arrays(to_host, encoding.matrix_of(part.batch, checked=False))
        fitted_state.accept(self.model)

    def __sizeof__(self) -> int:
        return 2 * int(self.model._held("rows_").nbytes)


def kneighbors(
    estimator: NeighborSearch,
    X: Any,
    queries: Any = None,
    n_neighbors: int | None = None,
    return_distance: bool = True,
) -> Any:
    """Find nearest neighbours in an index that is sharded over the workers, lazily.

    The result is that of ``estimator.fit(X).kneighbors(queries)``, bit for bit.

    Parameters
    ----------
    estimator : NearestNeighbors, KNeighborsClassifier or KNeighborsRegressor
        It gives only its parameters, and is not changed.
    X : Dask array or DataFrame of shape (n_samples, n_features)
        The rows to search. Each chunk is a shard of the index.
    queries : array-like or Dask collection of shape (n_queries, n_features), default=None
        None takes the rows of `X`, none of which is then its own neighbour.
    n_neighbors : int, default=None
        How many to find for each query. None takes the estimator's.
    return_distance : bool, default=True
        Whether to return the distances too.

    Returns
    -------
    distances : Dask array of shape (n_queries, n_neighbors)
        Nearest first. Present only with `return_distance`.
    indices : Dask array of shape (n_queries, n_neighbors)
        The neighbours' positions in `X`.

    Examples
    --------
    >>> import dask.array as da, gpuml
    >>> from dask.distributed import Client
    >>> X, search = da.arange(10.0, chunks=5)[:, None], gpuml.NearestNeighbors(2)
    >>> with Client(n_workers=1, dashboard_address="127.0.0.1:0"):
    ...     gpuml.distributed.kneighbors(search, X, [[4.4]], return_distance=False).compute()
    array([[4, 5]])
    """
    if not isinstance(estimator, NeighborSearch):
        raise ValueError(f"{type(estimator).__name__} does not search for neighbours.")
    require_dask(X, "X")
    require_fixed_order(X, "X", "the neighbours' indices")
    require_fixed_order(queries, "queries", "their neighbours")
    client, placement, host = current_client(), Placement.of(estimator), resolve("cpu")
    estimator._check_params()
    search = NearestNeighbors()  # A classifier or regressor would need its targets.
    search.set_params(**{k: v for k, v in estimator.get_params().items() if hasattr(search, k)})
    model, is_own = for_workers(search), queries is None
    source = model._learn_source(host, DaskSource(client, placement, X, None, None), None, None)
    n_rows = len(ChunkedRows(host, source, model._encoding(), 0, is_reread=False))
    k = neighbor_count(model.n_neighbors if n_neighbors is None else n_neighbors, n_rows, is_own)
    job = shipped(client, _Job(model, k + is_own, placement))
    shards = [client.submit(_Shard, job, part, pure=False) for part in source.parts.futures]
    counts: list[float]
    if is_own:
        blocks = [dask.delayed(_own_rows)(shard) for shard in shards]
        counts = np.diff(source.parts.bounds).tolist()
    elif is_dask(queries):
        model._encode(empty_like(queries))
        blocks = row_blocks(queries)
        counts = row_counts(queries, len(blocks))
    else:
        matrix = with_arrays(to_host, model._encode_or_keep_sparse(as_table(queries)))
        blocks, counts = [shipped(client, matrix)], [len(matrix)]
    answers, starts = [], np.cumsum([0, *counts]).tolist()
    for at, block in enumerate(blocks):
        found = [dask.delayed(_search)(job, shard, block, at, starts[at]) for shard in shards]
        while len(found) > _MERGED_AT_ONCE:
            groups = (found[i : i + _MERGED_AT_ONCE] for i in range(0, len(found), _MERGED_AT_ONCE))
            found = [dask.delayed(_merge)(job, group) for group in groups]
        answers.append(dask.delayed(_finish)(job, found, starts[at] if is_own else None))
    distances, indices = (
        lazy_rows([answer[at] for answer in answers], counts, np.empty((0, k), dtype))
        for at, dtype in enumerate((np.float64, np.int64))
    )
    return (distances, indices) if return_distance else indices


def _own_rows(shard: _Shard) -> HostArray:
    rows: HostArray = shard.model.rows_
    return rows


def _search(job: _Job, shard: _Shard, queries: Any, number: int, start: float) -> Nearest:
    model = shard.model
    k = min(job.k, model.n_samples_fit_)
    with job.placement.on_worker(), in_block(number, start):
        distances, rows = model._map_queries(
            queries, lambda backend, points: model._nearest(backend, points, k), k
        )
        return Nearest(to_host(distances), to_host(rows).astype(np.int64) + shard.start)


def _merge(job: _Job, found: list[Nearest]) -> Nearest:
    return merged(np, found, job.k)


def _finish(job: _Job, found: list[Nearest], first_own: int | None) -> Nearest:
    return finished(np, _merge(job, found), job.model._metric(), first_own)
