from collections.abc import Iterable

import numpy as np

from gpuml.backend import Array, Backend, HostArray
from gpuml.kernels.aside.spool import spool


def set_aside(
    backend: Backend, chunks: Iterable[HostArray], n_rows: int, whole: Array | None
) -> HostArray:
    return whole if isinstance(whole, np.ndarray) else spool(chunks)
