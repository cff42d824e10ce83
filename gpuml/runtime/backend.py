"""Device choice, the array namespace, transfers and the memory budget."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from gpuml._warnings import warn
from gpuml.runtime import cards, cores, memory, transfers

Array: TypeAlias = Any
"""An array on the backend's device: NumPy or CuPy."""
HostArray: TypeAlias = NDArray[Any]

_DLPACK_GPU_KINDS = (2, 13)  # device memory and managed memory
_DEVICE_NAME = re.compile(r"auto|cpu|cuda(:[0-9]+)?")
_CPU_WORK_BYTES = 256 * 2**20
_CPU_CHUNK_BYTES = 32 * 2**20  # The allocator reuses blocks up to this size, without page faults.
_ROWS_FOR_A_THREAD = 64  # Kernels take rows in panels.
_STREAMED_CHUNK_BYTES = 128 * 2**20
_CHUNKS_IN_FLIGHT = 3  # on a GPU: the one in use, the next, and the last while it is still held
_MOST_POOLED_BYTES = 256 * 2**20  # Less is not worth the wait for the whole card.
_NO_SWITCH = nullcontext()

_scoped_device: ContextVar[str | None] = ContextVar("gpuml_device", default=None)


class DeviceError(ValueError):
    """The device that was asked for cannot be used."""


class DeviceWarning(UserWarning):
    """Work runs on the CPU although a GPU was expected."""


