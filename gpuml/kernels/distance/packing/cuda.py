from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.distance.packing import ZERO_LENGTH_SQUARED, Norm, Unpacked, largest_coordinate
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("packing.cu")
VARIANTS = [
    {"INPUT": np.dtype(given), "REAL": np.dtype(packed)}
    for given, packed in (("f4", "f4"), ("f8", "f4"), ("f8", "f8"))
]
PANEL = 128
PACKS_ON_THE_FLY = False


def pack_rows(
    backend: Backend, rows: Unpacked, order: Array, dtype: np.dtype[Any], norm: Norm
) -> tuple[Array, Array]:
    (X, scaler), n_panels = rows, blocks_for(rows.n_rows, PANEL)
    values = backend.xp.empty((n_panels, X.shape[1], PANEL), dtype)
    norms = backend.xp.empty(n_panels * PANEL, dtype)
    Kernel(SOURCE, "pack_rows", INPUT=X.dtype, REAL=dtype).launch(
        backend,
        n_panels,
        PANEL,
        rows=X,
        n_rows=len(X),
        order=order,
        has_order=len(order) > 0,
        n_columns=X.shape[1],
        **scaler._asdict(),
        largest=largest_coordinate(dtype),
        zero_length_squared=ZERO_LENGTH_SQUARED,
        norm=int(norm),
        values=values,
        norms=norms,
    )
    return values, norms
