"""A block of 64 rows takes each tour together, a row to a SIMD lane and to a bit of each mask."""

import math
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from gpuml.kernels._cpu.intrinsics import Pointer, advance, pointer, pointers, wide
from gpuml.kernels._cpu.jit import helper, inlined, kernel, read_only
from gpuml.kernels._cpu.simd import (
    Vector,
    VectorType,
    accumulate,
    aligned,
    aligned_zeros,
    at_most,
    broadcast,
    fma,
    lane_count,
    load,
    padded,
    store,
    where,
    whole_vectors,
    wide_zeros,
)
from gpuml.kernels.trees.forest import IS_SUBSET, MISSING_LEFT, SUBSET_WORDS
from gpuml.kernels.trees.shap.tours import IS_LEAF, IS_RIGHT, Edges, Tours
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import new_stop_flag, run_tasks, spans

_BLOCK = 64
_LONE_ROWS = 3  # So few go one by one.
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


class _Step(NamedTuple):
    """Along one edge: down to a split, down to a leaf and back, or up from a split."""

    is_down: bool
    descends: bool
    level: int
    passed: int
    """The rows that passed the earlier tests on the edge's feature."""
    passes: int
    earlier_share: float
    share: float
    value: float
    """A leaf's, or 1."""


def shap_values(backend: Backend, tours: Tours, X: HostArray) -> HostArray:
    n_features, n_outputs = X.shape[1], len(tours.expected)
    values = np.empty((len(X), n_features, n_outputs))
    stack, stop = (tours.n_levels, tours.most_points, _BLOCK), new_stop_flag()

    def explain(span: tuple[int, int]) -> None:
        rows = slice(span[0] * _FEWEST_ROWS, span[1] * _FEWEST_ROWS)
        work = _Work(
            aligned_zeros((n_features, _BLOCK), np.float64),
            aligned_zeros((n_outputs, n_features, _BLOCK), np.float64),
            aligned_zeros(stack, np.float64),
            aligned_zeros(stack, np.float64),
            np.full(tours.n_levels, -1),
            np.full(tours.n_levels, -1),
            aligned((4 * padded(tours.most_points, np.float64),), np.float64),
        )
        own = read_only(np.ascontiguousarray(X[rows], np.float64))
        _explain_rows(tours, own, work, values[rows], stop)

    cost = _FEWEST_ROWS * (len(tours.steps) + n_features * n_outputs)
    most = max(_STEPS_IN_A_TASK // cost, 2 * _BLOCK // _FEWEST_ROWS)
    tasks = spans(-(-len(X) // _FEWEST_ROWS), backend.n_threads, most // 64, most)
    n_cells = 2 * math.prod(stack) + (1 + n_outputs) * n_features * _BLOCK
    backend.require_memory(
        8 * n_cells * min(len(tasks), backend.n_threads), "the SHAP values' sums"
    )
    run_tasks(explain, tasks, backend.n_threads, stop if most * cost > _STEPS_IN_A_TASK else None)
    return values


@kernel
def _explain_rows(
    tours: Tours, X: HostArray, work: _Work, values: HostArray, stop: HostArray
) -> None:
    _, n_features, n_outputs = values.shape
    first = 0
    while first < len(X):
        n_rows = min(len(X) - first, _BLOCK) if len(X) - first > _LONE_ROWS else 1
        for row in range(n_rows):
            for feature in range(n_features):
                work.columns[feature, row] = X[first + row, feature]
        _take_tours(
            pointers(tours),
            pointers(tours.edges),
            len(tours.outputs),
            n_rows,
            n_features,
            pointers(work),
            pointer(stop),
        )
        for feature in range(n_features):
            for output in range(n_outputs):
                for row in range(n_rows):
                    values[first + row, feature, output] = work.credits[output, feature, row]
                    work.credits[output, feature, row] = 0
        first += n_rows


@helper
def _take_tours(
    tours: Tours,
    edges: Edges,
    n_tours: int,
    n_rows: int,
    n_features: int,
    work: _Work,
    stop: Pointer,
) -> None:
    for tour in range(n_tours):
        if stop[0]:
            return
        credits = advance(work.credits, tours.outputs[tour] * n_features * _BLOCK)
        if n_rows == 1:  # A constant, so that each call compiles to a loop of its own.
            _take_tour(tours, edges, tour, 1, work, credits)
        else:
            _take_tour(tours, edges, tour, max(n_rows, 2), work, credits)


@inlined
def _take_tour(
    tours: Tours, edges: Edges, tour: int, n_rows: int, work: _Work, credits: Pointer
) -> None:
    n_points, first_point = wide(tours.n_points[tour]), tours.first_point[tour]
    points = advance(tours.points, first_point)
    _start(advance(tours.weights, first_point), n_points, n_rows, work)
    for at in range(tours.starts[tour], tours.starts[tour + 1]):
        is_down = tours.steps[at] >= 0
        node = tours.steps[at] if is_down else ~tours.steps[at]
        flags, level = edges.flags[node], wide(edges.level[node])
        descends = is_down and not flags & IS_LEAF
        if descends:
            work.goes_left[level] = _goes_left(tours, edges, node, n_rows, work)
            if level == 0:
                continue
        passed = work.passes[edges.earlier_level[node]]
        passes = passed & (work.goes_left[level - 1] ^ -np.int64(flags & IS_RIGHT != 0))
        work.passes[level] = passes
        share, value = edges.share[node], tours.step_values[at] if flags & IS_LEAF else 1.0
        credit = advance(credits, wide(edges.feature[node]) * _BLOCK)
        step = _Step(
            is_down, descends, level, passed, passes, edges.earlier_share[node], share, value
        )
        if n_rows == 1:
            _step_alone(step, points, n_points, work, credit)
        else:
            _step_together(step, points, n_points, n_rows, work, credit)


@inlined
def _start(weights: Pointer, n_points: int, n_rows: int, work: _Work) -> None:
    zeros = wide_zeros(weights)
    for first in range(0, n_points * (n_rows == 1), 8):
        store(work.products, first, load(weights, first))
        store(work.sums, first, broadcast(weights, 0.0))
    for lane in range(0, n_rows * (n_rows > 1), lane_count(zeros)):
        for point in range(n_points):
            at = lane * n_points + point * lane_count(zeros)
            store(work.products, at, zeros + weights[point])
            store(work.sums, at, zeros)


@inlined
def _step_together(
    step: _Step, points: Pointer, n_points: int, n_rows: int, work: _Work, credits: Pointer
) -> None:
    for first in range(0, n_points, 8):
        passing, failing, passing_change, failing_change = _edge_factors(step, load(points, first))
        store(work.factors, 4 * first, passing)
        store(work.factors, 4 * first + 8, failing)
        store(work.factors, 4 * first + 16, passing_change)
        store(work.factors, 4 * first + 24, failing_change)
    zeros, level_size = wide_zeros(credits), n_points * _BLOCK
    ones = zeros + 1.0
    for lane in range(0, n_rows, lane_count(zeros)):
        passes, passed = (
            _lanes_of(step.passes >> lane, zeros),
            _lanes_of(step.passed >> lane, zeros),
        )
        above, credit = (step.level - 1) * level_size + lane * n_points, zeros
        for point in range(n_points):
            factors = advance(work.factors, (point >> 3) * 32 + (point & 7))
            others = where(passed, factors[8] * ones, step.share * step.value)
            term = _carry(step, where(passes, factors[0], others), zeros, above, level_size, work)
            if not step.descends:
                credit = fma(term, where(passes, factors[16] * ones, factors[24]), credit)
            above += lane_count(zeros)
        if not step.descends:
            accumulate(credits, lane, where(passed, credit, 0.0))


@inlined
def _step_alone(step: _Step, points: Pointer, n_points: int, work: _Work, credits: Pointer) -> None:
    """A lone row has a point in each lane. It is rounded just as in a block."""
    zeros, level_size = broadcast(credits, 0.0), whole_vectors(credits, n_points)
    passes, passed = _lanes_of(-(step.passes & 1), zeros), _lanes_of(-(step.passed & 1), zeros)
    for first in range(0, n_points, 8):
        passing, failing, passing_change, failing_change = _edge_factors(step, load(points, first))
        factor = where(passes, passing, where(passed, failing, step.share * step.value))
        term = _carry(step, factor, zeros, (step.level - 1) * level_size + first, level_size, work)
        store(work.factors, 2 * first, term)
        store(work.factors, 2 * first + 8, where(passes, passing_change, failing_change))
    if not step.descends:
        credit = zeros
        for point in range(n_points):
            factors = advance(work.factors, (point >> 3) * 16 + (point & 7))
            credit = fma(factors[0], factors[8], credit)
        store(credits, 0, load(credits, 0) + where(_lanes_of(step.passed & 1, zeros), credit, 0.0))


@inlined
def _carry(
    step: _Step, factor: Vector, zeros: Vector, above: int, level_size: int, work: _Work
) -> Vector:
    """Take the product down an edge, or return the sum that comes up it."""
    if step.is_down:
        term = load(work.products, above, factor) * factor
    else:
        term = load(work.sums, above + level_size, factor)
    if step.descends:
        store(work.products, above + level_size, term)
        store(work.sums, above + level_size, zeros)
    else:
        accumulate(work.sums, above, term)
    return term


@inlined
def _edge_factors(step: _Step, t: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """For a row that passed the earlier tests on the edge's feature: the factor on the product if
    it passes this one too, and if it fails; then the change in g in both cases. For any other row
    the factor is the edge's share, and g stays."""
    z, rest = step.earlier_share * step.share, 1.0 - t
    f = fma(rest, z, t)
    inverse = 1.0 / (fma(rest, step.earlier_share, t) * f * rest)
    over_earlier = inverse * f * rest * step.value
    passing_change = inverse * rest * (step.earlier_share - z)
    return f * over_earlier, rest * z * over_earlier, passing_change, inverse * f * -1.0


@inlined
def _goes_left(tours: Tours, edges: Edges, node: int, n_rows: int, work: _Work) -> int:
    column = advance(work.columns, wide(edges.tested[node]) * _BLOCK)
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
            left |= (wide(words[category >> 5]) >> (category & 31) & 1) << row
    return left | ~present if flags & MISSING_LEFT else left & present


@intrinsic  # type: ignore[untyped-decorator]
def _lanes_of(_: Any, bits: Any, like: Any) -> Vector:
    """The lowest bits as a mask for `where`."""
    mask = VectorType(like.dtype, like.count, is_mask=True)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.bitcast(builder.trunc(values[0], ir.IntType(like.count)), mask.llvm())

    return mask(types.int64, like), emit
