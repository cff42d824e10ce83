"""Bringing a run of matrices to the device."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

from gpuml.backend import Array, Backend

Tag = TypeVar("Tag")


def staged(backend: Backend, items: Iterable[tuple[Tag, Array]]) -> Iterator[tuple[Tag, Array]]:
    """The items in order, with each matrix as `Backend.kernel_input` would give it.

    A GPU reads one item ahead, and copies it through pinned memory on a stream of its own while
    the caller works on the one before. `items` is advanced on the caller's thread, and only once
    the last matrix has been read, so it may reuse its buffer.
    """
    ready: Iterator[tuple[Tag, Array]] = backend.body(__name__).staged(backend, items)
    return ready
