"""Two ways lead to a gradient: fused tiles in shared memory, and cuBLAS layer by layer."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.dense.mlp import GAUSSIAN, Inputs, Network, Rule, Targets
from gpuml.runtime.backend import Array, Backend, HostArray

SOURCE = Path(__file__).with_name("mlp.cu")
VARIANTS: list[dict[str, Any]] = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
THREADS = 256
_WARP, _BLOCKS_PER_MULTIPROCESSOR = 32, 3
_SHARED_BYTES = 63 * 1024  # of the 64 that every supported card has
_TILE_ROWS = (256, 128, 64, 32, 16, 8, 4)
COPIES_OF_ROWS = 1
_FEWEST_TILE_ROWS = 32  # Below this cuBLAS is better, once there are rows enough to fill the card.
_MOST_PARTIAL_CELLS = 2**24
_MOST_ROWS_IN_A_PRODUCT = 2**16  # Longer sums go on in float64.
_LARGEST_BATCH_IN_A_BLOCK, _MOST_WEIGHTS_IN_A_BLOCK = 8, 2**15
_STEPS_IN_A_GRAPH, _MOST_STEPS_IN_A_BLOCK = 32, 2**13
_ONE_BLOCK_COST = 2048  # of a weight in a step, in multiply-adds of a whole card


def _struct_of(fields: Any) -> dict[str, Any]:
    """A named tuple as a kernel's struct, which takes Python's numbers in any precision."""
    items = fields._asdict().items()
    return {name: item.item() if isinstance(item, np.generic) else item for name, item in items}


class Passes:
    """A network's description and its standardised rows, on the device."""

    def __init__(self, backend: Backend, network: Network, inputs: Inputs) -> None:
        self.backend, self.network, self.dtype = backend, network, inputs.rows.dtype
        self._sizes, self._widths = network.sizes.tolist(), network.widths.tolist()
        self._hidden, self._output = map(_struct_of, (network.hidden, network.output))
        self.inputs = backend.xp.empty((len(inputs.rows), self._widths[0]), self.dtype)
        shape = {"n_rows": len(self.inputs), "size": self._sizes[0], "width": self._widths[0]}
        self.per_cell(
            "standardise_rows", self.inputs.size, **inputs._asdict(), **shape, inputs=self.inputs
        )

    def kernel(self, name: str) -> Kernel:
        return Kernel(SOURCE, name, REAL=self.dtype)

    def per_cell(self, name: str, n_threads: int, /, **arguments: Any) -> None:
        self.kernel(name).launch(self.backend, blocks_for(n_threads, THREADS), THREADS, **arguments)

    def run_forwards(self, weights: Array, rows: Array) -> tuple[list[Array], list[Array]]:
        """Each layer's sums and values. The last has only its sums."""
        sums, values = [rows], [rows]
        for layer, matrix in enumerate(self.network.matrices(weights), start=1):
            sums.append(values[-1] @ matrix)
            if layer < len(self._sizes) - 1:
                keeps_sums = self.network.hidden.kind == GAUSSIAN
                values.append(sums[-1].copy() if keeps_sums else sums[-1])
                self._on_layer("activate_units", layer, sums=sums[-1], values=values[-1])
        return sums, values

    def outputs(self, weights: Array) -> Array:
        sums = self.run_forwards(weights, self.inputs)[0][-1]
        self._on_layer("activate_units", -1, sums=sums, values=sums)
        return sums[:, : self._sizes[-1]]

    def _on_layer(self, name: str, layer: int, **arrays: Array) -> None:
        count, activation = arrays["sums"].size, self._output if layer == -1 else self._hidden
        shape = {"n_cells": count, "size": self._sizes[layer], "width": self._widths[layer]}
        self.per_cell(name, count, activation=activation, **shape, **arrays)


