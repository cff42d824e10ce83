"""Copies to and from the current card."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

SMALL_BYTES = 2**22
SLICE_BYTES = 2**24  # An upload passes through two pinned buffers of this size, and no other copy.
_BYTES_WORTH_A_THREAD = 2**22


def from_host(cupy: Any, array: NDArray[Any], dtype: Any, n_threads: int) -> Any:
    """As `cupy.asarray`, which would pin a second copy of the whole array in host memory, rounded
    up to a power of two, and keep it in its pool."""
    wanted = np.dtype(array.dtype if dtype is None else dtype).newbyteorder("=")
    if array.size * wanted.itemsize <= SMALL_BYTES:
        return cupy.asarray(array, dtype=dtype)
    if array.flags.f_contiguous and not array.flags.c_contiguous:  # A card transposes faster.
        return from_host(cupy, array.T, dtype, n_threads).T
    target = cupy.empty(array.shape, wanted)
    upload(cupy, array, target, cupy.cuda.get_current_stream(), n_threads)
    return target


def upload(cupy: Any, array: NDArray[Any], target: Any, stream: Any, n_threads: int) -> None:
    """Fill a C-contiguous `target` on `stream`, and wait for the end. The copy is double-buffered:
    one pinned slice is filled while the card reads the other."""
    in_flight: list[tuple[NDArray[Any], Any]] = []
    try:
        for source, part in _slices(array, target):
            if len(in_flight) == 2:
                in_flight[0][1].synchronize()
                buffer = in_flight.pop(0)[0]
            else:
                size = min(target.nbytes, SLICE_BYTES)
                buffer = np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size)
            pinned = buffer[: part.nbytes].view(part.dtype).reshape(part.shape)
            _copy(source, pinned, n_threads)
            part.set(pinned, stream=stream)
            in_flight.append((buffer, stream.record()))
    finally:
        stream.synchronize()  # No buffer may go back to its pool in mid-copy.


def download(cupy: Any, array: Any, n_threads: int) -> NDArray[Any]:
    """As `array.get()` for a C-contiguous array, which the driver would copy to pageable memory on
    one thread. Here the card fills one pinned slice while all threads empty the other."""
    result, stream = np.empty(array.shape, array.dtype), cupy.cuda.get_current_stream()
    size = min(array.nbytes, SLICE_BYTES)
    buffers = [np.frombuffer(cupy.cuda.alloc_pinned_memory(size), np.uint8, size) for _ in range(2)]
    arrived: list[tuple[NDArray[Any], NDArray[Any]]] = []
    try:
        for turn, (target, part) in enumerate(_slices(result, array)):
            pinned = buffers[turn % 2][: part.nbytes].view(part.dtype).reshape(part.shape)
            part.get(stream=stream, out=pinned, blocking=False)
            if arrived:
                _copy(*arrived.pop(), n_threads)
            stream.synchronize()
            arrived.append((pinned, target))
    except BaseException:
        stream.synchronize()  # No buffer may go back to its pool in mid-copy.
        raise
    _copy(*arrived.pop(), n_threads)
    return result


def from_other_card(cupy: Any, array: Any) -> Any:
    """Without peer access only a contiguous block can cross, and the cards' streams do not wait
    for one another."""
    with array.device:
        array = array if array.flags.c_contiguous else array.copy(order="C")
        cupy.cuda.get_current_stream().synchronize()
    target, stream = cupy.empty(array.shape, array.dtype), cupy.cuda.get_current_stream()
    target.data.copy_from_device_async(array.data, array.nbytes, stream)
    stream.synchronize()
    return target


def _slices(array: NDArray[Any], target: Any) -> Iterator[tuple[NDArray[Any], Any]]:
    """Matching parts of the two, of at most SLICE_BYTES and contiguous in `target`."""
    n_rows = SLICE_BYTES // (target.nbytes // len(target))
    for start in range(0, len(array), max(n_rows, 1)):
        if n_rows:
            yield array[start : start + n_rows], target[start : start + n_rows]
        else:
            yield from _slices(array[start], target[start])


def _copy(source: NDArray[Any], target: NDArray[Any], n_threads: int) -> None:
    from gpuml.runtime.threads import run_tasks, spans  # It imports the backend, which imports us.

    def copy(span: tuple[int, int]) -> None:
        with np.errstate(all="ignore"):  # As a cast on the card would be silent.
            np.copyto(target[slice(*span)], source[slice(*span)], casting="unsafe")

    fewest_rows = _BYTES_WORTH_A_THREAD // (target.nbytes // len(target))
    run_tasks(copy, spans(len(target), n_threads, fewest_rows, len(target)), n_threads)
