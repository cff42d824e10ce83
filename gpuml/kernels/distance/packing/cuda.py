from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.distance.packing import ZERO_LENGTH_SQUARED, Frame, Size, largest_coordinate
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("packing.cu")
VARIANTS = [
    {"INPUT": np.dtype(given), "REAL": np.dtype(packed)}
    for given, packed in (("f4", "f4"), ("f8", "f4"), ("f8", "f8"))
]
PANEL = 128
PACKS_IN_PASSING = False


def pack_rows(
    backend: Backend, X: Array, order: Array, frame: Frame, dtype: np.dtype[Any], size: Size
) -> tuple[Array, Array]:
    n_panels = blocks_for(len(X), PANEL)
    values = backend.xp.empty((n_panels, X.shape[1], PANEL), dtype)
    sizes = backend.xp.empty(n_panels * PANEL, dtype)
    Kernel(SOURCE, "pack_rows", INPUT=X.dtype, REAL=dtype).launch(
        backend,
        n_panels,
        PANEL,
        rows=X,
        n_rows=len(X),
        order=order,
        has_order=int(len(order) > 0),
        n_columns=X.shape[1],
        centre=frame.centre,
        scale=frame.scale,
        largest=largest_coordinate(dtype),
        zero_length_squared=ZERO_LENGTH_SQUARED,
        size=int(size),
        values=values,
        sizes=sizes,
    )
    return values, sizes
