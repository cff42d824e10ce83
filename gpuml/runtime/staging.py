"""Bringing a run of matrices to the device."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray, where_it_lies
from gpuml.runtime.transfers import upload

Tag = TypeVar("Tag")


def staged(backend: Backend, items: Iterable[tuple[Tag, Array]]) -> Iterator[tuple[Tag, Array]]:
    """The items in order, with each matrix as `Backend.kernel_input` would give it.

    A GPU reads one item ahead, and copies it through pinned memory on a stream of its own while
    the caller works on the one before. `items` is advanced on the caller's thread, and only once
    the last matrix has been read, so it may reuse its buffer.
    """
    if backend.gpu_index is None:
        return ((tag, backend.kernel_input(matrix)) for tag, matrix in items)
    return _prefetched(backend, items)


def _prefetched(
    backend: Backend, items: Iterable[tuple[Tag, Array]]
) -> Iterator[tuple[Tag, Array]]:
    cupy = backend.xp
    working, copying = cupy.cuda.get_current_stream(), cupy.cuda.Stream(non_blocking=True)

    def send(matrix: HostArray, target: Array, target_is_free: Any) -> None:
        with backend.activate():
            copying.wait_event(target_is_free)
            upload(cupy, matrix, target, copying, backend.n_threads)

    ready: list[tuple[Tag, Array]] = []
    with ThreadPoolExecutor(1, thread_name_prefix="gpuml-copy") as copier:
        for tag, matrix in items:
            if not isinstance(matrix, np.ndarray) or matrix.size == 0:
                with where_it_lies(matrix):
                    own = matrix.copy()
                target = backend.contiguous(own)
                yield from ready
            else:
                # The pool may hand out memory that kernels already launched still use.
                target = cupy.empty(matrix.shape, matrix.dtype)
                sending = copier.submit(send, matrix, target, working.record())
                yield from ready
                sending.result()
            ready = [(tag, target)]
        yield from ready
