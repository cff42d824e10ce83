"""The filter on tensor cores, and the check that a card takes before it is trusted with it."""

from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuml._warnings import warn
from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.distance.knn.bounds import ErrorBound, Metric
from gpuml.kernels.distance.knn.cuda_halves import (
    GROUP,
    LARGEST,
    SLACK,
    TILE,
    Errors,
    Halves,
    pack_halves,
)
from gpuml.kernels.distance.packing import AffineScaler, largest_coordinate
from gpuml.runtime import cards
from gpuml.runtime.backend import Array, Backend, DeviceWarning, HostArray, to_host

SOURCE = Path(__file__).with_name("tensor_filter.cu")
_MOST_HELD_STEPS = 8
VARIANTS = [{"STEPS": steps} for steps in range(0, _MOST_HELD_STEPS + 1, 2)]
_THREADS, _WARPS = 128, 4
_RESIDENT_WARPS, _WAVES = 8, 4
_FEWEST_COLUMNS, _FEWEST_CELLS = 12, 2**18  # Below either, products are little of the work.
_SAMPLE_ROWS = 255
_MOST_BLURRED = 128  # rows for each query: half of the room that any list has to spare
_LONGEST_RUN = 4096  # rows, so that those of all resident warps fit in L2


class TensorFilter(NamedTuple):
    bound: ErrorBound
    rows: Halves
    speed: int = 2
    """Over the plain filter's, on the slowest card."""

    @classmethod
    def of(cls, backend: Backend, rows: Array, bound: ErrorBound, order: Array) -> "TensorFilter":
        return cls(bound, pack_halves(backend, rows, bound, _step_count(rows.shape[1]), order))

    @property
    def distance_scale(self) -> float:
        return self.bound.distance_scale * (1 + SLACK * (self.bound.metric != Metric.INNER_PRODUCT))

    def pack(self, backend: Backend, queries: Array) -> Halves:
        return pack_halves(backend, queries, self.bound, self.rows.words.shape[1], None)

    def list_candidates(
        self, backend: Backend, queries: Halves, start: int, stop: int, lists: dict[str, Any]
    ) -> None:
        n_groups, n_steps = len(queries.offsets) // GROUP, self.rows.words.shape[1]
        n_runs = blocks_for(_WAVES * _RESIDENT_WARPS * multiprocessor_count(backend), n_groups)
        run_length = min(GROUP * blocks_for(stop - start, GROUP * n_runs), _LONGEST_RUN)
        Kernel(SOURCE, "filter_halves", STEPS=n_steps * (n_steps <= _MOST_HELD_STEPS)).launch(
            backend,
            blocks_for(n_groups * blocks_for(stop - start, run_length), _WARPS),
            _THREADS,
            row_words=self.rows.words,
            offsets=self.rows.offsets,
            query_words=queries.words,
            n_steps=n_steps,
            n_groups=n_groups,
            run_length=run_length,
            start=start,
            stop=stop,
            lists=lists,
        )


def _step_count(n_columns: int) -> int:
    return 2 * blocks_for(n_columns, 2 * TILE)


def suits_tensor_cores(backend: Backend, rows: Array, bound: ErrorBound) -> bool:
    """Whether they would be faster, and pass the known-answer test of the kernel for this width."""
    if bound.metric == Metric.MANHATTAN:
        return False
    if rows.shape[1] < _FEWEST_COLUMNS or rows.size < _FEWEST_CELLS:
        return False
    n_steps = min(_step_count(rows.shape[1]), _MOST_HELD_STEPS + 2)
    is_sharp = _blurred_share(rows, bound) * len(rows) <= _MOST_BLURRED
    return is_sharp and _passes(backend.xp, backend.gpu_index, n_steps)


def _blurred_share(rows: Array, bound: ErrorBound) -> float:
    """Of a sample's pairs, those that lie within this filter's margin but not within the plain
    one's, as in very tight clusters."""
    sample = to_host(rows[:: blocks_for(len(rows), _SAMPLE_ROWS)]).astype(np.float64)
    if bound.metric == Metric.COSINE:
        lengths = np.linalg.norm(sample, axis=1, keepdims=True)
        sample /= np.where(lengths > 0, lengths, 1)
    largest = largest_coordinate(np.float32)
    sample = np.clip((sample - to_host(bound.scaler.centre)) * bound.scale, -largest, largest)
    clipped = np.clip(sample, -LARGEST, LARGEST)

    def is_within(points: HostArray, share: float) -> Any:
        norms = np.square(points).sum(axis=1) * (1 - share)
        return norms[:, None] + norms <= 2 * points @ points.T

    is_blurred = is_within(clipped, Errors.of(bound).usual_share)
    return float(np.mean(is_blurred & ~is_within(sample, bound.errors()[0])))


@cache
def _passes(cupy: Any, gpu_index: int, n_steps: int) -> bool:
    backend = Backend(cupy, gpu_index, 1)
    try:
        if _lists_the_right_rows(backend, TILE * n_steps):
            return True
        fault = "a wrong sum"
    except Exception as error:  # The compiler's failures and the driver's share no base class.
        if cards.is_out_of_memory(error):
            raise
        fault = cards.first_line(error)
    warn(
        f"The tensor cores of {backend.name} fail their known-answer test ({fault}), so the "
        "neighbour search does without them. It is as exact, but slower.",
        DeviceWarning,
    )
    return False


def _lists_the_right_rows(backend: Backend, n_columns: int) -> bool:
    """Each row is a query twice, with a threshold just above its own F and with one just below.

    The products have one sign and many sizes, so that what a card cuts off adds up. It may cost
    half of what the bound allows.
    """
    xp, random = backend.xp, np.random.default_rng(0)
    sizes = random.uniform(1, 2, (GROUP, n_columns)) * 2.0 ** random.integers(-5, 1, n_columns)
    rows = (sizes * random.choice([-1, 1], sizes.shape)).astype(np.float16).astype(np.float32)
    scaler = AffineScaler(np.zeros(n_columns), np.ones(n_columns)).on(backend)
    bound = ErrorBound(Metric.EUCLIDEAN, scaler, 1.0)
    order = random.permutation(GROUP).astype(np.int32)
    norms = np.square(rows[order], dtype=np.float64).sum(axis=1)
    sums, allowed = -norms * (1 + Errors.of(bound).relative), 5 * (n_columns + 4) * 2.0**-23 * norms
    found = xp.zeros((2, 2 * GROUP), np.int32)
    lists = {
        "thresholds": backend.asarray(np.append(sums + allowed, sums - allowed), np.float32),
        "counts": found[0],
        "places": found[1],
        "n_queries": 2 * GROUP,
        "capacity": 1,
    }
    screen = TensorFilter.of(backend, backend.asarray(rows), bound, backend.asarray(order))
    queries = screen.pack(backend, backend.asarray(rows[np.tile(order, 2)]))
    screen.list_candidates(backend, queries, 0, GROUP, lists)
    counts, places = to_host(found).tolist()
    return bool(counts == [1] * GROUP + [0] * GROUP and places[:GROUP] == list(range(GROUP)))
