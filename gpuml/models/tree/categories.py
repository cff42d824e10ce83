"""Columns with more categories than a byte code can tell apart.

The most frequent categories keep a bin each, and the rest share the other bins. A category is
handed to the trees as a number that rounds up to its bin, so a node that has no split left
between bins can still tell those inside one apart.
"""

from collections.abc import Callable

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.trees.binning import MISSING_BIN
from gpuml.runtime.backend import Array, Backend, HostArray, namespace_of, to_host

_OWN_BINS = 192
_SHARED_BINS = MISSING_BIN - _OWN_BINS


def choose_places(columns: Columns, rows: Callable[[], ChunkedRows]) -> dict[int, HostArray]:
    """For each column that needs it, the number that stands for each category. The rows are
    asked for only if some column does."""
    sizes = {index: len(own) for index, own in columns.categories.items() if len(own) > MISSING_BIN}
    places = {}
    totals = rows().total(_counts, sizes) if sizes else ()
    for index, counts in zip(sizes, map(to_host, totals), strict=True):
        n_rare = len(counts) - _OWN_BINS
        # Evenly spaced, from just above the last own bin to the last shared one.
        rare = _OWN_BINS - 1 + np.arange(1, n_rare + 1) * _SHARED_BINS / n_rare
        places[index] = np.empty(len(counts), columns.dtype)
        places[index][np.argsort(-counts, kind="stable")] = np.append(np.arange(_OWN_BINS), rare)
    return places


def placed_matrix(backend: Backend, chunk: Chunk, places: dict[int, HostArray]) -> Array:
    """A chunk's rows as the trees read them."""
    return apply_places(chunk.matrix.copy(), places) if places else chunk.matrix


def apply_places(X: Array, places: dict[int, HostArray]) -> Array:
    """Replace the codes in place: a table with categories is always encoded into a copy."""
    xp = namespace_of(X) if places else np
    for index, place in places.items():
        codes = xp.where(xp.isnan(X[:, index]), len(place), X[:, index]).astype(np.int64)
        X[:, index] = xp.asarray(np.append(place, np.nan))[codes]
    return X


def _counts(backend: Backend, chunk: Chunk, sizes: dict[int, int]) -> tuple[HostArray, ...]:
    columns = {index: to_host(chunk.matrix[:, index]) for index in sizes}
    return tuple(
        np.bincount(codes[codes == codes].astype(np.int64), minlength=sizes[index])
        for index, codes in columns.items()
    )
