"""Bringing a run of matrices to the device."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle
from typing import Any, TypeVar

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

Tag = TypeVar("Tag")

_BYTES_WORTH_A_THREAD = 2**22
_MOST_COPYING_THREADS = 8  # More would only queue for the memory bus.


class _PinnedBuffer:
    def __init__(self, backend: Backend, stream: Any) -> None:
        self._backend, self._stream = backend, stream
        self._bytes: HostArray = np.empty(0, np.uint8)
        self._sent: Any = None

    def send(self, matrix: HostArray, target: Array, target_is_free: Any) -> Any:
        """Start the copy, and return the event that marks its end."""
        with self._backend.activate():
            if self._sent is not None:
                self._sent.synchronize()
            pinned = self._filled_with(matrix)
            self._stream.wait_event(target_is_free)
            target.set(pinned, stream=self._stream)
            self._sent = self._stream.record()
        return self._sent

    def _filled_with(self, matrix: HostArray) -> HostArray:
        if len(self._bytes) < matrix.nbytes:
            memory = self._backend.xp.cuda.alloc_pinned_memory(matrix.nbytes)
            self._bytes = np.frombuffer(memory, np.uint8, matrix.nbytes)
        pinned = self._bytes[: matrix.nbytes].view(matrix.dtype).reshape(matrix.shape)
        n_threads = min(self._backend.n_threads, _MOST_COPYING_THREADS)
        fewest_rows = _BYTES_WORTH_A_THREAD // matrix[0].nbytes
        parts = [slice(*span) for span in spans(len(matrix), n_threads, fewest_rows, len(matrix))]
        run_tasks(lambda rows: np.copyto(pinned[rows], matrix[rows]), parts, n_threads)
        return pinned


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
    cuda = backend.xp.cuda
    working, copying = cuda.get_current_stream(), cuda.Stream(non_blocking=True)
    buffers = cycle([_PinnedBuffer(backend, copying) for _ in range(2)])
    ready: list[tuple[Tag, Array]] = []
    try:
        with ThreadPoolExecutor(1, thread_name_prefix="gpuml-copy") as copier:
            for tag, matrix in items:
                if not isinstance(matrix, np.ndarray) or matrix.size == 0:
                    target = backend.contiguous(matrix.copy())
                    yield from ready
                else:
                    # The pool may hand out memory that kernels already launched still use.
                    target, is_free = backend.xp.empty(matrix.shape, matrix.dtype), working.record()
                    sending = copier.submit(next(buffers).send, matrix, target, is_free)
                    yield from ready
                    working.wait_event(sending.result())
                ready = [(tag, target)]
            yield from ready
    finally:
        copying.synchronize()  # No buffer may go back to its pool in mid-copy.
