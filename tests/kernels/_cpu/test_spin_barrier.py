import threading

import numpy as np

from gpuml.kernels._cpu.intrinsics import pointer
from gpuml.kernels._cpu.jit import kernel
from gpuml.kernels._cpu.spin_barrier import STALLED, claim_task, finish_task, run_phases


@kernel
def _claim(counters, worker):
    return claim_task(pointer(counters), 2, 3, worker)


@kernel
def _finish(counters):
    finish_task(pointer(counters))


def test_a_thread_stops_spinning_while_another_is_held_up():
    has_stalled, done = threading.Event(), []

    def work(counters, worker):
        while (claimed := _claim(counters, worker))[0] not in (STALLED, 3):
            if claimed == (1, 0):
                has_stalled.clear()
                assert has_stalled.wait(60)
            done.append(claimed)
            _finish(counters)
        has_stalled.set()
        return claimed[0] == 3

    run_phases(work, 2)
    assert sorted(done) == [*np.ndindex(3, 2)]
    assert [phase for phase, _ in done] == [0, 0, 1, 1, 2, 2]
