"""A matrix that kernels can read although it takes none of the device's memory."""

from collections.abc import Iterable

from gpuml.backend import Array, Backend


def set_aside(backend: Backend, chunks: Iterable[Array], n_rows: int, whole: Array | None) -> Array:
    """The chunks, of one dtype and on this device, as one matrix that is only to be read. `whole`
    is that matrix, if it exists somewhere already.

    The CPU maps it from a file. A GPU reads it from pinned host memory, across the bus, so kernels
    should need little of it.
    """
    return backend.body(__name__).set_aside(backend, chunks, n_rows, whole)
