"""One epoch of each solver."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuml.kernels.dense.mlp import Rule
from gpuml.kernels.dense.rprop_step import StepRule, rprop_step
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._dense.loss import TrainingLoss
from gpuml.runtime.backend import Array, Backend, HostArray

_DEFAULT_BATCH = 200
_SMALLEST_RATE, _RATE_DIVISOR = 1e-6, 5


@dataclass
class Training:
    """What a solver works on. `state` has two numbers for each weight, and starts at zero."""

    backend: Backend
    training_loss: TrainingLoss
    n_rows: int
    weights: Array
    state: Array
    indices: HostArray
    """Where the flat array has weights rather than padding."""
    penalised: Array
    penalty: float
    n_steps: int
    n_rows_seen: int

    def penalty_loss(self, weights: Array, n_steps: int = 1) -> Array:
        return n_steps * self.penalty / 2 * (weights * weights * self.penalised).sum()

    def mean_loss(self, weights: Array) -> Array:
        loss, _ = self.training_loss.gradient(weights)
        return (loss + self.penalty_loss(weights)) / self.n_rows


class Solver:
    @property
    def is_finished(self) -> bool:
        """Whether its own schedule has run out."""
        return False

    def prepare_epoch(self) -> None:
        """Do the host's part of the next epoch, while a GPU may still be busy with the last."""

    def run_epoch(self) -> Array:
        """Move the weights, and give the mean loss."""
        raise NotImplementedError

    def lower_rate(self) -> bool:
        """Called when the loss has stopped falling. Say whether it is worth going on."""
        return False


class Rprop(Solver):
    def __init__(self, model: Any, training: Training) -> None:
        self._training = training
        growth = params.real_number("rprop_growth", model.rprop_growth, 1)
        shrinkage = checks.positive("rprop_shrinkage", model.rprop_shrinkage, 1)
        least = params.real_number("rprop_step_min", model.rprop_step_min, 0)
        most = params.real_number("rprop_step_max", model.rprop_step_max, least)
        self._rule = StepRule(growth, shrinkage, least, most, training.penalty)
        first = checks.positive("rprop_step_init", model.rprop_step_init)
        if training.n_steps == 0:
            training.state[0] = first

    def run_epoch(self) -> Array:
        training = self._training
        arrays = training.weights, training.state, training.penalised
        loss, gradient = training.training_loss.gradient(training.weights)
        training.n_steps += 1
        return rprop_step(training.backend, *arrays, loss, gradient, self._rule) / training.n_rows


class Minibatches(Solver):
    """Adam, gradient descent with momentum, and OpenCV's online backpropagation."""

    def __init__(self, model: Any, training: Training, random: np.random.Generator) -> None:
        self._training, self._random = training, random
        self._shuffles = params.flag("shuffle", model.shuffle)
        size = _DEFAULT_BATCH if model.batch_size == "auto" else model.batch_size
        self._batch = min(params.whole_number("batch_size", size, 1), training.n_rows)
        if is_online := model.solver == "backprop":
            self._batch = 1
        self._rate = checks.positive("learning_rate_init", model.learning_rate_init)
        self._power = params.real_number("power_t", model.power_t, 0)
        schedules = ("constant", "invscaling", "adaptive")
        self._schedule = params.choice("learning_rate", model.learning_rate, schedules)
        if model.solver == "adam":
            first, second = (
                params.real_number(name, getattr(model, name), 0, 1 - 1e-12)
                for name in ("beta_1", "beta_2")
            )
            epsilon = checks.positive("epsilon", model.epsilon)
            self._schedule = "adam"
            self._rule = Rule(True, False, first, second, epsilon, training.penalty)
        else:
            is_nesterov = (
                params.flag("nesterovs_momentum", model.nesterovs_momentum) and not is_online
            )
            momentum = params.real_number("momentum", model.momentum, 0, 1)
            self._rule = Rule(False, is_nesterov, momentum, 0.0, 0.0, training.penalty, is_online)

    def prepare_epoch(self) -> None:
        self._order = np.arange(self._training.n_rows, dtype=np.int32)
        if self._shuffles:
            self._random.shuffle(self._order)

    def run_epoch(self) -> Array:
        training = self._training
        rates = self._rates(-(-training.n_rows // self._batch))
        loss = training.training_loss.descend(
            training.weights, training.state, self._rule, self._batch, self._order, rates
        )
        training.n_steps += len(rates)
        return (loss + training.penalty_loss(training.weights, len(rates))) / training.n_rows

    def lower_rate(self) -> bool:
        self._rate /= _RATE_DIVISOR
        return self._schedule == "adaptive" and self._rate * _RATE_DIVISOR > _SMALLEST_RATE

    def _rates(self, count: int) -> HostArray:
        if self._schedule == "adam":  # The running means start at zero, which this corrects.
            steps = self._training.n_steps + np.arange(1.0, count + 1)
            rates: HostArray = self._rate * np.sqrt(1 - self._rule.square_momentum**steps)
            return rates / (1 - self._rule.momentum**steps)
        power = self._power if self._schedule == "invscaling" else 0
        return np.full(count, self._rate / (self._training.n_rows_seen + 1) ** power)


class Annealing(Solver):
    """Simulated annealing. An epoch is one temperature. A move redraws one weight, and is kept
    by Metropolis's rule on the loss summed over rows. The network has the best weights so far."""

    def __init__(self, model: Any, training: Training, random: np.random.Generator) -> None:
        self._training, self._random = training, random
        self._first = checks.positive("initial_temperature", model.initial_temperature)
        self._last = checks.positive("final_temperature", model.final_temperature, self._first)
        self._ratio = checks.positive("cooling_ratio", model.cooling_ratio, 1 - 1e-12)
        self._n_moves = params.whole_number("moves_per_step", model.moves_per_step, 1)
        self._current = training.weights.copy()
        self._energy = self._least_energy = self._measure()

    @property
    def is_finished(self) -> bool:
        return self._temperature() <= self._last

    def run_epoch(self) -> Array:
        training, temperature = self._training, self._temperature()
        for place in self._random.choice(training.indices, self._n_moves).tolist():
            before = self._current[place : place + 1].copy()
            self._current[place : place + 1] = self._random.uniform(-1, 1)
            energy = self._measure()
            if energy - self._energy <= -temperature * math.log(1 - self._random.random()):
                self._energy = energy
            else:
                self._current[place : place + 1] = before
            if self._energy < self._least_energy:
                training.weights[...], self._least_energy = self._current, self._energy
        training.n_steps += 1
        return self._least_energy / training.n_rows

    def lower_rate(self) -> bool:
        return True

    def _temperature(self) -> float:
        return max(self._first * self._ratio**self._training.n_steps, self._last)

    def _measure(self) -> float:
        return float(self._training.mean_loss(self._current)) * self._training.n_rows
