"""A small network's gradient over many rows, by one kernel that is compiled for its topology."""

from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.dense.mlp import (
    GAUSSIAN,
    LEAKY,
    SOFTMAX,
    SQUARED,
    TANH,
    Activation,
    Network,
)
from gpuml.kernels.dense.mlp.cuda_passes import Batch, Summation, TrainingPasses
from gpuml.runtime.backend import Array

SOURCE = Path(__file__).with_name("fused.cu")
_TILE_ROWS, _BLOCK_THREADS = (256, 128, 64, 32), (128, 256)
_RESIDENT_THREADS = 256  # as many as can have 255 registers each
_MOST_REGISTERS = 160  # for sums and the next tile. Operands and addresses take the rest.
_MOST_LAYERS, _MOST_PARTS, _LONGEST_PATCH = 8, 8, 4
_STATIC_BYTES, _RESERVED_BYTES = 256, 1024  # of shared memory for each block


class Tiling(NamedTuple):
    """How threads share a product. All lengths count 4 x 4 blocks."""

    height: int
    width: int
    depth: int
    down: int
    across: int
    """Patches, in even numbers."""
    high: int
    wide: int
    """A patch."""
    parts: int
    """The lanes that share a patch's depth."""

    @classmethod
    def of(cls, height: int, width: int, depth: int, n_threads: int) -> "Tiling | None":
        """With the smallest patches that leave none over, and of those the squarest."""
        sides = product(range(1, _LONGEST_PATCH + 1), repeat=2)
        for high, wide in sorted(sides, key=lambda pair: (pair[0] * pair[1], sum(pair), pair[1])):
            down, across = 2 * blocks_for(height, 2 * high), 2 * blocks_for(width, 2 * wide)
            if down * across <= n_threads:
                most = min(n_threads // (down * across), max(depth // 4, 1), _MOST_PARTS)
                parts = 1 << most.bit_length() - 1
                return cls(height, width, depth, down, across, high, wide, parts)
        return None

    @property
    def n_sums(self) -> int:
        return 16 * self.high * self.wide


_UNUSED = Tiling(*[0] * len(Tiling._fields))


class Plan(NamedTuple):
    defines: dict[str, Any]
    shared_bytes: int

    @property
    def merit(self) -> tuple[int, ...]:
        """Weights in shared memory, then enough warps, then large patches, then two blocks."""
        names = "SHARES_WEIGHTS", "ROWS", "THREADS", "BLOCKS"
        shares_weights, n_rows, n_threads, n_blocks = map(self.defines.__getitem__, names)
        return shares_weights, n_threads * n_blocks, 8 * n_rows // n_threads, n_blocks


def plan_for(network: Network, dtype: Any, most_bytes: int) -> Plan | None:
    """None if the network does not fit the registers and that much shared memory."""
    if len(network.sizes) > _MOST_LAYERS:
        return None
    choices = product(_TILE_ROWS, _BLOCK_THREADS, (True, False))
    plans = (_plan(network, np.dtype(dtype), most_bytes, *choice) for choice in choices)
    return max(filter(None, plans), key=lambda plan: plan.merit, default=None)


def _plan(
    network: Network, dtype: Any, most_bytes: int, n_rows: int, n_threads: int, shares_weights: bool
) -> Plan | None:
    sizes, widths, offsets = (column.tolist() for column in network[:3])
    groups, last = [blocks_for(size, 4) for size in sizes], len(sizes) - 1
    layers, n_cells, kept = [], 0, 0
    passing = 16 * blocks_for(groups[0] * n_rows // 4, n_threads)
    for index, size in enumerate(sizes):
        values = sums = n_cells
        n_cells += groups[index] * (4 * n_rows + 4)
        if network.hidden.kind == GAUSSIAN and 0 < index < last:
            sums, n_cells = n_cells, 2 * n_cells - values
        weights, tilings = n_cells, [_UNUSED] * 3
        if index < last:
            n_in, n_out, rows = groups[index], groups[index + 1], n_rows // 4
            n_cells += shares_weights * (n_in * (16 * n_out + 4) + (size % 4 == 0) * 4 * n_out)
            forward = Tiling.of(n_out, rows, n_in, n_threads)
            backward = Tiling.of(n_in, rows, n_out, n_threads) if index else _UNUSED
            gradient = Tiling.of(n_in, n_out, rows, n_threads)
            if not (forward and backward and gradient):
                return None
            tilings = [forward, backward, gradient]
            kept += gradient.n_sums + blocks_for(4 * n_out, n_threads)
            passing = max(passing, forward.n_sums, backward.n_sums)
        layers.append((size, widths[index], offsets[index], values, sums, weights, *tilings))
    n_bytes, words = n_cells * dtype.itemsize, dtype.itemsize // 4
    # The operands of float64 take twice the room too.
    if words * (kept + passing) > _MOST_REGISTERS - 48 * (words - 1):
        return None
    n_blocks = (most_bytes + _RESERVED_BYTES) // (n_bytes + _STATIC_BYTES + _RESERVED_BYTES)
    defines = {
        "REAL": dtype,
        "HIDDEN": network.hidden.kind,
        "LOSS": network.loss,
        "OUTPUT": network.output.kind,
        "ROWS": n_rows,
        "THREADS": n_threads,
        "BLOCKS": min(n_blocks, _RESIDENT_THREADS // n_threads),
        "SHARES_WEIGHTS": shares_weights,
        "LAYERS": tuple(layers),
    }
    return Plan(defines, n_bytes) if n_blocks else None


def _example(sizes: list[int], dtype: Any, loss: int, kind: int, kibibytes: int) -> dict[str, Any]:
    network = Network.of(sizes, dtype, loss, Activation(kind, 1.0))
    plan = plan_for(network, dtype, kibibytes * 1024)
    assert plan is not None
    return plan.defines


VARIANTS = [
    _example([64, 64, 64, 10], np.float32, SOFTMAX, LEAKY, 227),
    _example([16, 100, 100, 26], np.float32, SQUARED, TANH, 64),
]


class Fused(Summation):
    def __init__(self, passes: TrainingPasses, plan: Plan) -> None:
        n_blocks = plan.defines["BLOCKS"] * multiprocessor_count(passes.backend)
        super().__init__(passes, n_blocks, n_blocks)
        self._plan, self._kernel = plan, Kernel(SOURCE, "sum_row_tiles", **plan.defines)

    def add_up(self, weights: Array, batch: Batch) -> tuple[int, int]:
        passes, defines = self.passes, self._plan.defines
        n_blocks = min(blocks_for(batch.n_rows, defines["ROWS"]), len(self.partials))
        self._kernel.launch(
            passes.backend,
            n_blocks,
            defines["THREADS"],
            self._plan.shared_bytes,
            batch=batch.struct(self.losses),
            loss=passes.loss,
            hidden=passes.hidden,
            inputs=passes.inputs,
            weights=weights,
            partials=self.partials,
        )
        return n_blocks, n_blocks
