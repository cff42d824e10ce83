"""A direct Euclidean search for one float32 query, with the same bits as `find_neighbors`."""

import numpy as np

from gpuml.backend import HostArray
from gpuml.kernels.intrinsics import advance, pointer
from gpuml.kernels.jit import kernel
from gpuml.kernels.lanes import aligned_zeros, fma, lane_count, load, padded, spread, store
from gpuml.kernels.neighbors.cpu_pairs import NO_ROW, PENDING_RANGES, offer, sort_pairs

_UNDERFLOW = 1e-30  # More than a float32 sum can gain by rounding among subnormal numbers


class NearestRows:
    def __init__(self, rows: HostArray) -> None:
        """Keeps a second copy of the rows, transposed in blocks of two vectors."""
        self._rows, width = np.ascontiguousarray(rows), 2 * padded(1, rows.dtype)
        whole = np.pad(rows, ((0, -len(rows) % width), (0, 0))).reshape(-1, width, rows.shape[1])
        self._blocks = aligned_zeros(whole.mT.shape, rows.dtype)
        self._blocks[...] = whole.mT

    def find(self, query: HostArray, k: int) -> tuple[HostArray, HostArray]:
        """Squared float64 distances and rows, both (1, k), for 1 <= k <= rows."""
        distances, rows = np.empty((1, k)), np.empty((1, k + PENDING_RANGES), np.int64)
        scratch = np.empty(self._blocks.shape[2], self._rows.dtype)
        _find(self._rows, self._blocks, query.astype(scratch.dtype), scratch, distances, rows)
        return distances, rows[:, :k]


@kernel
def _find(
    matrix: HostArray,
    blocks: HostArray,
    query: HostArray,
    scratch: HostArray,
    nearest: HostArray,
    places: HostArray,
) -> None:
    """Sums in the rows' own precision pick the rows that are worth measuring exactly."""
    distances, rows, k = pointer(nearest), pointer(places), nearest.size
    asked, rough, (n_rows, n_columns) = pointer(query), pointer(scratch), matrix.shape
    half, slack = lane_count(asked), np.exp((n_columns + 4) * 2.0**-23)
    for at in range(k):
        distances[at], rows[at] = np.inf, NO_ROW
    limit = np.inf
    for first in range(0, n_rows, 2 * half):
        cells = advance(pointer(blocks), first * n_columns)
        low = high = spread(asked, 0)
        for column in range(n_columns):
            gaps = load(cells, 2 * column * half) - asked[column]
            low = fma(gaps, gaps, low)
            gaps = load(cells, (2 * column + 1) * half) - asked[column]
            high = fma(gaps, gaps, high)
        store(rough, 0, low)
        store(rough, half, high)
        for lane in range(min(2 * half, n_rows - first)):
            if rough[lane] <= limit:
                own, exact = advance(pointer(matrix), (first + lane) * n_columns), 0.0
                for column in range(n_columns):
                    gap = np.float64(own[column]) - np.float64(asked[column])
                    exact += gap * gap
                offer(distances, rows, k, exact, first + lane)
                limit = distances[0] * slack + _UNDERFLOW
                limit = limit if limit < 1e38 else np.inf  # Past this, a rough sum may overflow.
    sort_pairs(distances, rows, k, advance(rows, k))
