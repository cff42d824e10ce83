"""Rows that wait in a temporary file, for the operating system to page in when they are read."""

import mmap
import tempfile
from collections.abc import Iterable
from typing import Any

import numpy as np

from gpuml.backend import HostArray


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
