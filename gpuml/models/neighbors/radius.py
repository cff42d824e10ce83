"""All the rows within a radius, by asking for ever more nearest ones. So the answer is exact as
theirs is, on either device and for dense or sparse rows."""

from collections.abc import Callable

import numpy as np

from gpuml.data.streaming.chunks import row_chunks
from gpuml.kernels.distance.knn import search_bytes
from gpuml.kernels.sparse.rows import SparseRows, starts_of
from gpuml.models.neighbors.slabs import Nearest
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_FIRST_COUNT, _GROWTH = 16, 4
_SAMPLE, _SHARE_SETTLED_AT_ONCE = 32, 0.9

Search = Callable[[Array, int], Nearest]
"""From queries and k to their nearest rows, with true distances."""


def within_radius(
    backend: Backend, search: Search, queries: Array, radii: HostArray, n_rows: int
) -> tuple[HostArray, HostArray, HostArray]:
    """Where each query's neighbours start, and their distances and rows, nearest first. They are
    on the host. A row at exactly the radius is a neighbour."""
    pending, k = np.arange(len(queries)), _FIRST_COUNT
    if len(queries) > 4 * _SAMPLE:  # A sample shows how many to ask for, which spares most rounds.
        sample = pending[:: len(queries) // _SAMPLE]
        starts, *_ = within_radius(
            backend, search, _some(backend, queries, sample), radii[sample], n_rows
        )
        k = int(1.25 * np.quantile(np.diff(starts), _SHARE_SETTLED_AT_ONCE)) + 2
    counts, parts = np.zeros(len(queries), np.int64), []
    width = int(queries.cells_per_row) if isinstance(queries, SparseRows) else queries.shape[1]
    while len(pending):
        k = min(k, n_rows)
        for span in row_chunks(backend, len(pending), search_bytes(width, k)):
            own = pending[span]
            distances, rows = search(_some(backend, queries, own), k)
            is_within = distances <= backend.asarray(radii[own])[:, None]
            counts[own] = to_host(is_within.sum(axis=1))
            is_settled = (counts[own] < k) | (k == n_rows)
            is_within &= backend.asarray(is_settled)[:, None]
            backend.require_host_memory(32 * int(counts.sum()), "the neighbours within the radius")
            parts.append((own[is_settled], to_host(distances[is_within]), to_host(rows[is_within])))
        pending, k = pending[(counts[pending] == k) & (k < n_rows)], _GROWTH * k
    starts = starts_of(counts)
    all_distances, all_rows = np.empty(starts[-1]), np.empty(starts[-1], np.int64)
    for own, distances, rows in parts:
        shifts = starts[own] - starts_of(counts[own])[:-1]
        places = np.arange(len(rows)) + np.repeat(shifts, counts[own])
        all_distances[places], all_rows[places] = distances, rows
    return starts, all_distances, all_rows


def _some(backend: Backend, queries: Array, indices: HostArray) -> Array:
    return queries[backend.asarray(indices)]
