"""A direct Euclidean search for one query, with the same bits as `find_neighbors`."""

import numpy as np

from gpuml.backend import HostArray
from gpuml.kernels.intrinsics import advance, pointer
from gpuml.kernels.jit import kernel
from gpuml.kernels.neighbors.cpu_pairs import NO_ROW, PENDING_RANGES, offer, sort_pairs

_BLOCK = 128


class NearestRows:
    def __init__(self, rows: HostArray) -> None:
        """Keeps a copy, in transposed blocks: each lane then sums one row in column order."""
        self._count, n_columns = rows.shape
        padded = np.pad(rows, ((0, -self._count % _BLOCK), (0, 0)))
        self._blocks = np.ascontiguousarray(padded.reshape(-1, _BLOCK, n_columns).mT)

    def find(self, query: HostArray, k: int) -> tuple[HostArray, HostArray]:
        """Squared float64 distances and rows, both (1, k), for 1 <= k <= rows."""
        distances, rows = np.empty((1, k + _BLOCK)), np.empty((1, k + PENDING_RANGES), np.int64)
        _find(self._blocks, self._count, query.astype(np.float64), k, distances, rows)
        return distances[:, :k], rows[:, :k]


@kernel
def _find(
    blocks: HostArray, count: int, query: HostArray, k: int, nearest: HostArray, places: HostArray
) -> None:
    distances, rows, n_columns = pointer(nearest), pointer(places), blocks.shape[1]
    sums, width = advance(distances, k), blocks.shape[2]
    for at in range(k):
        distances[at], rows[at] = np.inf, NO_ROW
    for block in range(len(blocks)):
        for lane in range(width):
            sums[lane] = 0
        for column in range(n_columns):
            values = advance(pointer(blocks), (block * n_columns + column) * width)
            own = pointer(query)[column]
            for lane in range(width):
                sums[lane] += (values[lane] - own) * (values[lane] - own)
        for lane in range(min(width, count - block * width)):
            if sums[lane] <= distances[0]:
                offer(distances, rows, k, sums[lane], block * width + lane)
    sort_pairs(distances, rows, k, advance(rows, k))
