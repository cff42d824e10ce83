"""A block of 64 rows takes each tour together, a row to a SIMD lane and to a bit of each mask."""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, pointers
from gpuml.kernels._cpu.jit import helper, inlined, kernel, read_only
from gpuml.kernels._cpu.simd import (
    Vector,
    VectorType,
    accumulate,
    aligned,
    aligned_zeros,
    at_most,
    fma,
    lane_count,
    load,
    padded,
    store,
    where,
    wide_zeros,
)
from gpuml.kernels.trees.forest import IS_SUBSET, MISSING_LEFT, SUBSET_WORDS
from gpuml.kernels.trees.shap.tours import IS_LEAF, IS_RIGHT, Edges, Tours
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import new_stop_flag, run_tasks, spans

_BLOCK = 64
_FEWEST_ROWS = 32  # Fewer take as long, since they fill no vector.
_STEPS_IN_A_TASK = 2**24  # summed over its rows: some tens of milliseconds


class _Work(NamedTuple):
    """One thread's arrays. The last axis of the first four is the block's rows."""

    columns: HostArray
    """(features, rows)"""
    credits: HostArray
    """(outputs, features, rows)"""
    products: HostArray
    """(levels, points, rows): down to the node at each level, with the quadrature's weights."""
    sums: HostArray
    """Likewise: over the leaves below it that have been visited."""
    goes_left: HostArray
    """By level, a bit for each row."""
    passes: HostArray
    """By level: the rows that pass the edge's test, and all above it on the same feature."""
    factors: HostArray
    """(points / 8, 4, 8): see `_edge_factors`."""


