"""Array code that alternates with CPU kernels.

BLAS's threads keep spinning after a product, and would take the cores from the next kernel.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock
from typing import TypeVar

from gpuml.runtime.backend import Backend
from gpuml.runtime.cores import native_pools
from gpuml.runtime.threads import run_tasks

Result = TypeVar("Result")

_lock, _limit = Lock(), ExitStack()
_n_users = 0


def _forget_other_threads() -> None:
    global _lock, _n_users
    _lock, _n_users = Lock(), 0
    _limit.close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_other_threads)


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The setting is the process's, so the last to leave restores it."""
    global _n_users
    with _lock:
        if _n_users == 0:
            _limit.enter_context(native_pools("blas").limit(limits=1))
        _n_users += 1
    try:
        yield
    finally:
        with _lock:
            _n_users -= 1
            if _n_users == 0:
                _limit.close()


def side_by_side(backend: Backend, work: Callable[[int], Result], count: int) -> list[Result]:
    """Independent pieces of array code: on the CPU's threads, or in turn on a GPU's stream."""
    return run_tasks(work, range(count), backend.n_threads if backend.gpu_index is None else 1)
