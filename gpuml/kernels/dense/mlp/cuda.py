from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import blocks_for
from gpuml.kernels.dense.mlp import Inputs, Network, Rule, Targets
from gpuml.kernels.dense.mlp.cuda_passes import THREADS, Passes, TrainingPasses
from gpuml.runtime.backend import Array, Backend, HostArray

COPIES_OF_ROWS = 1
_FEWEST_TILE_ROWS = 32  # Below this cuBLAS is better, once there are rows enough to fill the card.
_MOST_PARTIAL_CELLS = 2**24
_MOST_ROWS_IN_A_PRODUCT = 2**16  # Longer sums go on in float64.
_LARGEST_BATCH_IN_A_BLOCK, _MOST_WEIGHTS_IN_A_BLOCK = 8, 2**15
_STEPS_IN_A_GRAPH = 32
_WORK_IN_A_LAUNCH = 2**27  # steps times weights, so that Ctrl-C is answered


def placed(backend: Backend, flat: HostArray) -> Array:
    return backend.contiguous(flat)


class Forward(NamedTuple):
    backend: Backend
    network: Network
    weights: Array
    centres: Array
    factors: Array

    def __call__(self, rows: Array) -> Array:
        inputs = Inputs(rows, self.centres, self.factors)
        return Passes(self.backend, self.network, inputs).outputs(self.weights)


