"""What the GPU's ways to a gradient share, and the one by cuBLAS, layer by layer."""

from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch
from gpuml.kernels.dense.mlp import GAUSSIAN, Inputs, Network, Rule, Targets
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("mlp.cu")
VARIANTS: list[dict[str, Any]] = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
WARP = 32
_THREADS, _PARTIALS_IN_A_WARP = 256, 16
_MOST_ROWS_IN_A_PRODUCT = 2**16  # Longer sums go on in float64.


def struct_of(fields: Any) -> dict[str, Any]:
    """A named tuple as a kernel's struct, which takes Python's numbers in any precision."""
    items = fields._asdict().items()
    return {name: item.item() if isinstance(item, np.generic) else item for name, item in items}


def struct_of_rule(rule: Rule) -> dict[str, Any]:
    fields = struct_of(rule)
    shares = 1 - fields["momentum"], 1 - fields["square_momentum"]
    return fields | dict(zip(("mean_share", "square_share"), shares, strict=True))


class Batch(NamedTuple):
    """`n_rows` rows from `first` on: of `order`, or if that is empty, of the inputs themselves."""

    order: Array
    first: int
    n_rows: int

    def struct(self, losses: Array) -> dict[str, Any]:
        rows = {"order": self.order, "first": self.first, "count": self.n_rows}
        return rows | {"is_minibatch": len(self.order) > 0, "losses": losses}


class Passes:
    """A network and its rows on the device."""

    def __init__(self, backend: Backend, network: Network, inputs: Inputs) -> None:
        self.backend, self.network, self.dtype = backend, network, inputs.rows.dtype
        self.given, self.n_weights = inputs, int(network.offsets[-1])
        self.sizes, self.widths = network.sizes.tolist(), network.widths.tolist()
        self.hidden, self.output = map(struct_of, (network.hidden, network.output))

    @cached_property
    def inputs(self) -> Array:
        """The standardised rows, as wide as the first layer."""
        inputs = self.backend.xp.empty((len(self.given.rows), self.widths[0]), self.dtype)
        shape = {"n_rows": len(inputs), "size": self.sizes[0], "width": self.widths[0]}
        arrays = self.given._asdict() | {"inputs": inputs}
        self.per_cell("standardise_rows", inputs.size, **shape, **arrays)
        return inputs

    def per_cell(self, name: str, n_threads: int, /, **arguments: Any) -> None:
        kernel = Kernel(SOURCE, name, REAL=self.dtype)
        kernel.launch(self.backend, blocks_for(n_threads, _THREADS), _THREADS, **arguments)

    def on_layer(self, name: str, layer: int, **arrays: Array) -> None:
        count, activation = arrays["sums"].size, self.output if layer == -1 else self.hidden
        shape = {"n_cells": count, "size": self.sizes[layer], "width": self.widths[layer]}
        self.per_cell(name, count, activation=activation, **shape, **arrays)

    def run_forwards(self, weights: Array, rows: Array) -> tuple[list[Array], list[Array]]:
        """Each layer's sums and values. The last has only its sums."""
        sums, values = [rows], [rows]
        for layer, matrix in enumerate(self.network.matrices(weights), start=1):
            sums.append(values[-1] @ matrix)
            if layer < len(self.sizes) - 1:
                keeps_sums = self.network.hidden.kind == GAUSSIAN
                values.append(sums[-1].copy() if keeps_sums else sums[-1])
                self.on_layer("activate_units", layer, sums=sums[-1], values=values[-1])
        return sums, values

    def outputs(self, weights: Array) -> Array:
        sums = self.run_forwards(weights, self.inputs)[0][-1]
        self.on_layer("activate_units", -1, sums=sums, values=sums)
        return sums[:, : self.sizes[-1]]


class TrainingPasses(Passes):
    def __init__(
        self, backend: Backend, network: Network, inputs: Inputs, targets: Targets
    ) -> None:
        super().__init__(backend, network, inputs)
        self.loss = struct_of(targets) | {
            "kind": int(network.loss),
            "output": self.output,
            "has_codes": len(targets.codes) > 0,
            "has_weights": len(targets.weights) > 0,
        }
        self.rows_per_launch = items_per_launch(3 * self.n_weights, self.dtype)


