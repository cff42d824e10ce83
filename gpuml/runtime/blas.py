"""Array code that alternates with CPU kernels.

BLAS's threads keep spinning after a product, and would take the cores from the next kernel.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from threading import Lock
from typing import Any, TypeVar

from gpuml.runtime.backend import Backend
from gpuml.runtime.threads import run_tasks

Result = TypeVar("Result")

_lock, _limit = Lock(), ExitStack()
_n_users = 0


@cache
def _controller() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread. The setting is the process's, so the last to leave restores it."""
    global _n_users
    with _lock:
        if _n_users == 0:
            _limit.enter_context(_controller().limit(limits=1, user_api="blas"))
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
