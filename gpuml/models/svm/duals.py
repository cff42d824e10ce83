"""The dual problems of all five SVMs in one form, and the loop that solves them together."""

from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuml.kernels.svm import smo
from gpuml.kernels.svm.kernel_matrix import Gram
from gpuml.models.svm.class_blocks import ClassBlocks
from gpuml.models.svm.gradients import UpdateFromBlocks, UpdateFromCache
from gpuml.models.svm.kernel_cache import KernelCache
from gpuml.runtime.backend import Backend, HostArray, to_host

_BLOCK_SHARE = 16  # of the memory budget, for the kernel matrices of working sets
_PATIENCE = 3  # rounds without a step before rounding is taken to have stopped the solver
_CLEAR_MARGIN = 10  # times the tolerance
_REFINEMENTS, _REFINEMENT_FACTOR = 2, 1e-3
_REFINEMENT_STEPS, _REFINEMENT_STEPS_PER_VARIABLE = 100_000, 20


@dataclass(frozen=True)
class Problems:
    """As `gpuml.kernels.svm.smo` states them. `targets` is t, and `start` a feasible point."""

    layout: ClassBlocks
    costs: HostArray
    targets: HostArray
    start: HostArray | None = None
    n_constraints: int = 1


@dataclass(frozen=True)
class Solution:
    values: HostArray
    rho: HostArray
    """(problems, constraints): the gradient that the free variables share, as in LIBSVM."""
    steps: HostArray
    gaps: HostArray
    has_margin: HostArray | bool = True
    """For each problem, False if its decisions are too small for the solver to resolve."""


def set_size(backend: Backend, layout: ClassBlocks) -> int:
    return smo.set_size(backend, layout.max_variables, len(layout.pairs))


def solve(
    backend: Backend,
    gram: Gram,
    dtype: Any,
    problems: Problems,
    settings: smo.Settings,
    cache_bytes: float,
    advance: Callable[[int], None],
    fallback: Callable[[smo.Duals, int], None] | None = None,
) -> Solution:
    """Each round, every unfinished problem improves a working set of its variables."""
    xp, layout, start = backend.xp, problems.layout, problems.start
    n_problems, n_variables = len(layout.pairs), len(problems.costs)
    size = set_size(backend, layout)
    duals = smo.Duals(
        offsets=xp.asarray(layout.offsets),
        first_rows=xp.asarray(layout.first_rows),
        costs=backend.asarray(problems.costs),
        values=xp.zeros(n_variables) if start is None else backend.asarray(start),
        residuals=backend.asarray(problems.targets.copy()),
        is_chosen=xp.zeros(n_variables, np.uint8),
        gaps=xp.full(n_problems, np.inf),
        steps=xp.zeros(n_problems, np.int64),
    )
    members, rows = (xp.zeros((n_problems, size), np.int32) for _ in range(2))
    sets = smo.WorkingSets(members, rows, xp.zeros(n_problems, np.int32), xp.zeros(rows.shape))
    batch = max(1, backend.memory_budget() // (_BLOCK_SHARE * size**2 * np.dtype(dtype).itemsize))
    gradient: UpdateFromBlocks | UpdateFromCache

    def run(settings: smo.Settings, n_steps: int) -> Solution:
        n_idle = 0
        while n_idle < _PATIENCE:
            smo.choose_sets(backend, duals, sets, settings)
            n_left, total = xp.stack([sets.sizes.sum(dtype=np.int64), duals.steps.sum()]).tolist()
            advance(total - n_steps)
            n_idle, n_steps = n_idle + 1 if total == n_steps else 0, total
            if n_left == 0:
                break
            for first in range(0, n_problems, batch):
                span = slice(first, first + batch)
                blocks = gram.blocks(sets.rows[span], sets.sizes[span])
                smo.solve_sets(backend, duals, sets, settings, first, blocks)
                gradient.after_batch(first, sets.changes[span], blocks)
            gradient.after_round(sets)
            if fallback:
                fallback(duals, total)
        values, residuals = to_host(duals.values), to_host(duals.residuals)
        if not np.isfinite(residuals).all():
            raise ValueError(
                f"The kernel's values overflow {np.dtype(dtype)}. "
                "Scale X, or lower gamma or degree."
            )
        rho = _rho(problems, values, residuals)
        return Solution(values, rho, to_host(duals.steps), to_host(duals.gaps).copy())

    with ExitStack() as stack:
        if layout.max_variables <= size:
            gradient = UpdateFromBlocks(backend, gram, layout, duals, batch)
        else:
            cache = KernelCache(backend, gram, layout.groups, dtype, cache_bytes)
            gradient = UpdateFromCache(backend, stack.enter_context(closing(cache)), layout, duals)
        if start is not None:
            gradient.start(start, size)
        return _refined(backend, problems, duals, settings, run)


def _refined(
    backend: Backend,
    problems: Problems,
    duals: smo.Duals,
    settings: smo.Settings,
    run: Callable[[smo.Settings, int], Solution],
) -> Solution:
    """The decisions of nu-SVC and of the one-class SVM have no natural unit: they shrink with nu.
    So where the margin is not clearly above the tolerance, the solver goes on at a finer one."""
    xp, layout = backend.xp, problems.layout
    solution = first = run(settings, 0)
    if problems.targets.any() or first.gaps.max() > settings.tolerance:
        return solution
    extra = max(_REFINEMENT_STEPS, _REFINEMENT_STEPS_PER_VARIABLE * layout.max_variables)
    settings = settings._replace(max_steps=min(settings.max_steps, int(first.steps.max()) + extra))
    for _ in range(_REFINEMENTS):
        is_unclear = _margins(solution.rho) < _CLEAR_MARGIN * settings.tolerance
        if is_unclear.any():
            duals.gaps[...] = xp.asarray(np.where(is_unclear, np.inf, 0))
            settings = settings._replace(tolerance=settings.tolerance * _REFINEMENT_FACTOR)
            solution = run(settings, int(solution.steps.sum()))
    return replace(solution, gaps=first.gaps, has_margin=_margins(solution.rho) > solution.gaps / 2)


def _margins(rho: HostArray) -> HostArray:
    margins: HostArray = np.abs(rho[:, 0] if rho.shape[1] == 1 else (rho[:, 0] - rho[:, 1]) / 2)
    return margins


def _rho(problems: Problems, values: HostArray, residuals: HostArray) -> HostArray:
    """The mean gradient of the free variables, or else the middle of the range that is optimal."""
    layout = problems.layout

    def per_part(operation: Any, terms: HostArray, identity: float) -> Any:
        reduced = layout.reduce(operation, terms, identity)
        return (
            reduced if problems.n_constraints == 2 else operation.reduce(reduced, 1, keepdims=True)
        )

    is_zero, is_at_bound = values == 0, np.abs(values) >= problems.costs
    is_free = ~(is_zero | is_at_bound)
    n_free = per_part(np.add, is_free, 0.0)
    means: HostArray = per_part(np.add, residuals * is_free, 0.0) / np.maximum(n_free, 1)
    if n_free.all():
        return -means
    can_rise = is_zero == (layout.signs > 0)
    high = per_part(np.maximum, np.where(can_rise, residuals, -np.inf), -np.inf)
    low = per_part(np.minimum, np.where(can_rise, np.inf, residuals), np.inf)
    midpoints = (np.where(np.isinf(high), low, high) + np.where(np.isinf(low), high, low)) / 2
    return -np.where(n_free > 0, means, midpoints)
