"""A spin barrier with work stealing, for phases that are too short to hand out from Python.

Atomic counters hold the number of finished tasks, and the phases in which each task was claimed. A
thread claims a task only once its phase is open, so any one thread can finish everything, and none
waits for an idle one. A thread that has spun for long sleeps, in case its core is wanted.
"""

import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpuml.kernels._cpu.intrinsics import Pointer, advance
from gpuml.kernels._cpu.jit import helper
from gpuml.kernels._cpu.simd import aligned_zeros
from gpuml.runtime.backend import HostArray
from gpuml.runtime.threads import run_tasks

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic
_LINE = 16  # counters apart, so that no two share a cache line
_MOST_SPINS = 2**20  # longer than tasks differ, and far shorter than a scheduler's time slice
_SLEEP_SECONDS, _MOST_SLEEPS = 1e-4, 30
STALLED = -1


def run_phases(work: Callable[[HostArray, int], bool], n_tasks: int) -> None:
    """Run `work(counters, worker)` on `n_tasks` threads. It calls `claim_task` and `finish_task`
    until all phases are done, and returns False if it stopped at STALLED."""
    counters = aligned_zeros((n_tasks + 1, _LINE), np.int64)

    def persist(worker: int) -> None:
        while not work(counters, worker):
            n_finished = counters[0, 0]
            for _ in range(_MOST_SLEEPS):
                time.sleep(_SLEEP_SECONDS)
                if counters[0, 0] != n_finished:
                    break

    run_tasks(persist, range(n_tasks), n_tasks)


@_intrinsic
def _read(_: Any, counter: Any) -> Any:
    return types.int64(counter), lambda _, builder, __, at: builder.load_atomic(at[0], "acquire", 8)


@_intrinsic
def _compare_and_increment(_: Any, counter: Any, expected: Any) -> Any:
    """Add one if the counter is as expected, and say whether it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        raised = builder.add(values[1], values[1].type(1))
        return builder.extract_value(builder.cmpxchg(*values, raised, "acq_rel", "acquire"), 1)

    return types.boolean(counter, types.int64), emit


@_intrinsic
def finish_task(_: Any, counters: Any) -> Any:
    """Returns the number that were finished before."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", values[0], context.get_constant(types.int64, 1), "acq_rel")

    return types.int64(counters), emit


@helper
def is_last_to_arrive(counters: Pointer, n_tasks: int) -> bool:
    """For every task to ask between its work and `finish_task`. The last has the shared state to
    itself until it finishes, and so can prepare the next phase."""
    return bool(finish_task(advance(counters, 1)) % n_tasks == n_tasks - 1)


@helper
def claim_task(counters: Pointer, n_tasks: int, n_phases: int, favourite: int) -> tuple[int, int]:
    """Wait for a (phase, task). The phase is `n_phases` when all are done, or else STALLED."""
    phase = _read(counters) // n_tasks
    while phase < n_phases:
        for turn in range(n_tasks):
            task = (favourite + turn) % n_tasks
            claims = advance(counters, (task + 1) * _LINE)
            if _read(claims) == phase and _compare_and_increment(claims, phase):
                return phase, task
        spins = 0
        while _read(counters) < (phase + 1) * n_tasks:
            spins += 1
            if spins > _MOST_SPINS:
                return STALLED, 0
        phase = _read(counters) // n_tasks
    return n_phases, 0