def shap_values(backend: Backend, tours: Tours, X: HostArray) -> HostArray:
    n_features, n_outputs = X.shape[1], len(tours.expected)
    values = np.empty((len(X), n_features, n_outputs))
    stack, stop = (tours.n_levels, tours.most_points, _BLOCK), new_stop_flag()

    def explain(span: tuple[int, int]) -> None:
        rows = slice(span[0] * _FEWEST_ROWS, span[1] * _FEWEST_ROWS)
        work = _Work(
            aligned_zeros((n_features, _BLOCK), np.float64),
            aligned_zeros((n_outputs, n_features, _BLOCK), np.float64),
            *(aligned_zeros(stack, np.float64) for _ in range(2)),
            *np.full((2, tours.n_levels), -1, np.int64),
            aligned((4 * padded(tours.most_points, np.float64),), np.float64),
        )
        own = read_only(np.ascontiguousarray(X[rows], np.float64))
        _explain_rows(tours, own, work, values[rows], stop)

    cost = _FEWEST_ROWS * (len(tours.steps) + n_features * n_outputs)
    most = max(_STEPS_IN_A_TASK // cost, 2 * _BLOCK // _FEWEST_ROWS)
    tasks = spans(-(-len(X) // _FEWEST_ROWS), backend.n_threads, most // 64, most)
    run_tasks(explain, tasks, backend.n_threads, stop if most * cost > _STEPS_IN_A_TASK else None)
    return values


@kernel
def _explain_rows(
    tours: Tours, X: HostArray, work: _Work, values: HostArray, stop: HostArray
) -> None:
    _, n_features, n_outputs = values.shape
    for first in range(0, len(X), _BLOCK):
        n_rows = min(len(X) - first, _BLOCK)
        for row in range(n_rows):
            for feature in range(n_features):
                work.columns[feature, row] = X[first + row, feature]
        for tour in range(len(tours.outputs)):
            if stop[0]:
                return
            credits = advance(pointer(work.credits), tours.outputs[tour] * n_features * _BLOCK)
            _take_tour(
                pointers(tours), pointers(tours.edges), tour, n_rows, pointers(work), credits
            )
        for feature in range(n_features):
            for output in range(n_outputs):
                for row in range(n_rows):
                    values[first + row, feature, output] = work.credits[output, feature, row]
                    work.credits[output, feature, row] = 0


@helper
def _take_tour(
    tours: Tours, edges: Edges, tour: int, n_rows: int, work: _Work, credits: Pointer
) -> None:
    zeros, n_points = wide_zeros(work.sums), np.int64(tours.n_points[tour])
    width, level_size = lane_count(zeros), n_points * _BLOCK
    points = advance(tours.points, tours.first_point[tour])
    for at in range(0, level_size, width):
        weight = tours.weights[tours.first_point[tour] + at // width % n_points]
        store(work.products, at, zeros + weight)
        store(work.sums, at, zeros)
    for at in range(tours.starts[tour], tours.starts[tour + 1]):
        step = tours.steps[at]
        node = step if step >= 0 else ~step
        flags, level = edges.flags[node], np.int64(edges.level[node])
        descends = step >= 0 and not flags & IS_LEAF
        if descends:
            work.goes_left[level] = _goes_left(tours, edges, node, n_rows, work)
            if level == 0:
                continue
        passed = work.passes[edges.earlier_level[node]]
        passes = passed & (work.goes_left[level - 1] ^ (-1 if flags & IS_RIGHT else 0))
        work.passes[level] = passes
        share, value = edges.share[node], tours.step_values[at] if flags & IS_LEAF else 1.0
        _edge_factors(points, n_points, edges.earlier_share[node], share, value, work.factors)
        for lane in range(0, n_rows, width):
            is_in, was_in = _lanes_of(passes >> lane, zeros), _lanes_of(passed >> lane, zeros)
            above, credit = (level - 1) * level_size + lane * n_points, zeros
            for point in range(n_points):
                factors = advance(work.factors, (point >> 3) * 32 + (point & 7))
                if step >= 0:
                    failing = where(was_in, zeros + factors[8], share * value)
                    term = load(work.products, above, zeros) * where(is_in, factors[0], failing)
                else:
                    term = load(work.sums, above + level_size, zeros)
                if descends:
                    store(work.products, above + level_size, term)
                    store(work.sums, above + level_size, zeros)
                else:
                    accumulate(work.sums, above, term)
                    credit = fma(term, where(is_in, zeros + factors[16], factors[24]), credit)
                above += width
            if not descends:
                place = np.int64(edges.feature[node]) * _BLOCK + lane
                accumulate(credits, place, where(was_in, credit, 0.0))


@inlined
def _edge_factors(
    points: Pointer, n_points: int, earlier: float, share: float, value: float, factors: Pointer
) -> None:
    """For a row that passed the earlier tests on the edge's feature: the factor on the product if
    it passes this one too, and if it fails; then the change in g in both cases. For any other row
    the factor is `share`, and g stays."""
    z = earlier * share
    for first in range(0, n_points, 8):
        t = load(points, first)
        rest = 1.0 - t
        f, earlier_f = fma(rest, z, t), fma(rest, earlier, t)
        inverse = 1.0 / (earlier_f * f * rest)
        over_earlier = inverse * f * rest * value
        store(factors, 4 * first, f * over_earlier)
        store(factors, 4 * first + 8, rest * z * over_earlier)
        store(factors, 4 * first + 16, inverse * rest * (earlier - z))
        store(factors, 4 * first + 24, inverse * f * -1.0)


@inlined
def _goes_left(tours: Tours, edges: Edges, node: int, n_rows: int, work: _Work) -> int:
    column = advance(work.columns, np.int64(edges.tested[node]) * _BLOCK)
    zeros, flags, threshold = wide_zeros(column), edges.flags[node], edges.threshold[node]
    left = present = 0
    for lane in range(0, n_rows, lane_count(zeros)):
        values = load(column, lane, zeros)
        left |= at_most(values, threshold) << lane
        present |= at_most(values, np.inf) << lane
    if flags & IS_SUBSET:
        words, left = advance(tours.subsets, int(threshold) * SUBSET_WORDS), 0
        for row in range(n_rows):
            category = int(np.ceil(column[row] if 0 <= column[row] <= 255 else 0.0))
            left |= (np.int64(words[category >> 5]) >> (category & 31) & 1) << row
    return left | ~present if flags & MISSING_LEFT else left & present


@intrinsic  # type: ignore[untyped-decorator]
def _lanes_of(_: Any, bits: Any, like: Any) -> Vector:
    """The lowest bits as a mask for `where`."""
    mask = VectorType(like.dtype, like.count, is_mask=True)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.trunc(values[0], ir.IntType(like.count)), mask.llvm())

    return mask(types.int64, like), emit
