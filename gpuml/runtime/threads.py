"""The thread pool that runs `nogil` CPU kernels.

Numba's own pool is not used: depending on its threading layer, it fails when several threads
call at once or after a fork. Nor is `ThreadPoolExecutor`, which refuses work once the main thread
has ended.
"""

import atexit
import os
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, CancelledError, Future, wait
from contextlib import suppress
from dataclasses import replace
from itertools import count
from queue import SimpleQueue
from threading import Semaphore, Thread
from typing import Any, TypeVar

import numpy as np

from gpuml.runtime.backend import Backend, HostArray

Task = TypeVar("Task")
Result = TypeVar("Result")

_POLL_SECONDS = 0.2  # Windows delivers Ctrl-C only between waits.
_MOST_COST = 2**32  # multiply-adds in a span: half a second on a slow core


class _Pool:
    """Daemon threads that start on demand, so that no caller ever waits in a queue."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._jobs: SimpleQueue[tuple[Callable[[], None], Future[None]]] = SimpleQueue()
        self._idle, self._unfinished = Semaphore(0), set[Future[None]]()

    def submit(self, job: Callable[[], None]) -> Future[None]:
        if not self._idle.acquire(blocking=False):
            Thread(target=self._serve, name="gpuml", daemon=True).start()
        future: Future[None] = Future()
        self._jobs.put((job, future))
        return future

    def join(self) -> None:
        """Wait for jobs that were called off, so that Python does not shut down under a kernel."""
        wait(self._unfinished.copy())

    def _serve(self) -> None:
        while True:
            self._run(*self._jobs.get())  # In a call, so that an idle thread holds no arrays.

    def _run(self, job: Callable[[], None], future: Future[None]) -> None:
        self._unfinished.add(future)
        try:
            try:
                job()
            finally:
                self._idle.release()  # before the caller wakes, and perhaps submits again
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(None)
        self._unfinished.discard(future)


_pool = _Pool()
atexit.register(_pool.join)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.reset)


def new_stop_flag() -> HostArray:
    """One byte that a long kernel polls, and that `run_tasks` sets to call it off."""
    return np.zeros(1, np.uint8)


def run_tasks(
    work: Callable[[Task], Result],
    tasks: Sequence[Task],
    n_threads: int,
    stop: HostArray | None = None,
) -> list[Result]:
    """`work` applied to each task on up to `n_threads` threads, with results in task order.

    Without `stop`, each task must be short: the calling thread takes its share and notices
    Ctrl-C between tasks. With it, the caller only waits, and sets the flag on any exception.
    """
    n_workers = min(n_threads, len(tasks))
    caller_works = stop is None
    if n_workers <= 1 and caller_works:
        return [work(task) for task in tasks]
    flag = new_stop_flag() if stop is None else stop
    results: list[Any] = [None] * len(tasks)
    tickets = count()

    def drain() -> None:
        while not flag[0] and (index := next(tickets)) < len(tasks):
            results[index] = work(tasks[index])

    running = set()
    try:
        with suppress(RuntimeError):  # The system allows no more threads.
            for _ in range(n_workers - caller_works):
                running.add(_pool.submit(drain))
        if caller_works or not running:
            drain()
        while running:
            finished, running = wait(running, _POLL_SECONDS, FIRST_EXCEPTION)
            for helper in finished:
                helper.result()
    except BaseException:
        flag[0] = 1
        raise
    return results


def interruptible(call: Callable[[], Result], cost: int) -> Result:
    """One library call of `cost` multiply-adds that releases the GIL. If it is long, it runs on
    another thread, so that the caller hears Ctrl-C. It is then left to finish there."""
    return call() if cost < _MOST_COST else run_tasks(lambda _: call(), [0], 1, new_stop_flag())[0]


def share_out(
    backend: Backend,
    work: Callable[[Backend, int, HostArray], Result],
    n_jobs: int,
    *,
    in_turn: bool = False,
) -> list[Result]:
    """`work(backend, index, stop)` of long, equal jobs, each of which can use threads itself.

    On the CPU, as many as come out even get one thread each, which wastes the least. The rest take
    all threads in turn. Once `stop[0]` is set, a job should raise CancelledError.
    """
    stop, alone = new_stop_flag(), replace(backend, n_threads=1)
    is_shared = backend.gpu_index is None and backend.n_threads > 1 and not in_turn
    n_even = (n_jobs - n_jobs % backend.n_threads) * is_shared

    def work_alone(job: int) -> Any:
        with suppress(CancelledError):  # The failure that set the flag is the one to report.
            return work(alone, job, stop)

    results = run_tasks(work_alone, range(n_even), backend.n_threads, stop)
    return results + [work(backend, job, stop) for job in range(n_even, n_jobs)]


def spans(total: int, n_threads: int, smallest: int, largest: int) -> list[tuple[int, int]]:
    """Cut `range(total)` into (start, stop) pairs that share out evenly over the threads.

    No span is longer than `largest`, and work shorter than `smallest` is not worth a thread.
    """
    n_spans = -(-total // max(largest, 1))
    n_workers = min(n_threads, max(total // max(smallest, 1), 1))
    n_spans = min(-(-n_spans // n_workers) * n_workers, total)
    return [(total * i // n_spans, total * (i + 1) // n_spans) for i in range(n_spans)]


def run_spans(
    work: Callable[[int, int], Result], total: int, cost: int, n_threads: int, least: int = 2**22
) -> list[Result]:
    """`work(start, stop)` over `range(total)`, where an item takes as long as `cost` multiply-adds.
    A thread is woken for no less than `least` of those, and Ctrl-C is heard between spans."""
    cost = max(cost, 1)
    if total * cost < least:
        return [work(0, total)]
    tasks = spans(total, n_threads, least // cost, _MOST_COST // cost)
    return run_tasks(lambda span: work(*span), tasks, n_threads)