class Summation:
    """A way to the gradient of batches up to some size, with its workspace."""

    can_be_captured = True

    def __init__(self, passes: TrainingPasses, n_partials: int, n_losses: int) -> None:
        self.passes, xp = passes, passes.backend.xp
        # The padding is never written.
        self.partials = xp.zeros((n_partials, passes.n_weights), passes.dtype)
        self.losses = xp.empty(n_losses)

    def add_up(self, weights: Array, batch: Batch) -> tuple[int, int]:
        """Write the first partials and losses, which sum to the batch's, and say how many."""
        raise NotImplementedError

    def gradient(self, weights: Array, batch: Batch) -> Array:
        """As float64, with the loss after it."""
        n_partials, n_losses = self.add_up(weights, batch)
        totals = self.passes.backend.xp.empty(self.passes.n_weights + 1)
        losses = {"losses": self.losses, "n_losses": n_losses}
        self._over_partials("sum_partials", n_partials, n_losses, totals=totals, **losses)
        return totals

    def stepper(self, weights: Array, state: Array, rule: Rule) -> Callable[[Batch, Array], None]:
        """What takes a step, given a minibatch and an array that begins with its rate."""
        penalised = self.passes.backend.contiguous(self.passes.network.penalised(weights.dtype))
        fixed = {"weights": weights, "state": state, "rule": struct_of_rule(rule)}

        def step(batch: Batch, rate: Array) -> None:
            n_partials, _ = self.add_up(weights, batch)
            given = {"rate": rate, "count": batch.n_rows, "penalised": penalised}
            self._over_partials("apply_partials", n_partials, 0, **fixed, **given)

        return step

    def _over_partials(self, name: str, count: int, n_losses: int, /, **arguments: Any) -> None:
        passes, longest = self.passes, max(count, n_losses // WARP)
        Kernel(SOURCE, name, REAL=passes.dtype).launch(
            passes.backend,
            blocks_for(passes.n_weights, WARP) + (n_losses > 0),
            WARP * min(blocks_for(longest, _PARTIALS_IN_A_WARP), WARP),
            partials=self.partials,
            n_partials=count,
            n_weights=passes.n_weights,
            **arguments,
        )


class Products(Summation):
    """For large networks and many rows."""

    can_be_captured = False  # CuPy refuses cuBLAS in a graph.

    def __init__(self, passes: TrainingPasses, n_rows: int) -> None:
        super().__init__(passes, 1, n_rows)
        row_bytes = 3 * sum(passes.widths) * passes.dtype.itemsize
        affordable = max(passes.backend.memory_budget() // row_bytes, 1)
        self._most_rows = min(affordable, passes.rows_per_launch, _MOST_ROWS_IN_A_PRODUCT)

    def add_up(self, weights: Array, batch: Batch) -> tuple[int, int]:
        total = gradient = self.partials[0]
        for start in range(0, batch.n_rows, self._most_rows):
            if start == self._most_rows:
                total = gradient.astype(np.float64)
            count = min(self._most_rows, batch.n_rows - start)
            part = Batch(batch.order, batch.first + start, count)
            self._write_gradient(weights, part, self.losses[start:])
            if start:
                total += gradient
        if total is not gradient:
            gradient[...] = total
        return 1, batch.n_rows

    def _write_gradient(self, weights: Array, batch: Batch, losses: Array) -> None:
        passes, span = self.passes, slice(batch.first, batch.first + batch.n_rows)
        rows = passes.inputs[batch.order[span] if len(batch.order) else span]
        sums, values = passes.run_forwards(weights, rows)
        errors = sums[-1]
        shape = {"size": passes.sizes[-1], "width": passes.widths[-1]}
        arrays = {"loss": passes.loss, "batch": batch.struct(losses), "sums": errors}
        passes.per_cell("measure_losses", WARP * len(rows), **shape, **arrays)
        matrices, targets = map(passes.network.matrices, (weights, self.partials[0]))
        for layer in reversed(range(len(matrices))):
            passes.backend.xp.matmul(values[layer].T, errors, out=targets[layer])
            if layer:
                errors = errors @ matrices[layer].T
                arrays = {"sums": sums[layer], "values": values[layer], "errors": errors}
                passes.on_layer("scale_by_derivatives", layer, **arrays)
