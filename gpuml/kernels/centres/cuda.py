from pathlib import Path

import numpy as np

from gpuml.backend import Array, Backend
from gpuml.kernels.centres import Centres, least_safe_share
from gpuml.kernels.launcher import Kernel, blocks_for
from gpuml.kernels.panels import Panels, Unpacked, packed

SOURCE = Path(__file__).with_name("centres.cu")
VARIANTS = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
SET = 8
_WARPS = 4


def bounds_for(backend: Backend, rows: Unpacked, n_centres: int) -> None:
    """A warp gains nothing by passing over some of its rows."""


def measure(
    backend: Backend, rows: Panels | Unpacked, centres: Centres, keeps_all: bool
) -> tuple[Array, Array, float]:
    (values, row_sizes, _), (sets, centre_sizes) = packed(backend, rows), centres
    labels = backend.xp.empty(0 if keeps_all else len(row_sizes), np.int32)
    shape = len(centre_sizes) if keeps_all else 1, len(row_sizes)
    distances = backend.xp.empty(shape, values.dtype)
    Kernel(SOURCE, "measure_centres", REAL=values.dtype).launch(
        backend,
        blocks_for(len(values), _WARPS),
        32 * _WARPS,
        values=values,
        n_panels=len(values),
        n_columns=values.shape[1],
        sets=sets,
        n_centres=len(centre_sizes),
        row_sizes=row_sizes,
        centre_sizes=centre_sizes,
        safe_share=least_safe_share(values.dtype),
        keeps_all=int(keeps_all),
        labels=labels,
        distances=distances,
    )
    return labels, distances, np.inf
