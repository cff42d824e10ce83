"""A block of 64 rows takes each tour together, a row to a SIMD lane and to a bit of each mask."""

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
    aligned_start,
    at_most,
    broadcast,
    fma,
    lane_count,
    load,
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
    """Pointers into one thread's memory. The last axis of the first four is the block's rows, but
    a lone row's `products` and `sums` lack it."""

    columns: Pointer
    """(features, rows)"""
    credits: Pointer
    """(outputs, features, rows)"""
    products: Pointer
    """(levels, points, rows): down to the node at each level, with the quadrature's weights."""
    sums: Pointer
    """Likewise: over the leaves below it that have been visited."""
    factors: Pointer
    """See `_edge_factors`. For a block, (points / 8, 4, 8) of one edge. For a lone row, (levels,
    points): the change in g along each edge above."""
    goes_left: Pointer
    """By level, a bit for each row."""
    passes: Pointer
    """By level: the rows that pass the edge's test, and all above it on the same feature."""


class _Edge(NamedTuple):
    passed: int
    """The rows that passed the earlier tests on the edge's feature."""
    passes: int
    earlier_share: float
    share: float
    value: float
    """A leaf's, or 1."""


def shap_values(backend: Backend, tours: Tours, X: HostArray) -> HostArray:
    n_features, n_outputs = X.shape[1], len(tours.expected)
    values, stop = np.empty((len(X), n_features, n_outputs)), new_stop_flag()
    n_stacked = tours.n_levels * (tours.most_points + -tours.most_points % 8)
    n_cells = ((1 + n_outputs) * n_features + 2 * n_stacked) * _BLOCK + 4 * n_stacked + 8

    def explain(span: tuple[int, int]) -> None:
        rows = slice(span[0] * _FEWEST_ROWS, span[1] * _FEWEST_ROWS)
        own, masks = read_only(np.ascontiguousarray(X[rows], np.float64)), 2 * tours.n_levels
        _explain_rows(tours, own, np.empty(n_cells), np.empty(masks, np.int64), values[rows], stop)

    cost = _FEWEST_ROWS * (len(tours.steps) + n_features * n_outputs)
    most = max(_STEPS_IN_A_TASK // cost, 2 * _BLOCK // _FEWEST_ROWS)
    tasks = spans(-(-len(X) // _FEWEST_ROWS), backend.n_threads, most // 64, most)
    backend.require_memory(
        8 * n_cells * min(len(tasks), backend.n_threads), "the SHAP values' sums"
    )
    run_tasks(explain, tasks, backend.n_threads, stop if most * cost > _STEPS_IN_A_TASK else None)
    return values


@kernel
def _explain_rows(
    tours: Tours,
    X: HostArray,
    numbers: HostArray,
    masks: HostArray,
    values: HostArray,
    stop: HostArray,
) -> None:
    _, n_features, n_outputs = values.shape
    work = _work_in(numbers, masks, n_features, n_outputs, tours.n_levels, tours.most_points)
    first = 0
    while first < len(X):
        n_rows = min(len(X) - first, _BLOCK) if len(X) - first > _LONE_ROWS else 1
        for feature in range(n_features):
            for row in range(n_rows):
                work.columns[feature * _BLOCK + row] = X[first + row, feature]
        for at in range(0, n_outputs * n_features * _BLOCK, _BLOCK):
            for lane in range(0, _BLOCK if n_rows > 1 else 1, 8):
                store(work.credits, at + lane, broadcast(work.credits, 0.0))
        _take_tours(
            pointers(tours),
            pointers(tours.edges),
            len(tours.outputs),
            n_rows,
            n_features,
            work,
            pointer(stop),
        )
        for feature in range(n_features):
            for output in range(n_outputs):
                credits = advance(work.credits, (output * n_features + feature) * _BLOCK)
                for row in range(n_rows):
                    values[first + row, feature, output] = credits[row]
        first += n_rows


@inlined
def _work_in(
    numbers: HostArray,
    masks: HostArray,
    n_features: int,
    n_outputs: int,
    n_levels: int,
    n_points: int,
) -> _Work:
    columns = aligned_start(numbers)
    credits = advance(columns, n_features * _BLOCK)
    products = advance(credits, n_outputs * n_features * _BLOCK)
    stack = n_levels * whole_vectors(columns, n_points) * _BLOCK
    sums, factors = advance(products, stack), advance(products, 2 * stack)
    passes = advance(pointer(masks), n_levels)
    passes[0] = -1
    return _Work(columns, credits, products, sums, factors, pointer(masks), passes)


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
        n_points = wide(tours.n_points[tour])
        if n_rows > 1:
            _tour_together(tours, edges, tour, n_points, n_rows, work, credits)
        elif n_points <= 8:  # A constant, so that the usual case compiles without inner loops.
            _tour_alone(tours, edges, tour, 8, work, credits)
        else:
            _tour_alone(tours, edges, tour, whole_vectors(credits, n_points), work, credits)


@inlined
def _tour_together(
    tours: Tours, edges: Edges, tour: int, n_points: int, n_rows: int, work: _Work, credits: Pointer
) -> None:
    first_point, zeros = tours.first_point[tour], wide_zeros(credits)
    for lane in range(0, n_rows, lane_count(zeros)):
        for point in range(n_points):
            at = lane * n_points + point * lane_count(zeros)
            store(work.products, at, zeros + tours.weights[first_point + point])
            store(work.sums, at, zeros)
    for at in range(tours.starts[tour], tours.starts[tour + 1]):
        is_down = tours.steps[at] >= 0
        node = tours.steps[at] if is_down else ~tours.steps[at]
        level, descends = wide(edges.level[node]), is_down and not edges.flags[node] & IS_LEAF
        if descends:
            work.goes_left[level] = _goes_left(tours, edges, node, n_rows, zeros, work)
            if level == 0:
                continue
        edge = _edge_to(tours, edges, at, node, level, work)
        for first in range(0, n_points, 8):
            factors = _edge_factors(edge, load(tours.points, first_point + first))
            store(work.factors, 4 * first, factors[0])
            store(work.factors, 4 * first + 8, factors[1])
            store(work.factors, 4 * first + 16, factors[2])
            store(work.factors, 4 * first + 24, factors[3])
        credit = advance(credits, wide(edges.feature[node]) * _BLOCK)
        _step_together(edge, is_down, descends, level, n_points, n_rows, work, credit)


@inlined
def _step_together(
    edge: _Edge,
    is_down: bool,
    descends: bool,
    level: int,
    n_points: int,
    n_rows: int,
    work: _Work,
    credits: Pointer,
) -> None:
    """Down to a split, down to a leaf and back, or up from a split."""
    zeros, level_size = wide_zeros(credits), n_points * _BLOCK
    ones = zeros + 1.0
    for lane in range(0, n_rows, lane_count(zeros)):
        passes = _lanes_of(edge.passes >> lane, zeros)
        passed = _lanes_of(edge.passed >> lane, zeros)
        above, credit = (level - 1) * level_size + lane * n_points, zeros
        for point in range(n_points):
            factors = advance(work.factors, (point >> 3) * 32 + (point & 7))
            if is_down:
                others = where(passed, factors[8] * ones, edge.share * edge.value)
                term = load(work.products, above, zeros) * where(passes, factors[0], others)
            else:
                term = load(work.sums, above + level_size, zeros)
            if descends:
                store(work.products, above + level_size, term)
                store(work.sums, above + level_size, zeros)
            else:
                accumulate(work.sums, above, term)
                credit = fma(term, where(passes, factors[16] * ones, factors[24]), credit)
            above += lane_count(zeros)
        if not descends:
            accumulate(credits, lane, where(passed, credit, 0.0))


@inlined
def _tour_alone(
    tours: Tours, edges: Edges, tour: int, n_points: int, work: _Work, credits: Pointer
) -> None:
    """A lone row has a point in each lane, padding included. It is rounded just as in a block."""
    first_point, zeros = tours.first_point[tour], broadcast(credits, 0.0)
    for first in range(0, n_points, 8):
        store(work.products, first, load(tours.weights, first_point + first))
        store(work.sums, first, zeros)
    work.goes_left[0] = _goes_left(tours, edges, tours.steps[tours.starts[tour]], 1, zeros, work)
    for at in range(tours.starts[tour] + 1, tours.starts[tour + 1]):
        is_down = tours.steps[at] >= 0
        node = tours.steps[at] if is_down else ~tours.steps[at]
        level = wide(edges.level[node])
        here = level * n_points
        if is_down:
            edge, is_leaf = (
                _edge_to(tours, edges, at, node, level, work),
                edges.flags[node] & IS_LEAF,
            )
            passes = _lanes_of(-(edge.passes & 1), zeros)
            passed = _lanes_of(-(edge.passed & 1), zeros)
            for first in range(0, n_points, 8):
                factors = _edge_factors(edge, load(tours.points, first_point + first))
                others = where(passed, factors[1], edge.share * edge.value)
                term = load(work.products, here - n_points + first)
                term *= where(passes, factors[0], others)
                store(work.products, here + first, term)
                store(work.sums, here + first, term if is_leaf else zeros)
                change = where(passes, factors[2], where(passed, factors[3], 0.0))
                store(work.factors, here + first, change)
            if not is_leaf:
                work.goes_left[level] = _goes_left(tours, edges, node, 1, zeros, work)
                continue
        credit = zeros
        for point in range(here, here + n_points):
            credit = fma(work.sums[point], work.factors[point], credit)
        for first in range(here, here + n_points, 8):
            accumulate(work.sums, first - n_points, load(work.sums, first))
        accumulate(credits, wide(edges.feature[node]) * _BLOCK, credit)


@inlined
def _edge_to(tours: Tours, edges: Edges, at: int, node: int, level: int, work: _Work) -> _Edge:
    """It also notes which rows pass."""
    flags, passed = edges.flags[node], work.passes[edges.earlier_level[node]]
    passes = passed & (work.goes_left[level - 1] ^ -np.int64(flags & IS_RIGHT != 0))
    work.passes[level] = passes
    value = tours.step_values[at] if flags & IS_LEAF else 1.0
    return _Edge(passed, passes, edges.earlier_share[node], edges.share[node], value)


@inlined
def _edge_factors(edge: _Edge, t: Vector) -> tuple[Vector, Vector, Vector, Vector]:
    """For a row that passed the earlier tests on the edge's feature: the factor on the product if
    it passes this one too, and if it fails; then the change in g in both cases. For any other row
    the factor is the edge's share, and g stays."""
    z, rest = edge.earlier_share * edge.share, 1.0 - t
    f = fma(rest, z, t)
    inverse = 1.0 / (fma(rest, edge.earlier_share, t) * f * rest)
    over_earlier = inverse * f * rest * edge.value
    passing_change = inverse * rest * (edge.earlier_share - z)
    return f * over_earlier, rest * z * over_earlier, passing_change, inverse * f * -1.0


@inlined
def _goes_left(
    tours: Tours, edges: Edges, node: int, n_rows: int, zeros: Vector, work: _Work
) -> int:
    column = advance(work.columns, wide(edges.tested[node]) * _BLOCK)
    flags, threshold = edges.flags[node], edges.threshold[node]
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
