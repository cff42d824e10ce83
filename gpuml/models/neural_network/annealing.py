"""Simulated annealing of a network's weights."""

import math
from typing import Any

import numpy as np

from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models.neural_network.solvers import Training
from gpuml.runtime.backend import Array


class Annealing:
    """An epoch is one temperature. A move redraws one weight, and is kept by Metropolis's rule on
    the loss summed over rows. The network always has the best weights that the walk has met."""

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
        work, temperature = self._training, self._temperature()
        for place in self._random.choice(work.indices, self._n_moves).tolist():
            before = self._current[place : place + 1].copy()
            self._current[place : place + 1] = self._random.uniform(-1, 1)
            energy = self._measure()
            if energy - self._energy <= -temperature * math.log(1 - self._random.random()):
                self._energy = energy
            else:
                self._current[place : place + 1] = before
            if self._energy < self._least_energy:
                work.weights[...], self._least_energy = self._current, self._energy
        work.n_steps += 1
        return self._least_energy / work.n_rows

    def slow_down(self) -> bool:
        return True

    def _temperature(self) -> float:
        return max(self._first * self._ratio**self._training.n_steps, self._last)

    def _measure(self) -> float:
        return float(self._training.mean_loss(self._current)) * self._training.n_rows