@dataclass(frozen=True)
class Backend:
    """Where one public call computes. Algorithms use `xp` and never ask which device it is."""

    xp: Any
    gpu_index: int | None
    n_threads: int
    budget: int | None = None
    """The memory budget in bytes, if the user has set one."""
    n_sharers: int = 1
    """How many tasks, this one among them, divide the device's free memory."""

    @property
    def name(self) -> str:
        return "cpu" if self.gpu_index is None else f"cuda:{self.gpu_index}"

    def activate(self) -> AbstractContextManager[Any]:
        """Make this the current device for the arrays and kernels of a `with` block."""
        return _NO_SWITCH if self.gpu_index is None else self.xp.cuda.Device(self.gpu_index)

    def asarray(self, array: Array, dtype: Any = None) -> Array:
        """Bring an array to this device, without a copy if it is there already."""
        if self.gpu_index is None:
            return np.asarray(array if type(array) is np.ndarray else to_host(array), dtype)
        if isinstance(array, np.ndarray) and array.nbytes > memory.SURELY_FREE_BYTES:
            n_bytes = array.size * np.dtype(dtype or array.dtype).itemsize
            self.require_memory(n_bytes, f"an array of shape {array.shape}")
        return _on_card(self.xp, self.gpu_index, array, dtype, self.n_threads)

    def to_host(self, array: Array) -> HostArray:
        """As the function `to_host`, and faster for a large array on this device."""
        is_here = self.gpu_index is not None and gpu_holding(array) == self.gpu_index
        if is_here and array.nbytes > transfers.SMALL_BYTES and array.flags.c_contiguous:
            return transfers.download(self.xp, array, self.n_threads)
        return to_host(array)

    def contiguous(self, array: Array, dtype: Any = None) -> Array:
        """As `asarray`, in the C order that kernels need."""
        return self.xp.ascontiguousarray(self.asarray(array, dtype))

    def kernel_input(self, matrix: Array) -> Array:
        """A large matrix for a primitive whose CPU body takes any strides, and so needs no copy."""
        return self.asarray(matrix) if self.gpu_index is None else self.contiguous(matrix)

    def synchronize(self) -> None:
        """Wait for this thread's stream. To wait for the whole card would break the CUDA graph
        that another thread may be capturing."""
        if self.gpu_index is not None:
            self.xp.cuda.get_current_stream().synchronize()

    def body(self, primitive: str) -> Any:
        """The module with this device's body of a primitive: its `cpu` or its `cuda`."""
        return _body(primitive, "cpu" if self.gpu_index is None else "cuda")

    def memory_budget(self) -> int:
        """Bytes that one step of work may take for its temporary arrays."""
        if self.gpu_index is None:
            share = memory.host_limit() // (8 * self.n_sharers)
            return min(self.budget or _CPU_WORK_BYTES, _CPU_WORK_BYTES, share)
        return self.spare_bytes()

    def free_bytes(self) -> int:
        """What the device has left, whatever the budget."""
        if self.gpu_index is None:
            return memory.free_host_bytes()
        with self.activate():
            return memory.free_card_bytes(self.xp)

    def release(self, n_bytes: int) -> None:
        """An array of this size has just been dropped. If it is large, CuPy's pool gives it back
        before smaller arrays can split it, so that PyTorch and other processes can have it."""
        if self.gpu_index is not None and n_bytes > _MOST_POOLED_BYTES:
            self.xp.get_default_memory_pool().free_all_blocks()

    def spare_bytes(self) -> int:
        """The most that a call may keep on the device to save time."""
        return min(self.budget or 2**62, self.free_bytes() // (2 * self.n_sharers))

    def can_keep(self, n_bytes: int, *, is_in_memory: bool = True) -> bool:
        """Unless a budget says otherwise, rows that the user keeps out of memory get no more room
        than one step."""
        if n_bytes <= self.memory_budget():
            return True
        return (is_in_memory or self.budget is not None) and n_bytes <= self.spare_bytes()

    def chunk_rows(self, work_bytes: int, row_bytes: int, encoded: Any) -> int:
        """How many rows stream through the device at a time, if each takes `work_bytes` beside its
        own. `encoded` is their table, if it might be read in place."""
        holder = gpu_holding(encoded)
        is_array = isinstance(encoded, np.ndarray) or holder is not None
        is_in_place = is_array and holder == self.gpu_index and encoded.flags.c_contiguous
        if self.gpu_index is None:
            each = max(work_bytes + row_bytes * (not is_in_place), 1)
            wanted = max(_CPU_CHUNK_BYTES // each, _ROWS_FOR_A_THREAD * self.n_threads)
            return max(1, min(wanted, self.memory_budget() // each))
        count = self.memory_budget() // (work_bytes + _CHUNKS_IN_FLIGHT * row_bytes)
        return max(1, count if is_in_place else min(count, _STREAMED_CHUNK_BYTES // row_bytes))

    def require_budget(self, n_bytes: int, what: str) -> None:
        """Raise if the smallest step of some work is more than the budget that the user set."""
        if self.budget is not None:
            memory.refuse_beyond(self.budget, n_bytes, what, "in the memory budget")

    def require_memory(self, n_bytes: int, what: str) -> None:
        """Raise unless the device has room for something that cannot be cut into chunks."""
        if self.gpu_index is None:
            self.require_host_memory(n_bytes, what)
        else:
            memory.refuse_beyond(self.free_bytes(), n_bytes, what, f"on {self.name}")

    require_host_memory = staticmethod(memory.require_host_memory)


@contextmanager
def use_device(device: str) -> Iterator[None]:
    """Choose the device for the calls in a ``with`` block.

    It holds for the current thread or asyncio task. An estimator's own `device` comes before it,
    and the environment variable ``GPUML_DEVICE`` after it. It is not saved with a model.

    Parameters
    ----------
    device : {"auto", "cpu", "cuda", "cuda:N"}
        "auto" takes a working GPU, and otherwise the CPU. "cuda" takes the GPU that holds the
        input, or else the first, and a fit raises a ValueError if that cannot be used.

    See Also
    --------
    use_memory_budget : Bound the memory that calls take on the device.

    Examples
    --------
    >>> import gpuml
    >>> with gpuml.use_device("cpu"):
    ...     model = gpuml.KMeans(1).fit([[0.0], [2.0]])
    >>> model.cluster_centers_.tolist()
    [[1.0]]
    """
    token = _scoped_device.set(_checked_name(device, "device"))
    try:
        yield
    finally:
        _scoped_device.reset(token)


def resolve(
    device: str | None = None,
    n_jobs: int | None = None,
    data: Any = None,
    *,
    strict: bool = True,
    is_small: bool = False,
    fault_of: Callable[[Backend], str | None] = lambda backend: None,
) -> Backend:
    """Choose the backend for one public call.

    The order is `device`, `use_device`, GPUML_DEVICE, then "auto". Without an index, the GPU
    that holds `data` is preferred. Unless `strict`, a GPU that is absent gives way to the CPU
    with a warning, so that a model fitted on one predicts anywhere. "auto" keeps work that
    `is_small`, beside the cost of one trip to a GPU, on the CPU. `fault_of` may give a reason to
    refuse a GPU that works, which is an error under any name but "auto".
    """
    name = requested_device(device)
    resources = cores.thread_count(n_jobs), *memory.requested_share()
    if name != "cpu" and not (is_small and name == "auto"):
        index = int(name[5:]) if ":" in name else gpu_holding(data) or 0
        problem = cards.gpu_problem(index)
        if problem and problem.endswith(cards.FULL) and name != "auto":  # It may have room by now.
            cards.gpu_problem.cache_clear()
            problem = cards.gpu_problem(index)
        if problem is None:
            backend = Backend(import_module("cupy"), index, *resources)
            problem, strict = fault_of(backend), True
            if problem is None:
                return backend
        if name != "auto" and strict:
            raise DeviceError(f"Device {name!r} cannot be used: {problem}")
        if name != "auto" or problem != cards.NO_DRIVER:
            _warn_once(f"gpuml is running on the CPU: {problem}")
    return _host_backend(*resources)


def describe(backend: Backend) -> str:
    """The device in words, such as "cuda:0 (NVIDIA H100)" or "cpu (8 threads)"."""
    if backend.gpu_index is None:
        return f"cpu ({backend.n_threads} thread{'s' * (backend.n_threads != 1)})"
    return f"{backend.name} ({cards.card_name(backend.gpu_index)})"


def gpu_holding(data: Any) -> int | None:
    """The index of the GPU whose memory holds `data`, or None for anything else."""
    if isinstance(data, np.ndarray) or not hasattr(data, "__dlpack_device__"):
        return None
    kind, index = data.__dlpack_device__()
    return int(index) if kind in _DLPACK_GPU_KINDS else None


def where_it_lies(data: Any) -> AbstractContextManager[Any]:
    """Make the GPU that holds `data` current, for work on it before it moves to the backend."""
    index = gpu_holding(data)
    return _NO_SWITCH if index is None else import_module("cupy").cuda.Device(index)


def namespace_of(array: Array) -> Any:
    """`numpy` or `cupy`, for work on an array wherever it lies."""
    return np if gpu_holding(array) is None else import_module("cupy")


def adopt(data: Any) -> Any:
    """View a PyTorch or JAX array as CuPy or NumPy, in place. Anything else passes through."""
    if isinstance(data, np.ndarray) or not hasattr(data, "__dlpack_device__"):
        return data
    if hasattr(data, "detach"):  # PyTorch does not export a tensor that tracks gradients.
        data = data.detach()
    xp = namespace_of(data)
    if xp is np:
        return np.asarray(data)
    with where_it_lies(data):  # DLPack orders the exporter's work before the current card's stream.
        return data if isinstance(data, xp.ndarray) else xp.from_dlpack(data)


def to_host(array: Array) -> HostArray:
    """A NumPy array with the same values."""
    if type(array) is np.ndarray:
        return array
    with where_it_lies(array):
        result: HostArray = np.asarray(array) if gpu_holding(array) is None else adopt(array).get()
    return result


def deliver(result: Array, like: Any) -> Array:
    """Put a result where the caller's input was. Text and dates always stay on the host."""
    index = gpu_holding(like)
    if index is None or result.dtype.kind not in "biuf":
        return to_host(result)
    return _on_card(import_module("cupy"), index, result)


def _on_card(cupy: Any, index: int, array: Array, dtype: Any = None, n_threads: int = 1) -> Array:
    """The one way onto a card, from the host or from another card."""
    with cupy.cuda.Device(index):
        if isinstance(array, np.ndarray):
            return transfers.from_host(cupy, array, dtype, n_threads)
        if gpu_holding(array) not in (None, index):
            array = transfers.from_other_card(cupy, adopt(array))
        return cupy.asarray(array, dtype=dtype)


@lru_cache(16)
def _host_backend(n_threads: int, budget: int | None, n_sharers: int) -> Backend:
    return Backend(np, None, n_threads, budget, n_sharers)


@cache
def _body(primitive: str, kind: str) -> Any:
    return import_module(f"{primitive}.{kind}")


def requested_device(device: str | None) -> str:
    """`device`, or else that of `use_device` or GPUML_DEVICE, or "auto"."""
    if device is not None:
        return _checked_name(device, "device")
    return _scoped_device.get() or _checked_name(
        os.environ.get("GPUML_DEVICE") or "auto", "GPUML_DEVICE"
    )


def _checked_name(name: object, origin: str) -> str:
    if not (isinstance(name, str) and _DEVICE_NAME.fullmatch(name)):
        raise ValueError(f"{origin} must be 'auto', 'cpu', 'cuda' or 'cuda:N', not {name!r}.")
    return name


@cache
def _warn_once(message: str) -> None:
    warn(message, DeviceWarning)
