import threading

import numpy as np
import pytest

from gpuml.runtime.backend import Backend
from gpuml.runtime.threads import new_stop_flag, run_tasks, share_out, spans


@pytest.mark.parametrize("stop", [None, new_stop_flag()])
def test_tasks_run_side_by_side_and_results_keep_their_order(stop):
    meeting = threading.Barrier(3, timeout=30)
    assert run_tasks(lambda n: (meeting.wait(), n)[1], range(9), 3, stop) == list(range(9))


def test_a_failure_reaches_the_caller_and_calls_off_the_rest():
    stop = new_stop_flag()
    with pytest.raises(ZeroDivisionError):
        run_tasks(lambda n: 1 / n, range(100), 2, stop)
    assert stop[0] == 1


@pytest.mark.parametrize("total", [0, 1, 31, 33, 1000])
@pytest.mark.parametrize(("smallest", "largest"), [(0, 0), (10, 7), (500, 2000)])
def test_spans_cover_everything_once(total, smallest, largest):
    pieces = spans(total, 4, smallest, largest)
    assert [i for start, stop in pieces for i in range(start, stop)] == list(range(total))
    assert all(0 < stop - start <= max(largest, 1) for start, stop in pieces)


@pytest.mark.parametrize(
    ("gpu_index", "in_turn", "expected"),
    [(None, False, [1] * 6 + [3] * 2), (None, True, [3] * 8), (0, False, [3] * 8)],
)
def test_jobs_that_come_out_even_get_a_thread_each(gpu_index, in_turn, expected):
    backend = Backend(np, gpu_index, 3)
    jobs = share_out(backend, lambda own, job, _: (job, own.n_threads), 8, in_turn=in_turn)
    assert jobs == list(enumerate(expected))
