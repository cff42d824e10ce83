"""Where large columns are nearly collinear, as a start and an end time are, a tiny gradient hides a
large gain. An iterative solver must be told of those directions, or it stops without them."""

from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Backend, HostArray, to_host
from gpuml.runtime.blas import serial_blas

_MOST_COLUMNS, _SAMPLE_ROWS = 48, 512
_NULL = 1e-26  # beside the columns' mean squares


class WeakDirections(NamedTuple):
    columns: HostArray
    vectors: HostArray
    """(directions, those columns): weights in the columns' own units, whose scores are uncorrelated
    and would have a mean square of 1 if the columns were uncorrelated too."""
    mean_squares: HostArray
    """Of those scores."""


def weak_directions(
    rows: ChunkedRows,
    centres: HostArray,
    scales: HostArray,
    least_scale: float,
    most: float,
    bounds: HostArray | None = None,
) -> WeakDirections:
    """Those with a mean square below `most`, in a sample of the rows clipped to `bounds`.

    `scales` are the columns' root mean squares about `centres`. A column is left out if its scale
    is below `least_scale`, since the penalty then gives curvature enough. A direction is left out
    if it is no more than the cells' rounding.
    """
    sizes, columns = np.hypot(centres, scales), np.flatnonzero(scales > least_scale)
    columns = np.sort(columns[np.argsort(-sizes[columns], kind="stable")[:_MOST_COLUMNS]])
    none = WeakDirections(columns, np.empty((0, len(columns))), np.empty(0))
    if len(columns) < 2:
        return none
    chosen = np.arange(min(len(rows), _SAMPLE_ROWS))
    if len(rows) > _SAMPLE_ROWS:
        chosen = np.sort(np.random.default_rng(0).choice(len(rows), _SAMPLE_ROWS, replace=False))
    sample = np.concatenate([to_host(own) for own in rows.map(_cells, chosen, columns)])
    if bounds is not None:
        sample = np.clip(sample, *bounds[:, columns])
    sample = (sample - centres[columns].astype(np.float64)) / scales[columns]
    sample /= max(len(sample), 1) ** 0.5
    if len(sample) <= len(columns):  # It would have null directions by chance.
        return none
    with serial_blas():  # Threads that it woke would go on spinning in the solver's way.
        squares, vectors = np.linalg.eigh(sample.T @ sample)
    vectors = vectors.T[: int((squares < most).sum())]
    if len(vectors):  # The Gram matrix has blurred them, so they are measured again.
        _, values, rotation = np.linalg.svd(sample @ vectors.T, full_matrices=False)
        vectors, squares = rotation @ vectors, values**2
    vectors, squares = vectors / scales[columns], squares[: len(vectors)]
    rounding = max(float(np.finfo(rows.dtype).eps) ** 2, _NULL)
    is_real = squares > rounding * np.square(vectors * sizes[columns]).sum(axis=1)
    return WeakDirections(columns, vectors[is_real], squares[is_real])


def _cells(backend: Backend, chunk: Chunk, chosen: HostArray, columns: HostArray) -> HostArray:
    """Of the chosen rows that have weight."""
    chosen, columns = to_host(chosen), to_host(columns)
    first, last = np.searchsorted(chosen, (chunk.start, chunk.start + len(chunk)))
    own = backend.asarray(chosen[first:last] - chunk.start)
    if chunk.weights is not None:
        own = own[chunk.weights[own] > 0]
    if isinstance(chunk.X, SparseRows):
        return to_host(chunk.X[own].only_columns(columns).dense())
    return to_host(chunk.X[own[:, None], backend.asarray(columns)])
