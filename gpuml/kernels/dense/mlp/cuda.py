"""Chooses a way to the gradient, and replays minibatch steps as CUDA graphs.

Few rows go by tiles of the weights. Many stream through a linear model's kernel, or through one
that is compiled for a small network, or else go layer by layer through cuBLAS.
"""

from functools import reduce
from operator import add
from typing import NamedTuple

import numpy as np

from gpuml.kernels._cuda.graphs import Replay
from gpuml.kernels._cuda.launcher import most_shared_bytes
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.dense.mlp import Inputs, Network, Rule, Targets
from gpuml.kernels.dense.mlp.cuda_fused import Fused, plan_for
from gpuml.kernels.dense.mlp.cuda_passes import Batch, Passes, Products, Summation, TrainingPasses
from gpuml.kernels.dense.mlp.cuda_streaming import Streaming, defines_for
from gpuml.kernels.dense.mlp.cuda_weight_tiles import WeightTiles
from gpuml.runtime.backend import Array, Backend, HostArray

COPIES_OF_ROWS = 1
_FEW_ROWS = 4096  # They do not repay the compilation of a kernel for one network.
_MOST_TILED_WORK = 2**29  # rows times weights. Beyond it cuBLAS's speed outweighs its launches.
_MOST_WEIGHTS_IN_A_BLOCK = 2**15
_MOST_ROWS = 2**30  # in a launch, so that they can be counted in 32 bits
_STEPS_IN_A_GRAPH = 16


def placed(backend: Backend, flat: HostArray) -> Array:
    return backend.contiguous(flat)


class Forward(NamedTuple):
    backend: Backend
    network: Network
    weights: Array
    centres: Array
    factors: Array

    def __call__(self, rows: Array) -> Array:
        backend, network, weights, *scaling = self
        pieces = paced(backend, max(len(rows), 1), items_per_launch(len(weights), rows.dtype))
        parts = [
            Passes(backend, network, Inputs(rows[at], *scaling)).outputs(weights) for at in pieces
        ]
        return parts[0] if len(parts) == 1 else backend.xp.concatenate(parts)


def _summation_for(passes: TrainingPasses, n_rows: int, *, descends: bool) -> Summation:
    backend, network, dtype = passes.backend, passes.network, passes.dtype
    if n_rows <= _FEW_ROWS:
        n_bytes = 2 * n_rows * sum(passes.widths) * dtype.itemsize
        is_light = n_rows * passes.n_weights <= _MOST_TILED_WORK
        if n_rows == 1 or (is_light and n_bytes <= backend.memory_budget()):
            return WeightTiles(passes, n_rows, writes_gradient=not descends)
    elif not descends and (defines := defines_for(network, dtype)):
        return Streaming(passes, defines)
    elif plan := plan_for(network, dtype, most_shared_bytes(backend)):
        return Fused(passes, plan)
    return Products(passes, n_rows)


class Learner:
    def __init__(
        self, backend: Backend, network: Network, inputs: Inputs, targets: Targets
    ) -> None:
        self._backend, self._passes = backend, TrainingPasses(backend, network, inputs, targets)
        self._no_order = backend.xp.empty(0, np.int32)
        self._summation: Summation | None = None
        self._most_rows = 0
        self._descent: _Descent | None = None

    def gradient(self, weights: Array, start: int, stop: int) -> tuple[Array, Array]:
        step = min(stop - start, self._passes.rows_per_launch, _MOST_ROWS)
        if self._summation is None or step > self._most_rows:
            self._summation = _summation_for(self._passes, step, descends=False)
            self._most_rows = step
        batches = (
            Batch(self._no_order, start + own.start, own.stop - own.start)
            for own in paced(self._backend, stop - start, step)
        )
        totals = reduce(add, (self._summation.gradient(weights, batch) for batch in batches))
        return totals[-1], totals[:-1]

    def descend(
        self,
        weights: Array,
        state: Array,
        rule: Rule,
        batch: int,
        order: HostArray,
        rates: HostArray,
    ) -> Array:
        self._descent = self._descent or _Descent(self._passes, weights, state, rule, batch)
        upload = self._backend.contiguous
        return self._descent.run(upload(order), upload(rates.astype(weights.dtype)))


class _Descent:
    """The arrays that every step uses stay where they are, so steps can be replayed as a graph."""

    def __init__(
        self, passes: TrainingPasses, weights: Array, state: Array, rule: Rule, batch: int
    ) -> None:
        self._passes, self._batch, self._trained = passes, batch, (weights, state, rule)
        self._summation = _summation_for(passes, batch, descends=True)
        self._step = self._summation.stepper(*self._trained)
        self._replay = Replay(passes.backend)
        self._replayed: list[Array] = []  # the order and the rates that the graph reads

    def run(self, order: Array, rates: Array) -> Array:
        summation, batch = self._summation, self._batch
        summation.losses.fill(0)
        is_online = batch == 1 and self._passes.n_weights <= _MOST_WEIGHTS_IN_A_BLOCK
        if is_online and isinstance(summation, WeightTiles):
            summation.descend_online(*self._trained, order, rates)
            return summation.losses[0].copy()
        for first in range(0, len(rates), _STEPS_IN_A_GRAPH):
            stop = first + _STEPS_IN_A_GRAPH
            own = order[first * batch : stop * batch], rates[first:stop]
            is_whole = summation.can_be_captured and len(own[0]) == _STEPS_IN_A_GRAPH * batch
            (self._replay_steps if is_whole else self._take_steps)(*own)
        return summation.losses.sum()

    def _replay_steps(self, *arrays: Array) -> None:
        self._replayed = self._replayed or [*map(self._passes.backend.xp.empty_like, arrays)]
        for target, array in zip(self._replayed, arrays, strict=True):
            target[...] = array
        self._replay.run(lambda: self._take_steps(*self._replayed))

    def _take_steps(self, order: Array, rates: Array) -> None:
        for step, first in enumerate(range(0, len(order), self._batch)):
            self._step(Batch(order, first, min(self._batch, len(order) - first)), rates[step:])
