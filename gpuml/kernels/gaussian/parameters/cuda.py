from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.gaussian.parameters import Estimates
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("parameters.cu")
VARIANTS = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_THREADS, _CELLS_IN_A_BLOCK, _MOST_BLOCKS = 128, 2048, 1024


def estimate(
    backend: Backend,
    weights: Array,
    differences: Array,
    products: Array,
    anchors: Array,
    least: float,
    found: Estimates,
) -> None:
    Kernel(SOURCE, "estimate_gaussians", REAL=anchors.dtype).launch(
        backend,
        _grid(products),
        _THREADS,
        row_weights=weights,
        differences=differences,
        products=products,
        anchors=anchors,
        n=differences.shape[1],
        height=products.size // differences.size,
        least=least,
        tiny=float(np.finfo(float).tiny),
        **found._asdict(),
    )


def pack_gaussians(
    backend: Backend,
    weights: Array,
    means: Array,
    whiteners: Array,
    largest: float,
    log_factor: float,
    out: tuple[Array, Array, Array],
) -> None:
    (anchors, packed, offsets), n = out, means.shape[1]
    Kernel(SOURCE, "pack_gaussians", REAL=packed.dtype).launch(
        backend,
        _grid(packed),
        _THREADS,
        weights=weights,
        means=means,
        whiteners=whiteners,
        n_whiteners=len(whiteners),
        n=n,
        height=n if whiteners.ndim == 3 else 1,
        size=packed.shape[-1],
        largest=largest,
        log_factor=log_factor,
        anchors=anchors,
        packed=packed,
        offsets=offsets,
    )


def _grid(cells: Array) -> tuple[int, int]:
    return len(cells), min(blocks_for(cells.size // len(cells), _CELLS_IN_A_BLOCK), _MOST_BLOCKS)
