"""Wide rows projected onto the few directions along which they vary most.

A projection lengthens no distance, so rows whose sketches are out of a query's reach are out of
reach themselves. It is computed in float64, whose errors vanish in what the float32 allowance of
`bounds.py` has to spare. Any directions give the right answer; good ones spare most of a scan.
"""

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels._cpu.pack_tiles import TILE, sum_products
from gpuml.kernels.distance.knn.bounds import Gauge, Metric
from gpuml.kernels.distance.knn.cpu_tree import Tree
from gpuml.kernels.distance.packing import Frame, largest_coordinate
from gpuml.kernels.gaussian.cholesky import inverse_factors
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

LEADING = 8
"""The directions by which similar rows are put side by side."""
_FEWEST_ROWS = 4096
_FEWEST_COLUMNS = 96
_SAMPLE_ROWS = 512
_LEAST_SHARE = 0.5  # of a typical row's size, that its sketch must hold
_RIDGE = 1e-10


class Sketcher:
    def __init__(self, gauge: Gauge, directions: HostArray) -> None:
        count = directions.shape[1]
        self._centre, self._directions = gauge.frame.centre, directions
        self.gauge = gauge._replace(frame=Frame(np.zeros(count), np.full(count, gauge.scale)))

    @classmethod
    def of(cls, backend: Backend, rows: HostArray, gauge: Gauge) -> "Sketcher | None":
        """None where sketches would not pay."""
        n_rows, n_columns = rows.shape
        if gauge.metric != Metric.EUCLIDEAN or n_rows < _FEWEST_ROWS or n_columns < _FEWEST_COLUMNS:
            return None
        sample = (rows[:: n_rows // _SAMPLE_ROWS] - gauge.frame.centre) * gauge.scale
        sample = sample.clip(-largest_coordinate(np.float32), largest_coordinate(np.float32))
        # Rows of one length, so that no outlier takes a direction for itself.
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
        return cls(gauge, _orthonormal(backend, directions))

    def sketch(self, backend: Backend, rows: HostArray) -> tuple[HostArray, HostArray]:
        """The sketches, and an order in which neighbouring ones are alike."""
        sketches = _product(backend, rows, self._directions, self._centre)
        if len(rows) <= TILE:
            return sketches, np.arange(len(rows), dtype=np.int32)
        return sketches, Tree(backend, sketches[:, :LEADING], Metric.EUCLIDEAN, 2 * TILE).order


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

    def work(span: tuple[int, int]) -> None:
        _multiply(rows, centre, matrix, *span, np.zeros((len(matrix), TILE)), out)

    tasks = spans(len(rows), backend.n_threads, 2**22 // matrix.size, 2**30 // matrix.size)
    run_tasks(work, tasks, backend.n_threads)
    return out


@kernel
def _multiply(
    rows: HostArray,
    centre: HostArray,
    matrix: HostArray,
    start: int,
    stop: int,
    gaps: HostArray,
    out: HostArray,
) -> None:
    (depth, count), zero = matrix.shape, packs.narrow_zeros(out)
    for first in range(start, stop, TILE):
        n_here = min(TILE, stop - first)
        for at in range(n_here):
            row = advance(pointer(rows), (first + at) * depth)
            for column in range(depth):
                pointer(gaps)[column * TILE + at] = row[column] - pointer(centre)[column]
        for left in range(0, count, simd.lane_count(zero)):
            sums = sum_products(
                zero, pointer(gaps), TILE, advance(pointer(matrix), left), count, depth
            )
            for at in range(TILE):
                if at < n_here:
                    simd.store(pointer(out), (first + at) * count + left, sums[at])
