"""The memory budget that a user sets, and what the host and a card have left."""

import os
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from numbers import Real
from pathlib import Path
from typing import Any

_SIZE = re.compile(r"\s*([0-9]+\.?[0-9]*(?:e[0-9]+)?)\s*(?:([kmgt])(i?))?b?\s*", re.IGNORECASE)
_CONTAINER_LIMITS = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
_UNLIMITED = 2**62
SURELY_FREE_BYTES = 16 * 2**20  # Less is not worth the question.

_scoped_budget: ContextVar[int | None] = ContextVar("gpuml_memory_budget", default=None)
_n_sharers: ContextVar[int] = ContextVar("gpuml_memory_sharers", default=1)


class MemoryBudgetError(MemoryError, ValueError):
    """Work was refused before it started, since it would not fit."""


@contextmanager
def use_memory_budget(size: int | str) -> Iterator[None]:
    """Bound the working memory of the calls in a ``with`` block.

    The budget covers a call's chunks, temporary arrays and cached copies on its device, but not
    the input, the model or the result. Rows that do not fit stream through the device, and work
    that cannot be cut so small is refused with a MemoryError before it starts. It holds for the
    current thread or asyncio task, and comes before the environment variable
    ``GPUML_MEMORY_BUDGET``. With neither, a call takes at most half of what is free.

    Parameters
    ----------
    size : int or str
        Bytes, or text such as "500 MB" or "2GiB".

    See Also
    --------
    use_device : Choose the device.

    Examples
    --------
    >>> import gpuml
    >>> import numpy as np
    >>> X = np.arange(100_001.0)[:, None]
    >>> with gpuml.use_memory_budget("1 MB"):
    ...     model = gpuml.KMeans(1).fit(X)
    >>> model.cluster_centers_.round().tolist()
    [[50000.0]]
    """
    token = _scoped_budget.set(_bytes_in(size, "The memory budget"))
    try:
        yield
    finally:
        _scoped_budget.reset(token)


@contextmanager
def shared_among(n_tasks: int) -> Iterator[None]:
    """Within the block, calls are one of `n_tasks` that run side by side on a device, and take
    that part of the budget and of the free memory."""
    token = _n_sharers.set(max(n_tasks, 1))
    try:
        yield
    finally:
        _n_sharers.reset(token)


def requested_share() -> tuple[int | None, int]:
    """This task's part of the budget, if there is one, and the number of tasks."""
    budget, n_tasks = requested_budget(), _n_sharers.get()
    return budget and max(budget // n_tasks, 1), n_tasks


def requested_budget() -> int | None:
    """That of `use_memory_budget`, or else of GPUML_MEMORY_BUDGET, if there is one."""
    text = os.environ.get("GPUML_MEMORY_BUDGET")
    return _scoped_budget.get() or (_bytes_in(text, "GPUML_MEMORY_BUDGET") if text else None)


def refuse_beyond(available: int, needed: int, what: str, where: str) -> None:
    if needed > available:
        raise MemoryBudgetError(
            f"Not enough memory for {what}: {needed:,} bytes are needed, and {available:,} are "
            f"available {where}."
        )


def require_host_memory(n_bytes: int, what: str) -> None:
    """Raise unless the host has room for something that cannot be cut into chunks."""
    if n_bytes > SURELY_FREE_BYTES:
        refuse_beyond(free_host_bytes(), n_bytes, what, "on the host")


def host_limit() -> int:
    """The lowest cap on this process's memory. It is quick to ask."""
    return min(_container_limit(), *_process_limits())


def free_host_bytes() -> int:
    """What this process can still allocate, given the machine, its container and its limits."""
    import psutil

    used, (data, addresses) = psutil.Process().memory_info(), _process_limits()
    left = (
        psutil.virtual_memory().available,
        _container_limit() - used.rss + getattr(used, "shared", 0),  # Mapped files can be dropped.
        data - getattr(used, "data", used.rss),
        addresses - used.vms,
    )
    return max(int(min(left)), 0)


def free_card_bytes(cupy: Any) -> int:
    """What CuPy can still allocate on the current card: the driver counts a pool as used."""
    free, _ = cupy.cuda.runtime.memGetInfo()
    rmm = sys.modules.get("rmm")
    if rmm and getattr(cupy.cuda.get_allocator(), "__module__", "").startswith("rmm."):
        return int(free + _free_in_rmm_pool(rmm.mr))
    return int(free + cupy.get_default_memory_pool().free_bytes())


def _free_in_rmm_pool(mr: Any) -> int:
    """RAPIDS' pool, which dask-cuda sets up, tells its size. Only an adaptor above it tells how
    much is in use, and without one that is taken to be half."""
    resource, used = mr.get_current_device_resource(), None
    while resource is not None:
        if isinstance(resource, mr.TrackingResourceAdaptor):
            used = resource.get_allocated_bytes()
        elif isinstance(resource, mr.StatisticsResourceAdaptor):
            used = resource.allocation_counts.current_bytes
        elif isinstance(resource, mr.PoolMemoryResource):
            size = int(resource.pool_size())
            return size // 2 if used is None else max(size - int(used), 0)
        resource = getattr(resource, "upstream_mr", None)
    return 0


def _process_limits() -> tuple[int, int]:
    """On the data segment and on the address space. Only Linux enforces them."""
    if sys.platform != "linux":
        return _UNLIMITED, _UNLIMITED
    import resource

    data, addresses = (resource.getrlimit(k)[0] for k in (resource.RLIMIT_DATA, resource.RLIMIT_AS))
    return data if data > 0 else _UNLIMITED, addresses if addresses > 0 else _UNLIMITED


@cache
def _container_limit() -> int:
    for path in _CONTAINER_LIMITS:
        with suppress(OSError, ValueError):  # The file is absent, or says "max".
            return int(Path(path).read_text())
    return _UNLIMITED


def _bytes_in(size: object, origin: str) -> int:
    count = 0.0
    if isinstance(size, str) and (match := _SIZE.fullmatch(size)):
        number, prefix, is_binary = match.groups()
        power = " kmgt".index(prefix.lower()) if prefix else 0
        count = float(number) * (1024 if is_binary else 1000) ** power
    elif isinstance(size, Real) and not isinstance(size, bool):
        count = float(size)
    if not 1 <= count < _UNLIMITED:
        raise ValueError(
            f"{origin} must be a positive number of bytes, or text such as '500MB' or '2GiB', "
            f"not {size!r}."
        )
    return int(count)
