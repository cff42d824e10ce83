from collections.abc import Iterable
from math import prod
from typing import Any

import numpy as np

from gpuml.backend import Array, Backend, gpu_holding


def set_aside(backend: Backend, chunks: Iterable[Array], n_rows: int, whole: Array | None) -> Array:
    if whole is not None and gpu_holding(whole) == backend.gpu_index and whole.flags.c_contiguous:
        return whole
    matrix, start = None, 0
    for chunk in chunks:
        if matrix is None:
            matrix = _in_host_memory(backend, (n_rows, chunk.shape[1]), chunk.dtype)
        matrix[start : start + len(chunk)] = chunk
        start += len(chunk)
    return matrix


def _in_host_memory(backend: Backend, shape: tuple[int, int], dtype: np.dtype[Any]) -> Array:
    """Under unified addressing, a pinned block has the same address on the host and the card."""
    cuda, n_bytes = backend.xp.cuda, prod(shape) * dtype.itemsize
    backend.require_host_memory(n_bytes, "the values that do not fit on the GPU")
    # Not from CuPy's pool, which rounds up to a power of two and keeps what is freed.
    pinned = cuda.PinnedMemory(n_bytes, cuda.runtime.hostAllocMapped)
    memory = cuda.UnownedMemory(pinned.ptr, n_bytes, pinned, backend.gpu_index)
    return backend.xp.ndarray(shape, dtype, cuda.MemoryPointer(memory, 0))
