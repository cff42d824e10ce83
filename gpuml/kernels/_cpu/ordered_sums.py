"""Float sums over rows on the CPU that do not depend on the number of threads."""

from collections.abc import Callable

import numpy as np

from gpuml.kernels._cpu.simd import aligned
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

_USUAL_TASKS = 32


def fixed_spans(total: int, smallest: int, largest: int) -> list[tuple[int, int]]:
    """As `spans`, cut in a way that only the sizes decide."""
    return spans(total, _USUAL_TASKS, smallest, largest)


def summed_in_order(
    backend: Backend,
    add_span: Callable[[tuple[int, int], list[HostArray]], None],
    tasks: list[tuple[int, int]],
    shapes: list[tuple[int, ...]],
) -> list[HostArray]:
    """float64 arrays of these shapes, to which `add_span` has added each task's share."""
    if len(tasks) == 1:
        totals = [np.zeros(shape) for shape in shapes]
        add_span(tasks[0], totals)
        return totals

    def zeroed() -> list[HostArray]:
        return [aligned(shape, np.float64, np.zeros) for shape in shapes]

    def work(span: tuple[int, int]) -> list[HostArray]:
        partial = zeroed()
        add_span(span, partial)
        return partial

    totals = zeroed()
    wave = max(backend.memory_budget() // sum(total.nbytes for total in totals), 2)
    for start in range(0, len(tasks), wave):
        for partial in run_tasks(work, tasks[start : start + wave], backend.n_threads):
            for total, part in zip(totals, partial, strict=True):
                total += part
    return totals
