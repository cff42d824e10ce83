"""The gradient of a linear model with few outputs, in one reading of the rows as they are."""

from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.dense.mlp import LOGISTIC, SOFTMAX, Network
from gpuml.kernels.dense.mlp.cuda_passes import Batch, Summation, TrainingPasses
from gpuml.runtime.backend import Array

SOURCE = Path(__file__).with_name("streaming.cu")
_FEWEST_THREADS, _MOST_LANES = 128, 256
_FEW_COLUMNS, _MOST_COLUMNS = 8, 24  # for a thread
_MOST_OUTPUTS, _MOST_BLOCKS = 32, 4
_REGISTERS, _MOST_REGISTERS, _OTHER_REGISTERS = 2**16, 256, 56
_SHARED_BYTES_PER_THREAD = 184


def defines_for(network: Network, dtype: Any) -> dict[str, Any] | None:
    """None unless the model is linear, and its weights and gradient fit the registers."""
    n_columns, n_outputs, *more = network.sizes.tolist()
    if more or n_outputs > _MOST_OUTPUTS:
        return None
    itemsize = np.dtype(dtype).itemsize
    for n_rows, power in product((4, 2, 1), range(_MOST_LANES.bit_length())):
        n_lanes, n_threads = 2**power, max(2**power, _FEWEST_THREADS)
        count = blocks_for(n_columns, n_lanes)
        n_kept = count * (2 * n_outputs + 2 + n_rows) + n_outputs
        n_registers = (n_kept + _OTHER_REGISTERS) * itemsize // 4
        n_terms = n_rows * n_outputs * n_threads // n_lanes * (n_lanes + 2)
        if (
            count <= (_MOST_COLUMNS if n_lanes == _MOST_LANES else _FEW_COLUMNS)
            and n_registers <= _MOST_REGISTERS
            and n_terms * itemsize <= _SHARED_BYTES_PER_THREAD * n_threads
        ):
            return {
                "REAL": np.dtype(dtype),
                "LOSS": network.loss,
                "OUTPUT": network.output.kind,
                "OUTPUTS": n_outputs,
                "LANES": n_lanes,
                "COLUMNS": count,
                "ROWS": n_rows,
                "THREADS": n_threads,
                "BLOCKS": min(_REGISTERS // (n_threads * n_registers), _MOST_BLOCKS),
            }
    return None


VARIANTS = [
    defines_for(Network.of(sizes, dtype, loss), dtype)
    for sizes, dtype, loss in (([64, 1], np.float64, LOGISTIC), ([784, 10], np.float32, SOFTMAX))
]


class Streaming(Summation):
    """It takes ranges of rows, and no minibatches."""

    def __init__(self, passes: TrainingPasses, defines: dict[str, Any]) -> None:
        n_blocks = defines["BLOCKS"] * multiprocessor_count(passes.backend)
        super().__init__(passes, n_blocks, n_blocks)
        self._kernel, self._n_threads = Kernel(SOURCE, "stream_rows", **defines), defines["THREADS"]
        self._step = self._n_threads // defines["LANES"] * defines["ROWS"]

    def add_up(self, weights: Array, batch: Batch) -> tuple[int, int]:
        passes = self.passes
        n_blocks = min(blocks_for(batch.n_rows, self._step), len(self.partials))
        self._kernel.launch(
            passes.backend,
            n_blocks,
            self._n_threads,
            batch=batch.struct(self.losses),
            loss=passes.loss,
            **passes.given._asdict(),
            n_columns=passes.sizes[0],
            weights=weights,
            width=passes.widths[1],
            n_weights=passes.n_weights,
            partials=self.partials,
        )
        return n_blocks, n_blocks
