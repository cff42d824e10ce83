"""Gradients and steps for few rows, where blocks own tiles of the weights."""

from collections.abc import Callable
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.dense.mlp import Rule
from gpuml.kernels.dense.mlp.cuda_passes import (
    WARP,
    Batch,
    Summation,
    TrainingPasses,
    struct_of_rule,
)
from gpuml.runtime.backend import Array

SOURCE = Path(__file__).with_name("weight_tiles.cu")
VARIANTS: list[dict[str, Any]] = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_THREADS, _TILE_HEIGHT, _TILE_WIDTH = 256, 16, 32
_LARGEST_SMALL_LAYER = 2**14  # weights, all of which each row's block reads
_MOST_STEPS_IN_A_LAUNCH = 2**13
_ONE_BLOCK_COST = 2048  # of a weight in a step, in multiply-adds of a whole card


def _tile_count(height: int, width: int) -> int:
    return blocks_for(height, _TILE_HEIGHT) * blocks_for(width, _TILE_WIDTH)


class WeightTiles(Summation):
    def __init__(self, passes: TrainingPasses, n_rows: int, *, writes_gradient: bool) -> None:
        super().__init__(passes, int(writes_gradient), n_rows)
        backend, network = passes.backend, passes.network
        shapes = [(n_in + 1, n_out) for n_in, n_out in pairwise(passes.sizes)]
        large = [index for index, (a, b) in enumerate(shapes) if a * b > _LARGEST_SMALL_LAYER]
        self._n_tiled = max(large, default=-1) + 1
        self._first_tiles = np.cumsum([0, *(_tile_count(*shape) for shape in shapes)]).tolist()
        *first_units, stride = np.cumsum([0, *passes.widths]).tolist()
        columns = *network[:3], first_units, self._first_tiles
        blank = np.zeros((2, 1, stride), passes.dtype)
        blank[0, 0, first_units + network.sizes] = 1
        values, errors = units = backend.xp.empty((2, n_rows, stride), passes.dtype)
        units[...] = backend.asarray(blank)
        self._units = {
            "table": backend.contiguous(np.stack(columns, axis=1), np.int32),
            "n_layers": len(passes.sizes),
            "stride": stride,
            "inputs": passes.inputs,
            "all_values": values,
            "all_errors": errors,
            "hidden": passes.hidden,
        }

    def add_up(self, weights: Array, batch: Batch) -> tuple[int, int]:
        self._find_errors(weights, batch)
        self._launch("gradient_tiles", self._first_tiles[-1], batch, gradient=self.partials)
        return 1, batch.n_rows

    def stepper(self, weights: Array, state: Array, rule: Rule) -> Callable[[Batch, Array], None]:
        fixed, n_matrices = _trained(weights, state, rule), len(self._first_tiles) - 1

        def update(batch: Batch, rate: Array, start: int, stop: int) -> None:
            first, last = self._first_tiles[start], self._first_tiles[stop]
            self._launch("update_tiles", last - first, batch, first_tile=first, rate=rate, **fixed)

        def step(batch: Batch, rate: Array) -> None:
            self._find_errors(weights, batch)
            update(batch, rate, 0, n_matrices)

        def step_by_layers(batch: Batch, rate: Array) -> None:
            self._run_forwards(weights, batch, n_matrices)
            for index in reversed(range(n_matrices)):
                update(batch, rate, index, index + 1)
                self._pass_errors_back(weights, batch, index)

        return step_by_layers if rule.updates_first else step

    def descend_online(
        self, weights: Array, state: Array, rule: Rule, order: Array, rates: Array
    ) -> None:
        """A step for each row, in one block."""
        passes, fixed = self.passes, _trained(weights, state, rule) | {"loss": self.passes.loss}
        cost = _ONE_BLOCK_COST * max(passes.n_weights, 4096)
        n_steps = min(items_per_launch(cost, passes.dtype), _MOST_STEPS_IN_A_LAUNCH)
        for own in paced(passes.backend, len(rates), n_steps):
            Kernel(SOURCE, "descend_online", REAL=passes.dtype).launch(
                passes.backend,
                1,
                min(2 * _THREADS, WARP * blocks_for(passes.n_weights, _THREADS)),
                units=self._units,
                rows=Batch(order, own.start, own.stop - own.start).struct(self.losses),
                rates=rates[own],
                **fixed,
            )

    def _find_errors(self, weights: Array, batch: Batch) -> None:
        self._run_forwards(weights, batch, self._n_tiled)
        for index in reversed(range(self._n_tiled)):
            self._pass_errors_back(weights, batch, index)

    def _run_forwards(self, weights: Array, batch: Batch, n_tiled: int) -> None:
        """It also passes the errors back through the layers that are not tiled."""
        passes = self.passes
        for index in range(n_tiled):
            n_tiles = _tile_count(batch.n_rows, passes.sizes[index + 1])
            self._launch("forward_tiles", n_tiles, batch, index=index, weights=weights)
        n_threads = min(_THREADS, WARP * blocks_for(max(passes.sizes), 2))
        given = {"loss": passes.loss, "first": n_tiled, "weights": weights}
        self._launch("pass_rows", batch.n_rows, batch, n_threads, **given)

    def _pass_errors_back(self, weights: Array, batch: Batch, index: int) -> None:
        if index:
            n_tiles = _tile_count(batch.n_rows, self.passes.sizes[index])
            self._launch("backward_tiles", n_tiles, batch, index=index, weights=weights)

    def _launch(
        self, name: str, n_blocks: int, batch: Batch, n_threads: int = _THREADS, **arguments: Any
    ) -> None:
        arguments |= {"units": self._units, "batch": batch.struct(self.losses)}
        kernel = Kernel(SOURCE, name, REAL=self.passes.dtype)
        kernel.launch(self.passes.backend, n_blocks, n_threads, **arguments)


def _trained(weights: Array, state: Array, rule: Rule) -> dict[str, Any]:
    means, squares = state
    return {"rule": struct_of_rule(rule), "weights": weights, "means": means, "squares": squares}