class TrainingPasses(Passes):
    def __init__(
        self, backend: Backend, network: Network, inputs: Inputs, targets: Targets
    ) -> None:
        super().__init__(backend, network, inputs)
        self._loss = {
            **_struct_of(targets),
            "kind": int(network.loss),
            "output": self._output,
            "has_codes": len(targets.codes) > 0,
            "has_weights": len(targets.weights) > 0,
        }
        first_units = np.append(0, (-(-network.sizes // 4) * 4).cumsum())
        table = np.stack([network.sizes, network.widths, network.offsets, first_units[:-1]], axis=1)
        self._layers, self._n_units = backend.contiguous(table, np.int32), int(first_units[-1])
        self.most_blocks = _BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count(backend)

    def tile_rows(self, wanted: int) -> int:
        """The smallest tile of `wanted` rows, or else the largest that fits. Zero if none does."""
        fitting = [rows for rows in _TILE_ROWS if self._shared_bytes(rows) <= _SHARED_BYTES]
        return min((rows for rows in fitting if rows >= wanted), default=max(fitting, default=0))

    def launch_tiles(
        self, name: str, n_threads: int, tile_rows: int, partials: Array, **rest: Any
    ) -> None:
        """Run a fused kernel with a block for each of `partials`."""
        stride, keeps_sums = _stride(tile_rows), self.network.hidden.kind == GAUSSIAN
        tile = {"table": self._layers, "n_layers": len(self._sizes), "hidden": self._hidden}
        tile |= {
            "n_rows": tile_rows,
            "stride": stride,
            "sums_offset": self._n_units * stride * keeps_sums,
        }
        self.kernel(name).launch(
            self.backend,
            len(partials),
            n_threads,
            self._shared_bytes(tile_rows),
            tile=tile,
            loss=self._loss,
            n_weights=partials.shape[1],
            inputs=self.inputs,
            count=len(rest["order"]),
            partials=partials,
            **rest,
        )

    def by_products(
        self,
        weights: Array,
        rows: Array,
        order: Array,
        gradient: Array,
        losses: Array,
        after_gradient: Callable[[slice], None] = lambda _: None,
    ) -> None:
        """Write the gradient of `rows`, which are `inputs[order]`, and add each one's loss.
        `after_gradient` gets each layer's range of weights before its errors pass back."""
        sums, values = self.run_forwards(weights, rows)
        errors = sums[-1]
        shape = {"count": len(rows), "size": self._sizes[-1], "width": self._widths[-1]}
        arrays = {"loss": self._loss, "order": order, "sums": errors, "losses": losses}
        self.per_cell("measure_losses", _WARP * len(rows), **shape, **arrays)
        matrices, targets = self.network.matrices(weights), self.network.matrices(gradient)
        for layer in reversed(range(len(matrices))):
            self.backend.xp.matmul(values[layer].T, errors, out=targets[layer])
            after_gradient(slice(*self.network.offsets[layer : layer + 2].tolist()))
            if layer:
                errors = errors @ matrices[layer].T
                arrays = {"sums": sums[layer], "values": values[layer], "errors": errors}
                self._on_layer("scale_by_derivatives", layer, **arrays)

    def _shared_bytes(self, tile_rows: int) -> int:
        copies = 1 + (self.network.hidden.kind == GAUSSIAN)
        return int(copies * self._n_units * _stride(tile_rows) * self.dtype.itemsize)


def _stride(tile_rows: int) -> int:
    """An odd number of fours, so that consecutive units start in different banks."""
    return tile_rows | 4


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


class Learner:
    def __init__(
        self, backend: Backend, network: Network, inputs: Inputs, targets: Targets
    ) -> None:
        self._backend, self._passes = backend, TrainingPasses(backend, network, inputs, targets)
        self._n_weights = int(network.offsets[-1])
        self._every_row = backend.xp.arange(len(inputs.rows), dtype=np.int32)
        row_bytes = 3 * int(network.widths.sum()) * inputs.rows.itemsize
        self._launch_rows = items_per_launch(3 * self._n_weights, inputs.rows.dtype)
        affordable = max(backend.memory_budget() // row_bytes, 1)
        self._most_rows = min(affordable, self._launch_rows, _MOST_ROWS_IN_A_PRODUCT)
        self._descent: _Descent | None = None

    def gradient(self, weights: Array, start: int, stop: int) -> tuple[Array, Array]:
        pieces = paced(self._backend, stop - start, self._launch_rows)
        parts = (self._gradient(weights, start + own.start, start + own.stop) for own in pieces)
        return reduce(lambda a, b: (a[0] + b[0], a[1] + b[1]), parts)

    def _gradient(self, weights: Array, start: int, stop: int) -> tuple[Array, Array]:
        tile_rows, partials, losses = self.workspace_for(stop - start)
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

    def workspace_for(self, n_rows: int) -> tuple[int, Array, Array]:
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
            "rule": _struct_of(rule),
            "penalised": passes.backend.contiguous(passes.network.penalised(passes.dtype)),
        }
        self._workspace: tuple[int, Array, Array] | None = None
        self._replay: Callable[[Array, Array], None] | None = None

    def run(self, learner: Learner, order: Array, rates: Array) -> Array:
        batch = self._batch
        self._workspace = self._workspace or learner.workspace_for(batch)
        tile_rows, partials, losses = self._workspace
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
                self._replay = _captured(self._passes.backend.xp, take_steps, *own)
        return losses.sum()

    def _apply(self, partials: Array, rate: Array, count: int, own: slice = slice(None)) -> None:
        """A range of the weights needs one partial, and a rule that is not Adam."""
        arrays = {name: self._arrays[name][own] for name in ("weights", "penalised")}
        arrays |= {"rule": self._arrays["rule"], "partials": partials[:, own], "rate": rate}
        state, n_weights = self._arrays["state"].ravel()[own.start :], len(arrays["weights"])
        sizes = {"n_partials": len(partials), "count": count, "n_weights": n_weights}
        self._passes.per_cell("apply_step", n_weights, state=state, **sizes, **arrays)

    def _run_in_block(self, order: Array, rates: Array, partials: Array, losses: Array) -> None:
        batch, cost = self._batch, _ONE_BLOCK_COST * max(len(self._weights), 4096)
        n_steps = min(items_per_launch(cost, self._passes.dtype), _MOST_STEPS_IN_A_BLOCK)
        for own in paced(self._passes.backend, len(rates), n_steps):
            self._passes.launch_tiles(
                "descend_in_block",
                min(2 * THREADS, 32 * blocks_for(len(self._weights), 256)),
                self._passes.tile_rows(batch),
                partials,
                order=order[own.start * batch : own.stop * batch],
                rates=rates[own],
                losses=losses,
                batch=batch,
                **self._arrays,
            )


def _captured(cupy: Any, launch: Callable[..., None], *examples: Array) -> Any:
    """`launch` as a CUDA graph, for arrays of the examples' shapes. None if another thread broke
    the capture by waiting for the whole device, which loses nothing: a capture runs no kernel."""
    fixed = [example.copy() for example in examples]

    def replay(*arrays: Array) -> None:
        for target, array in zip(fixed, arrays, strict=True):
            target[...] = array
        graph.launch()

    with suppress(RuntimeError), cupy.cuda.Stream(non_blocking=True) as stream:
        # Any other mode would forbid other threads to allocate meanwhile.
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
        try:
            launch(*fixed)
        finally:
            graph = stream.end_capture()
        return replay
    return None
