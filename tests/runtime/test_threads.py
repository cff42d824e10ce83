import subprocess
import sys
import threading

import numpy as np
import pytest
import sklearn  # noqa: F401 (It loads the OpenMP runtime.)
from joblib import Parallel, delayed, parallel_config
from threadpoolctl import threadpool_info, threadpool_limits

from gpuml.runtime import cores, threads
from gpuml.runtime.backend import Backend
from gpuml.runtime.blas import serial_blas
from gpuml.runtime.threads import new_stop_flag, run_spans, run_tasks, share_out, spans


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


@pytest.mark.parametrize(("cost", "count"), [(1, 1), (2**20, 4), (2**31, 52)])
def test_spans_are_worth_a_thread_and_short(cost, count):
    assert len(run_spans(range, 100, cost, 4)) == count


@pytest.mark.parametrize("stop", [None, new_stop_flag()])
def test_the_caller_works_if_no_thread_can_start(stop, monkeypatch):
    def refuse(_):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threads, "_pool", threads._Pool())
    monkeypatch.setattr(threading.Thread, "start", refuse)
    assert run_tasks(abs, range(5), 3, stop) == [*range(5)]


def test_a_thread_that_outlives_the_main_one_still_has_helpers():
    code = """
import threading
from gpuml.runtime.threads import run_tasks
meeting = threading.Barrier(2, timeout=30)
run = lambda: print(sorted(run_tasks(lambda _: meeting.wait(), range(2), 2)))
run()
threading.Thread(target=lambda: (threading.main_thread().join(), run())).start()
"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout == "[0, 1]\n" * 2, done.stderr


@pytest.mark.parametrize(
    ("setting", "expected"), [("3", 3), ("2,1", 2), ("99", 8), ("", 8), ("0", 8), ("x", 8)]
)
def test_omp_num_threads_is_obeyed(setting, expected, monkeypatch):
    monkeypatch.setattr(cores, "_core_count", lambda: 8)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    monkeypatch.setattr(cores, "_setting_at_import", cores._omp_setting())
    with threadpool_limits(8, "openmp"):
        counts = [cores.thread_count(n_jobs) for n_jobs in (None, -1, -2, 5)]
    assert counts == [expected, expected, expected - 1, 5]


def test_starting_a_dask_cluster_leaves_the_client_its_threads(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    code = """if True:
        import distributed, gpuml, joblib
        with distributed.Client(n_workers=1, dashboard_address="127.0.0.1:0"):
            gpuml.KMeans  # This loads scikit-learn's OpenMP.
            print(gpuml.runtime.cores.thread_count(None) == joblib.cpu_count())
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.stdout == "True\n", done.stderr


def test_threadpoolctl_and_joblib_are_obeyed(monkeypatch):
    monkeypatch.setattr(cores, "_core_count", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(cores, "_setting_at_import", 0)
    with threadpool_limits(3):
        assert cores.thread_count(None) == 3
    with parallel_config("loky", inner_max_num_threads=1):
        assert Parallel(2)(delayed(cores.thread_count)(None) for _ in range(2)) == [1, 1]


def test_the_last_user_gives_blas_its_threads_back():
    def counts():
        return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}

    with threadpool_limits(2, "blas"):
        before, first, second = counts(), serial_blas(), serial_blas()
        first.__enter__()
        with second:
            first.__exit__(None, None, None)
            assert 1 in counts() or not before
        assert counts() == before
