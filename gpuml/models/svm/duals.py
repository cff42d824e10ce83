"""The dual problems of all five SVMs in one form, and the loop that solves them together."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuml.kernels.svm import smo
from gpuml.kernels.svm.kernel_matrix import Gram
from gpuml.models.svm.class_blocks import Sides
from gpuml.models.svm.gradients import FromBlocks, FromCache, Scoring
from gpuml.runtime.backend import Backend, HostArray, to_host

_BLOCK_SHARE = 16  # of the memory budget, for the kernel matrices of working sets
_PATIENCE = 3  # rounds without a step before rounding is taken to have stopped the solver


@dataclass(frozen=True)
class Problems:
    sides: Sides
    limits: HostArray
    targets: HostArray
    start: HostArray | None = None
    n_parts: int = 1


@dataclass(frozen=True)
class Solution:
    values: HostArray
    levels: HostArray
    """(problems, parts): the score that the free variables share, which gives the intercept."""
    steps: HostArray
    gaps: HostArray


def set_size(backend: Backend, sides: Sides) -> int:
    return smo.set_size(backend, sides.most_variables, len(sides.pairs))


def solve(
    backend: Backend,
    gram: Gram,
    dtype: Any,
    problems: Problems,
    rules: smo.Rules,
    cache_bytes: float,
    advance: Callable[[int], None],
) -> Solution:
    """Each round, every unfinished problem improves a working set of its variables."""
    xp, sides = backend.xp, problems.sides
    n_problems, n_variables = len(sides.pairs), len(problems.limits)
    size = set_size(backend, sides)
    duals = smo.Duals(
        bounds=xp.asarray(sides.bounds),
        first_rows=xp.asarray(sides.first_rows),
        limits=xp.asarray(problems.limits),
        values=xp.zeros(n_variables) if problems.start is None else xp.asarray(problems.start),
        scores=xp.asarray(problems.targets.copy()),
        taken=xp.zeros(n_variables, np.uint8),
        gaps=xp.full(n_problems, np.inf),
        steps=xp.zeros(n_problems, np.int64),
    )
    members, rows = (xp.zeros((n_problems, size), np.int32) for _ in range(2))
    sets = smo.WorkingSets(members, rows, xp.zeros(n_problems, np.int32), xp.zeros(rows.shape))
    batch = max(1, backend.memory_budget() // (_BLOCK_SHARE * size**2 * np.dtype(dtype).itemsize))
    scoring: Scoring
    if sides.most_variables <= size:
        scoring = FromBlocks(backend, gram, sides, duals, batch)
    else:
        scoring = FromCache(backend, gram, sides, duals, dtype, cache_bytes)
    if problems.start is not None:
        scoring.start(problems.start, size)

    n_steps = n_idle = 0
    while n_idle < _PATIENCE:
        smo.choose_sets(backend, duals, sets, rules)
        n_members, so_far = xp.stack([sets.sizes.sum(dtype=np.int64), duals.steps.sum()]).tolist()
        advance(so_far - n_steps)
        n_idle, n_steps = n_idle + 1 if so_far == n_steps else 0, so_far
        if n_members == 0:
            break
        for first in range(0, n_problems, batch):
            own = slice(first, first + batch)
            blocks = gram.blocks(sets.rows[own], sets.sizes[own])
            smo.solve_sets(backend, duals, sets, rules, first, blocks)
            scoring.after_batch(first, sets.changes[own], blocks)
        scoring.after_round(sets)
    values, scores = to_host(duals.values), to_host(duals.scores)
    if not np.isfinite(scores).all():
        raise ValueError(
            f"The kernel's values overflow {np.dtype(dtype)}. Scale X, or lower gamma or degree."
        )
    levels = _levels(problems, values, scores)
    return Solution(values, levels, to_host(duals.steps), to_host(duals.gaps))


def _levels(problems: Problems, values: HostArray, scores: HostArray) -> HostArray:
    """The mean score of the free variables, or else the middle of the range that is optimal."""
    sides = problems.sides

    def per_part(operation: Any, terms: HostArray, nothing: float) -> Any:
        reduced = sides.reduce(operation, terms, nothing)
        return reduced if problems.n_parts == 2 else operation.reduce(reduced, 1, keepdims=True)

    is_zero, is_full = values == 0, np.abs(values) >= problems.limits
    is_free = ~(is_zero | is_full)
    n_free = per_part(np.add, is_free, 0.0)
    levels: HostArray = per_part(np.add, scores * is_free, 0.0) / np.maximum(n_free, 1)
    if n_free.all():
        return levels
    can_rise = is_zero == (sides.signs > 0)
    high = per_part(np.maximum, np.where(can_rise, scores, -np.inf), -np.inf)
    low = per_part(np.minimum, np.where(can_rise, np.inf, scores), np.inf)
    middles = (np.where(np.isinf(high), low, high) + np.where(np.isinf(low), high, low)) / 2
    return np.where(n_free > 0, levels, middles)
