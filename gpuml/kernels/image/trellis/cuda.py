from pathlib import Path
from typing import Any

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.image.trellis import N_CONTEXTS
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("trellis.cu")
VARIANTS: list[dict[str, Any]] = [{"N_CONTEXTS": N_CONTEXTS}]
_THREADS = 64


def quantise(
    backend: Backend,
    coefficients: Array,
    labels: Array,
    scale: float,
    costs: Array,
    start_cost: float,
    values: Array,
) -> None:
    Kernel(SOURCE, "quantise", **VARIANTS[0]).launch(
        backend,
        blocks_for(len(labels), _THREADS),
        _THREADS,
        coefficients=coefficients,
        labels=labels,
        n_cells=len(labels),
        scale=scale,
        costs=costs,
        start_cost=start_cost,
        values=values,
    )
