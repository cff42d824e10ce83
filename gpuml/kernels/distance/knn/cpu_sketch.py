"""Wide rows projected onto the few directions along which they vary most.

A projection lengthens no distance, so rows whose sketches are too far from a query's are too far
themselves. It is computed in float64, whose errors vanish in what the float32 error bound of
`bounds.py` has to spare. Any directions give the right answer; good ones spare most of a scan.
"""

import numpy as np

from gpuml.kernels._cpu.gemm import BLOCK_ROWS, multiply
from gpuml.kernels._cpu.intrinsics import pointer
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels.distance.knn.bounds import ErrorBound, Metric
from gpuml.kernels.distance.knn.cpu_tree import Tree
from gpuml.kernels.distance.packing import AffineScaler, largest_coordinate
from gpuml.kernels.gaussian.cholesky import inverse_factors
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_spans

LEADING = 8
"""The directions by which similar rows are put side by side."""
_FEWEST_ROWS = 4096
_FEWEST_COLUMNS = 96
_SAMPLE_ROWS = 512
_LEAST_SHARE = 0.5  # of a typical row's squared norm, that its sketch must hold
_RIDGE = 1e-10
_BAND = 24  # rows that are centred at a time


class Sketcher:
    def __init__(self, bound: ErrorBound, directions: HostArray) -> None:
        count = directions.shape[1]
        self._centre, self._directions = bound.scaler.centre, directions
        self.bound = bound._replace(
            scaler=AffineScaler(np.zeros(count), np.full(count, bound.scale))
        )

    @classmethod
    def of(cls, backend: Backend, rows: HostArray, bound: ErrorBound) -> "Sketcher | None":
        """None where sketches would not pay."""
        n_rows, n_columns = rows.shape
        if bound.metric != Metric.EUCLIDEAN or n_rows < _FEWEST_ROWS or n_columns < _FEWEST_COLUMNS:
            return None
        sample = (rows[:: n_rows // _SAMPLE_ROWS] - bound.scaler.centre) * bound.scale
        sample = sample.clip(-largest_coordinate(np.float32), largest_coordinate(np.float32))
        # Subspace iteration on rows of one length, so that no outlier takes a direction.
        sample /= np.maximum(np.sqrt(np.einsum("ij,ij->i", sample, sample)), 1e-30)[:, None]
        columns = np.ascontiguousarray(sample.T)
        sketches = np.random.default_rng(0).normal(
            size=(len(sample), 16 if n_columns < 256 else 32)
        )
        for _ in range(2):
            directions = _orthonormal(backend, _product(backend, columns, sketches))
            sketches = _product(backend, sample, directions)
        if np.median((sketches**2).sum(axis=1)) < _LEAST_SHARE:
            return None
        # A second pass removes the first one's rounding.
        return cls(bound, _orthonormal(backend, directions))

    def sketch(self, backend: Backend, rows: HostArray) -> tuple[HostArray, HostArray]:
        """The sketches, and an order in which neighbouring ones are alike."""
        sketches = _product(backend, rows, self._directions, self._centre)
        if len(rows) <= BLOCK_ROWS:
            return sketches, np.arange(len(rows), dtype=np.int32)
        return sketches, Tree(
            backend, sketches[:, :LEADING], Metric.EUCLIDEAN, 2 * BLOCK_ROWS
        ).order


def _orthonormal(backend: Backend, vectors: HostArray) -> HostArray:
    """Columns with the same span. Where those are dependent, some come out shorter than 1."""
    gram = _product(backend, vectors.T, vectors)
    gram += _RIDGE * (gram.trace() + 1) * np.eye(len(gram))
    return _product(backend, vectors, inverse_factors(backend, gram[None])[0][0])


def _product(
    backend: Backend, rows: HostArray, matrix: HostArray, centre: HostArray | None = None
) -> HostArray:
    """(rows - centre) @ matrix, for a multiple of 16 columns. BLAS would need a float64 copy of
    the rows, and leave its threads spinning through the scan."""
    rows, out = read_only(np.ascontiguousarray(rows)), np.empty((len(rows), matrix.shape[1]))
    centre = np.zeros(len(matrix)) if centre is None else centre

    def work(start: int, stop: int) -> None:
        scratch = np.empty((_BAND, len(matrix)))
        _multiply(rows[start:stop], centre, matrix, scratch, out[start:stop])

    run_spans(work, len(rows), matrix.size, backend.n_threads)
    return out


@kernel
def _multiply(
    rows: HostArray, centre: HostArray, matrix: HostArray, scratch: HostArray, out: HostArray
) -> None:
    (depth, count), centred = matrix.shape, pointer(scratch)
    for first in range(0, len(rows), _BAND):
        height, products = min(_BAND, len(rows) - first), pointer(out[first])
        for at in range(height):
            row, target = pointer(rows[first + at]), pointer(scratch[at])
            for column in range(depth):
                target[column] = row[column] - pointer(centre)[column]
        multiply(
            height, count, depth, centred, depth, 1, pointer(matrix), count, products, count, False
        )
