"""Rows spilled out of the device's memory, to a temporary file or to pinned host memory."""

import mmap
import shutil
import tempfile
from collections.abc import Iterable
from itertools import chain
from math import prod
from typing import Any

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray, gpu_holding
from gpuml.runtime.memory import refuse_beyond


def spill(backend: Backend, chunks: Iterable[Array], n_rows: int, whole: Array | None) -> Array:
    """The chunks, of one dtype and on this device, as one matrix that is only to be read. `whole`
    is that matrix, if it exists somewhere already.

    The CPU maps it from a file. A GPU reads it from pinned host memory, across the bus, so kernels
    should need little of it.
    """
    if backend.gpu_index is None:
        if isinstance(whole, np.ndarray):
            return whole
        first, folder = next(chunks := iter(chunks)), tempfile.gettempdir()
        free, what = shutil.disk_usage(folder).free, "the values that do not fit in memory"
        refuse_beyond(free, n_rows * first[0].nbytes, what, f"on the disk of {folder}")
        return spool(chain([first], chunks))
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


def spool(chunks: Iterable[HostArray]) -> HostArray:
    """Chunks of one dtype and row shape, not all empty, joined as a read-only map of a file that
    goes when the array does. They are written, not mapped, so that a full disk is an OSError."""
    n_rows = 0
    with tempfile.TemporaryFile(prefix="gpuml-") as file:
        for chunk in chunks:
            file.write(np.ascontiguousarray(chunk).reshape(-1).view(np.uint8).data)
            n_rows += len(chunk)
        file.flush()
        return np.asarray(np.memmap(file, chunk.dtype, "r", shape=(n_rows, *chunk.shape[1:])))


def page_out(spooled: HostArray) -> None:
    """Let go of the pages that have been read, which count as the process's memory until then.
    The values stay. Only for what `spool` gave, or a view of it."""
    owner: Any = spooled
    while isinstance(owner, np.ndarray):
        owner = owner.base
    if hasattr(mmap, "MADV_DONTNEED"):
        owner.madvise(mmap.MADV_DONTNEED)
