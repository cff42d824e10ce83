"""The loop over epochs, and what ends it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.progress import progress_bar
from gpuml.models._dense.examples import ExampleSet
from gpuml.models.neural_network.solvers import Annealing, Minibatches, Rprop, Solver, Training
from gpuml.runtime.backend import Array
from gpuml.runtime.blas import serial_blas

_DIVERGENCE_FACTOR = 100  # times the loss that training began with, or times 1 if that is more


@dataclass
class Run:
    weights: Array
    """The last, or those with the best validation score."""
    losses: list[float] = field(default_factory=list)
    scores: list[float] = field(default_factory=list)
    has_converged: bool = False


def run_epochs(
    model: Any,
    training: Training,
    random: np.random.Generator,
    n_epochs: int,
    validate: Callable[[Array], float] | None,
) -> Run:
    """Train with the solver and the settings that `model` names."""
    solver, is_opencvs = _solver(model, training, random), model.solver in ("rprop", "backprop")
    patience, run = (
        _Patience(model, from_best=bool(validate) or not is_opencvs),
        Run(training.weights),
    )
    start, bar = training.weights.copy(), progress_bar(n_epochs, "epoch", shown=bool(model.verbose))
    with bar as advance, serial_blas(), np.errstate(over="ignore", invalid="ignore"):
        solver.prepare_epoch()
        while len(run.losses) < n_epochs and not run.has_converged:
            loss = solver.run_epoch()
            if len(run.losses) + 1 < n_epochs:
                solver.prepare_epoch()
            run.losses.append(float(loss))
            if not math.isfinite(run.losses[-1]):
                raise _divergence(run)
            training.n_rows_seen += training.n_rows
            if validate:
                run.scores.append(validate(training.weights))
                if np.argmax(run.scores) == len(run.scores) - 1:
                    run.weights = training.weights.copy()
            is_exhausted = patience.is_exhausted(-run.scores[-1] if validate else run.losses[-1])
            run.has_converged = solver.is_finished or (is_exhausted and not solver.lower_rate())
            advance(1)
        if run.losses[-1] > _DIVERGENCE_FACTOR:
            first, last = (float(training.mean_loss(weights)) for weights in (start, run.weights))
            if not last <= _DIVERGENCE_FACTOR * max(first, 1):
                raise _divergence(run)
    return run


def _divergence(run: Run) -> ValueError:
    return ValueError(
        f"Training had diverged by epoch {len(run.losses)}. Lower learning_rate_init or "
        "rprop_step_init, or scale the data."
    )


def _solver(model: Any, training: Training, random: np.random.Generator) -> Solver:
    name = params.choice("solver", model.solver, ("adam", "sgd", "backprop", "rprop", "anneal"))
    if name == "rprop":
        return Rprop(model, training)
    return (Annealing if name == "anneal" else Minibatches)(model, training, random)


def hold_out(
    examples: ExampleSet, fraction: Any, random: np.random.Generator
) -> tuple[ExampleSet, ExampleSet]:
    """Rows to train on and rows to validate on."""
    share = checks.positive("validation_fraction", fraction, 1)
    order = random.permutation(examples.n_rows)
    if examples.take(order[:1]).targets.size == 1:
        # Evenly spaced rows then hold each class in proportion.
        order = order[np.argsort(examples.all_targets().ravel()[order], kind="stable")]
    n_held = math.ceil(share * len(order))
    if not 2 <= n_held < len(order):
        raise ValueError(
            f"validation_fraction={share} of {len(order)} rows must hold out two rows or more "
            "and leave some to train on."
        )
    held_out = ((np.arange(n_held) + 0.5) * len(order) / n_held).astype(np.int64)
    return examples.split(order[held_out])


class _Patience:
    """Counts the epochs in a row that bring less than `tol`."""

    def __init__(self, model: Any, *, from_best: bool) -> None:
        """OpenCV's solvers compare a loss with the last, not the best, and "backprop" compares
        the first with zero."""
        self._tol, self._from_best = params.real_number("tol", model.tol, 0), from_best
        self._allowed = model.n_iter_no_change
        if self._allowed != np.inf:
            params.whole_number("n_iter_no_change", self._allowed, 0)
        starts_at_zero = model.solver == "backprop" and not from_best
        self._reference, self._count = 0.0 if starts_at_zero else np.inf, 0

    def is_exhausted(self, loss: float) -> bool:
        gain = self._reference - loss if self._from_best else abs(self._reference - loss)
        self._reference = min(self._reference, loss) if self._from_best else loss
        self._count = self._count + 1 if gain < self._tol else 0
        is_exhausted = bool(self._count > self._allowed)
        self._count *= not is_exhausted
        return is_exhausted
