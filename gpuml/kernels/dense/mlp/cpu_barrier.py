"""Lets threads share phases of work that are too short to hand out from Python.

A board counts the finished tasks and notes who has claimed what. A thread claims a task only once
its phase is open, so any one thread can finish everything, and none waits for an idle one.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from gpuml.kernels._cpu.intrinsics import Pointer, advance
from gpuml.kernels._cpu.jit import helper
from gpuml.kernels._cpu.simd import aligned_zeros
from gpuml.runtime.backend import HostArray

_intrinsic: Callable[[Callable[..., Any]], Any] = intrinsic
_LINE = 16  # counters apart, so that no two share a cache line


def new_board(n_tasks: int) -> HostArray:
    return aligned_zeros((n_tasks + 1, _LINE), np.int64)


@_intrinsic
def _read(_: Any, counter: Any) -> Any:
    return types.int64(counter), lambda _, builder, __, at: builder.load_atomic(at[0], "acquire", 8)


@_intrinsic
def _step_from(_: Any, counter: Any, expected: Any) -> Any:
    """Add one if the counter is as expected, and say whether it was."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        raised = builder.add(values[1], values[1].type(1))
        return builder.extract_value(builder.cmpxchg(*values, raised, "acq_rel", "acquire"), 1)

    return types.boolean(counter, types.int64), emit


@_intrinsic
def finish_task(_: Any, board: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        builder.atomic_rmw("add", values[0], context.get_constant(types.int64, 1), "acq_rel")

    return types.void(board), emit


@helper
def claim_task(board: Pointer, n_tasks: int, n_phases: int, favourite: int) -> tuple[int, int]:
    """Wait for a (phase, task). The phase is `n_phases` when all are done."""
    phase = _read(board) // n_tasks
    while phase < n_phases:
        for turn in range(n_tasks):
            task = (favourite + turn) % n_tasks
            claims = advance(board, (task + 1) * _LINE)
            if _read(claims) == phase and _step_from(claims, phase):
                return phase, task
        while _read(board) < (phase + 1) * n_tasks:
            pass
        phase = _read(board) // n_tasks
    return n_phases, 0
