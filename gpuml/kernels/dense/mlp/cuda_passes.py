"""The two ways to a gradient: fused tiles in shared memory, and cuBLAS layer by layer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.dense.mlp import GAUSSIAN, Inputs, Network, Targets
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("mlp.cu")
VARIANTS: list[dict[str, Any]] = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
THREADS = 256
_WARP, _BLOCKS_PER_MULTIPROCESSOR = 32, 3
_SHARED_BYTES = 63 * 1024  # of the 64 that every supported card has
_TILE_ROWS = (256, 128, 64, 32, 16, 8, 4)


class Passes:
    """A network's description and its standardised rows, on the device."""

    def __init__(
        self, backend: Backend, network: Network, inputs: Inputs, off: float = 0, on: float = 1
    ) -> None:
        self.backend, self.network, self.dtype = backend, network, inputs.rows.dtype
        self._sizes, self._widths = network.sizes.tolist(), network.widths.tolist()
        settings = [*network.hidden, *network.output, network.loss, off, on]
        self._settings = backend.contiguous(np.array(settings, self.dtype))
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
        count, settings = arrays["sums"].size, self._settings[4 * (layer == -1) :]
        shape = {"n_cells": count, "size": self._sizes[layer], "width": self._widths[layer]}
        self.per_cell(name, count, settings=settings, **shape, **arrays)


class TrainingPasses(Passes):
    def __init__(
        self, backend: Backend, network: Network, inputs: Inputs, targets: Targets
    ) -> None:
        super().__init__(backend, network, inputs, targets.off, targets.on)
        self._targets = {
            "codes": targets.codes,
            "values": targets.values,
            "row_weights": targets.weights,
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
        stride = _stride(tile_rows)
        self.kernel(name).launch(
            self.backend,
            len(partials),
            n_threads,
            self._shared_bytes(tile_rows),
            layers=self._layers,
            n_layers=len(self._sizes),
            settings=self._settings,
            tile_rows=tile_rows,
            stride=stride,
            sums_offset=self._n_units * stride * (self.network.hidden.kind == GAUSSIAN),
            n_weights=partials.shape[1],
            inputs=self.inputs,
            count=len(rest["order"]),
            partials=partials,
            **self._targets,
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
        arrays = {"settings": self._settings, "order": order, "sums": errors, "losses": losses}
        self.per_cell("measure_losses", _WARP * len(rows), **self._targets, **shape, **arrays)
        matrices, homes = self.network.matrices(weights), self.network.matrices(gradient)
        for layer in reversed(range(len(matrices))):
            self.backend.xp.matmul(values[layer].T, errors, out=homes[layer])
            after_gradient(slice(*self.network.offsets[layer : layer + 2].tolist()))
            if layer:
                errors = errors @ matrices[layer].T
                arrays = {"sums": sums[layer], "values": values[layer], "errors": errors}
                self._on_layer("scale_by_slopes", layer, **arrays)

    def _shared_bytes(self, tile_rows: int) -> int:
        copies = 1 + (self.network.hidden.kind == GAUSSIAN)
        return int(copies * self._n_units * _stride(tile_rows) * self.dtype.itemsize)


def _stride(tile_rows: int) -> int:
    """An odd number of fours, so that consecutive units start in different banks."""
    return tile_rows | 4