class Learner:
    def __init__(
        self, backend: Backend, network: Network, inputs: Inputs, targets: Targets
    ) -> None:
        self._backend, self._passes = backend, TrainingPasses(backend, network, inputs, targets)
        self._n_weights = int(network.offsets[-1])
        self._every_row = backend.xp.arange(len(inputs.rows), dtype=np.int32)
        row_bytes = 3 * int(network.widths.sum()) * inputs.rows.itemsize
        self._most_rows = max(1, min(backend.memory_budget() // row_bytes, _MOST_ROWS_IN_A_PRODUCT))
        self._descent: _Descent | None = None

    def gradient(self, weights: Array, start: int, stop: int) -> tuple[Array, Array]:
        tile_rows, partials, losses = self.room_for(stop - start)
        order, rows = self._every_row[start:stop], self._passes.inputs[start:stop]
        gradient = self.sum_gradient(weights, order, tile_rows, partials, losses, rows)
        return losses.sum(), gradient.sum(axis=0, dtype=np.float64)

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
        on_device = self._backend.contiguous(order), self._backend.contiguous(rates)
        return self._descent.run(self, *on_device)

    def room_for(self, n_rows: int) -> tuple[int, Array, Array]:
        """The rows in a tile, or zero for cuBLAS, and zeroed partial gradients and losses."""
        passes, xp = self._passes, self._backend.xp
        most_blocks = min(passes.most_blocks, _MOST_PARTIAL_CELLS // self._n_weights)
        tile_rows = passes.tile_rows(blocks_for(n_rows, most_blocks)) if most_blocks else 0
        if tile_rows and (tile_rows >= _FEWEST_TILE_ROWS or tile_rows * most_blocks >= n_rows):
            n_partials = n_losses = min(blocks_for(n_rows, tile_rows), most_blocks)
        else:
            tile_rows, n_partials, n_losses = 0, 1, min(n_rows, self._most_rows)
        return tile_rows, xp.zeros((n_partials, self._n_weights), passes.dtype), xp.zeros(n_losses)

    def sum_gradient(
        self,
        weights: Array,
        order: Array,
        tile_rows: int,
        partials: Array,
        losses: Array,
        rows: Array | None = None,
    ) -> Array:
        """Partial gradients that sum to that of `order`. `rows`, if given, saves a gather."""
        passes = self._passes
        if tile_rows:
            used = partials[: blocks_for(len(order), tile_rows)]
            arrays = {"weights": weights, "order": order, "losses": losses}
            passes.launch_tiles("sum_tiles", THREADS, tile_rows, used, **arrays)
            return used
        total = partials
        for start in range(0, len(order), self._most_rows):
            if start == self._most_rows:
                total = partials.astype(np.float64)
            own = slice(start, start + self._most_rows)
            chunk = passes.inputs[order[own]] if rows is None else rows[own]
            passes.by_products(weights, chunk, order[own], partials[0], losses)
            if start:
                total += partials
        return total


class _Descent:
    """The arrays that every step uses stay where they are, so steps can be replayed as a graph."""

    def __init__(
        self, passes: TrainingPasses, weights: Array, state: Array, rule: Rule, batch: int
    ) -> None:
        self._passes, self._batch, self._weights = passes, batch, weights
        self._updates_first = rule.updates_first
        self._arrays = {
            "weights": weights,
            "state": state,
            "rule": passes.backend.contiguous(np.array(rule, np.float64)),
            "penalised": passes.backend.contiguous(passes.network.penalised(passes.dtype)),
        }
        self._room: tuple[int, Array, Array] | None = None
        self._replay: Callable[[Array, Array], None] | None = None

    def run(self, learner: Learner, order: Array, rates: Array) -> Array:
        batch = self._batch
        self._room = self._room or learner.room_for(batch)
        tile_rows, partials, losses = self._room
        losses.fill(0)

        def take_steps(order: Array, rates: Array) -> None:
            for step in range(len(rates)):
                rows = order[step * batch : (step + 1) * batch]
                if self._updates_first:
                    passes, apply = self._passes, partial(self._apply, partials, rates[step:], 1)
                    given = self._weights, passes.inputs[rows], rows, partials[0], losses
                    passes.by_products(*given, after_gradient=apply)
                    continue
                used = learner.sum_gradient(self._weights, rows, tile_rows, partials, losses)
                used = used if used.dtype == partials.dtype else used.astype(partials.dtype)
                self._apply(used, rates[step:], len(rows))

        is_small = (
            batch <= _LARGEST_BATCH_IN_A_BLOCK and len(self._weights) <= _MOST_WEIGHTS_IN_A_BLOCK
        )
        if (is_small or self._updates_first) and self._passes.tile_rows(batch) >= batch:
            self._run_in_block(order, rates, partials[:1], losses)
            return losses.sum()
        for first in range(0, len(rates), _STEPS_IN_A_GRAPH):
            stop = first + _STEPS_IN_A_GRAPH
            own = order[first * batch : stop * batch], rates[first:stop]
            is_whole = tile_rows and len(own[0]) == _STEPS_IN_A_GRAPH * batch
            (self._replay if self._replay and is_whole else take_steps)(*own)
            # Only now, since kernels cannot be loaded during a capture. Nor can cuBLAS be called.
            if is_whole and not self._replay:
                self._replay = _recorded(self._passes.backend.xp, take_steps, *own)
        return losses.sum()

    def _apply(self, partials: Array, rate: Array, count: int, own: slice = slice(None)) -> None:
        """A range of the weights needs one partial, and a rule that is not Adam."""
        arrays = {name: self._arrays[name][own] for name in ("weights", "penalised")}
        arrays |= {"rule": self._arrays["rule"], "partials": partials[:, own], "rate": rate}
        state, n_weights = self._arrays["state"].ravel()[own.start :], len(arrays["weights"])
        sizes = {"n_partials": len(partials), "count": count, "n_weights": n_weights}
        self._passes.per_cell("apply_step", n_weights, state=state, **sizes, **arrays)

    def _run_in_block(self, order: Array, rates: Array, partials: Array, losses: Array) -> None:
        batch, n_steps = self._batch, _WORK_IN_A_LAUNCH // max(len(self._weights), 4096)
        for first in range(0, len(rates), n_steps):
            if first:
                self._passes.backend.xp.cuda.Device().synchronize()
            self._passes.launch_tiles(
                "descend_in_block",
                min(2 * THREADS, 32 * blocks_for(len(self._weights), 256)),
                self._passes.tile_rows(batch),
                partials,
                order=order[first * batch : (first + n_steps) * batch],
                rates=rates[first:],
                losses=losses,
                batch=batch,
                **self._arrays,
            )


def _recorded(cupy: Any, launch: Callable[..., None], *examples: Array) -> Callable[..., None]:
    """`launch` as a CUDA graph, for arrays of the examples' shapes."""
    fixed = [example.copy() for example in examples]
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        try:
            launch(*fixed)
        finally:
            graph = stream.end_capture()

    def replay(*arrays: Array) -> None:
        for home, array in zip(fixed, arrays, strict=True):
            home[...] = array
        graph.launch()

    return replay
