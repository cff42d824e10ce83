"""An interior-point solver for the duals on which SMO crawls: those of a linear or polynomial
kernel on unscaled columns, whose matrix has a low rank and a huge condition number.

It is Mehrotra's predictor-corrector method on a pivoted Cholesky factor of the kernel matrix, in
float64. Its few dozen iterations do not depend on the condition number.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gpuml.kernels.svm.kernel_matrix import LINEAR, POLY, KernelFunction
from gpuml.kernels.svm.smo import Duals, Settings
from gpuml.models.svm.duals import Problems
from gpuml.runtime.backend import Array, Backend, HostArray, to_host
from gpuml.runtime.blas import serial_blas

_MAX_WORK = 2**30  # variables times the square of the rank, which an iteration's time follows
_BYTES_PER_CELL = 48  # of the factor, with its scaled copy and the QR decomposition's
# It takes over once SMO has run for this many steps, and for about as long as it would itself.
_MIN_SMO_STEPS, _WORK_PER_SMO_STEP = 200_000, 4
_MAX_ITERATIONS, _TO_BOUNDARY = 100, 0.995
_EPSILON = float(np.finfo(float).eps)


class InteriorPointFallback:
    """Called between SMO's rounds. Once a problem has cost SMO about as much time as this method
    needs, it solves that problem, and replaces SMO's point if its own is better."""

    def __init__(
        self,
        backend: Backend,
        function: KernelFunction,
        rows_at: Callable[[HostArray], Array],
        problems: Problems,
        settings: Settings,
    ) -> None:
        """`function` must pass `is_polynomial`, and `rows_at` gives training rows in float64."""
        self._backend, self._rows_at = backend, rows_at
        self._problems, self._settings = problems, settings
        self._function = KernelFunction(POLY, 1.0, 0.0, 1) if function.kind == LINEAR else function
        self._due: HostArray | None = None
        self.steps_written_off = np.zeros(len(problems.layout.pairs), np.int64)
        """Counted as taken, to stop SMO where even float64 cannot reach the tolerance."""

    def __call__(self, duals: Duals, n_steps: int) -> None:
        if n_steps < _MIN_SMO_STEPS:
            return
        if self._due is None:
            self._due = self._steps_before_fallback()
        is_due = (to_host(duals.steps) >= self._due) & (
            to_host(duals.gaps) > self._settings.tolerance
        )
        for problem in np.flatnonzero(is_due).tolist():
            self._due[problem] = np.inf
            with serial_blas(), np.errstate(all="ignore"):
                self._solve(duals, problem)

    def _steps_before_fallback(self) -> HostArray:
        sizes, degree = np.diff(self._problems.layout.offsets[::2]), min(self._function.degree, 99)
        n_monomials = math.comb(self._rows_at(np.arange(0)).shape[1] + degree, degree)
        work = sizes * np.minimum(sizes, min(n_monomials, _MAX_WORK)).astype(float) ** 2
        steps = np.minimum(work / _WORK_PER_SMO_STEP, self._settings.max_steps // 2)
        return np.asarray(np.maximum(steps, _MIN_SMO_STEPS))

    def _solve(self, duals: Duals, problem: int) -> None:
        xp, layout = self._backend.xp, self._problems.layout
        span = slice(*layout.offsets[[2 * problem, 2 * problem + 2]].tolist())
        factor = _kernel_factor(self._backend, self._function, self._rows_at(layout.rows[span]))
        if factor is None:
            return
        is_side = xp.asarray(np.stack([layout.signs[span] < 0, layout.signs[span] > 0]))
        bounds = is_side * xp.stack([-duals.costs[span], duals.costs[span]])
        parts = is_side * 1.0 if self._problems.n_constraints == 2 else xp.ones((1, len(factor)))
        targets = xp.asarray(self._problems.targets[span])

        def measured(values: Array) -> tuple[float, Array, Array]:
            residuals = targets - factor @ (values @ factor)
            highest = xp.where(parts * (values < bounds[1]), residuals, -np.inf).max(axis=1)
            lowest = xp.where(parts * (values > bounds[0]), residuals, np.inf).min(axis=1)
            return float((highest - lowest).max()), values, residuals

        best = start = measured(duals.values[span])
        totals, tolerance = parts @ duals.values[span], self._settings.tolerance
        for values in _iterates(xp, factor, targets, bounds, parts, totals):
            is_feasible = xp.abs(parts @ values - totals).max() <= 1e-9 * xp.abs(values).sum()
            if is_feasible and (found := measured(values))[0] < best[0]:
                best = found
            elif best[0] <= tolerance and best is not start:
                break
        if best is not start:
            gap, duals.values[span], duals.residuals[span] = best
            if gap > tolerance:
                left = max(self._settings.max_steps - int(duals.steps[problem]), 0)
                self.steps_written_off[problem] = left
                duals.steps[problem] += left


def is_polynomial(function: KernelFunction) -> bool:
    """Whether it is one whose matrix has a bounded rank and is positive semidefinite."""
    return function.kind == LINEAR or (function.kind == POLY and function.coef0 >= 0)


def _kernel_factor(backend: Backend, function: KernelFunction, rows: Array) -> Array | None:
    """F such that F F' is the kernel matrix to rounding, or None if it would be too wide."""
    xp, (_, gamma, coef0, degree) = backend.xp, function
    n = len(rows)
    max_rank = min(n, int((_MAX_WORK / n) ** 0.5), backend.memory_budget() // (_BYTES_PER_CELL * n))
    diagonal = (gamma * xp.square(rows).sum(axis=1) + coef0) ** degree
    columns, residuals = xp.empty((max_rank, n)), diagonal.copy()
    for rank in range(max_rank + 1):
        residuals *= residuals > 8 * (rank + 1) * _EPSILON * diagonal
        pivot = int(residuals.argmax())
        if not residuals[pivot] > 0:
            return columns[:rank].T if rank else None
        if rank < max_rank:
            column = (gamma * (rows @ rows[pivot]) + coef0) ** degree
            column -= columns[:rank, pivot] @ columns[:rank]
            columns[rank] = column / xp.sqrt(residuals[pivot])
            residuals -= xp.square(columns[rank])
            residuals[pivot] = 0
    return None


def _iterates(
    xp: Any, factor: Array, targets: Array, bounds: Array, parts: Array, totals: Array
) -> Iterator[Array]:
    """Estimates of the b that minimises |F'b|^2 / 2 - targets . b within `bounds`, which is
    (lower, upper), such that `parts` @ b is `totals`. Those near a bound are put on it."""
    signs, widths = xp.asarray([[1.0], [-1.0]]), bounds[1] - bounds[0]
    slacks, biases = xp.stack([widths / 2] * 2), xp.zeros(len(totals))
    multipliers, curvatures = None, xp.square(factor).sum(axis=1)
    values = bounds.mean(axis=0)
    for _ in range(_MAX_ITERATIONS):
        gradient = factor @ (values @ factor) - targets + biases @ parts
        if multipliers is None:
            multipliers = xp.maximum(signs * gradient, 0) + xp.abs(gradient).mean() + 1
        products = slacks * multipliers
        solve = _newton_solver(xp, factor, (multipliers / slacks).sum(axis=0), parts)
        aims = xp.zeros_like(slacks)
        for is_corrector in (False, True):
            right = (signs * aims / slacks).sum(axis=0) - gradient
            step, bias_step = solve(right, totals - parts @ values)
            slack_step = signs * step
            multiplier_step = (aims - multipliers * slack_step) / slacks - multipliers
            fall = -xp.minimum(slack_step / slacks, multiplier_step / multipliers).min()
            length = 1 / max(float(fall) / (_TO_BOUNDARY if is_corrector else 1), 1)
            moved = slacks + length * slack_step, multipliers + length * multiplier_step
            centring = ((moved[0] * moved[1]).sum() / products.sum()) ** 3
            aims = centring * products.mean() - slack_step * multiplier_step
        (slacks, multipliers), biases = moved, biases + length * bias_step
        if not float(slacks.min()) > 0:  # Rounding has ended all progress.
            return
        values = xp.where(slacks[0] < slacks[1], bounds[0] + slacks[0], bounds[1] - slacks[1])
        is_active = (slacks * curvatures < multipliers) & (slacks < 1e-6 * widths)
        yield xp.where(is_active[0], bounds[0], xp.where(is_active[1], bounds[1], values))


def _newton_solver(xp: Any, factor: Array, diagonal: Array, parts: Array) -> Any:
    """Solves (F F' + D) x + parts' y = r, parts x = s. The Woodbury identity would cancel as D
    tends to zero, so the inverse is applied as a least-squares residual."""
    scales, rank = diagonal**-0.5, factor.shape[1]
    basis = xp.linalg.qr(xp.concatenate([factor * scales[:, None], xp.eye(rank)]))[0]

    def inverse(vectors: Array) -> Array:
        rest = xp.concatenate([vectors * scales, xp.zeros((*vectors.shape[:-1], rank))], axis=-1)
        for _ in range(2):  # The second pass clears what rounding left within the span.
            rest -= (rest @ basis) @ basis.T
        return rest[..., :-rank] * scales

    responses = inverse(parts)
    inverse_schur = xp.asarray(np.linalg.pinv(np.nan_to_num(to_host(parts @ responses.T)), 0))

    def solve(right: Array, shortfall: Array) -> tuple[Array, Array]:
        free = inverse(right)
        biases = inverse_schur @ (parts @ free - shortfall)
        return free - biases @ responses, biases

    return solve
