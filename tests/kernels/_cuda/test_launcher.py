import threading
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from gpuml.kernels._cuda import launcher
from gpuml.kernels._cuda.launcher import Kernel
from gpuml.runtime.backend import resolve, to_host


@pytest.fixture
def scale(tmp_path, gpu):
    path = tmp_path / "scale.cu"
    path.write_text(
        f'#include "{Path(launcher.__file__).with_name("common.cuh")}"\n'
        "KERNEL scale(REAL* __restrict__ values, i32 count,  // a comment, with a comma\n"
        "             REAL factor) {\n"
        "    if (global_thread() < count) values[global_thread()] *= factor;\n"
        "}\n"
    )
    return Kernel(path, "scale", REAL=np.dtype(np.float32))


def test_python_numbers_take_the_declared_width(scale):
    backend = resolve()
    values = backend.xp.ones(40, np.float32)
    scale.launch(backend, 2, 32, values=values, count=33, factor=2.5)
    scale.launch(backend, 0, 32, values=values, count=33, factor=0)
    assert to_host(values).tolist() == [2.5] * 33 + [1] * 7


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda xp: {"values": np.ones(8, np.float32)}, "values: expected a device array"),
        (lambda xp: {"values": xp.ones(8)}, "values: expected float32, got float64"),
        (lambda xp: {"values": xp.ones(8, np.float32)[::2]}, "values: expected a C-contiguous"),
        (lambda xp: {"count": np.int64(4)}, "count: expected int32, got int64"),
        (lambda xp: {"count": 2**31}, "count: .*out of bounds"),
        (lambda xp: {"count": 4.0}, "count: expected a scalar of type int32"),
        (lambda xp: {"factor": xp.ones((), np.float32)}, "factor: expected a scalar"),
        (lambda xp: {"size": 4}, r"unknown arguments \['size'\]"),
    ],
)
def test_wrong_arguments_never_reach_the_kernel(scale, change, message):
    backend = resolve()
    arguments = {"values": backend.xp.ones(8, np.float32), "count": 4, "factor": 2.0}
    with pytest.raises(TypeError, match=message):
        scale.launch(backend, 1, 32, **arguments | change(backend.xp))


def test_missing_arguments_and_impossible_grids_are_refused(scale):
    with pytest.raises(TypeError, match=r"missing arguments \['count', 'factor', 'values'\]"):
        scale.launch(resolve(), 1, 32)
    for grid, block in (((1, 65_536), 32), (1, 1025), (-1, 32)):
        with pytest.raises(ValueError, match="out of range"):
            scale.launch(resolve(), grid, block)


@pytest.fixture
def shift(tmp_path, gpu):
    path = tmp_path / "shift.cu"
    path.write_text(
        f'#include "{Path(launcher.__file__).with_name("common.cuh")}"\n'
        "typedef REAL Real;\n"
        "struct Step {\n"
        "    bool is_negative;\n"
        "    const Real* sizes;  // padding lies before this field, and after the next\n"
        "    u16 factor;\n"
        "    DEVICE f64 at(int i) const {\n"
        "        return widen(sizes[i]) * (is_negative ? -factor : factor);\n"
        "    }\n"
        "};\n"
        "struct Job { i32 start, stop; Step step; f64 *out, offset; };\n"
        "KERNEL shift(i8 stride, const Job job) {\n"
        "    const int i = job.start + threadIdx.x * stride;\n"
        "    if (i < job.stop) job.out[i] = job.step.at(i) + job.offset;\n"
        "}\n"
    )
    return Kernel(path, "shift", REAL=np.dtype(np.float32))


def job_for(xp, values, **changes):
    step = {"is_negative": True, "sizes": xp.asarray(values, np.float32), "factor": 3} | changes
    return {
        "start": 1,
        "stop": len(values),
        "step": step,
        "out": xp.zeros(len(values)),
        "offset": 0,
    }


def test_a_dict_fills_a_struct(shift):
    backend = resolve()
    job = job_for(backend.xp, np.arange(6)) | {"offset": 0.5}
    shift.launch(backend, 1, 32, stride=2, job=job)
    assert to_host(job["out"]).tolist() == [0, -2.5, 0, -8.5, 0, -14.5]


def test_widening_keeps_subnormal_numbers(shift):
    backend = resolve()
    job = job_for(backend.xp, np.array([0, 2.0**-149], np.float32))
    shift.launch(backend, 1, 32, stride=1, job=job)
    assert to_host(job["out"])[1] == -3 * 2.0**-149


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda xp: {"sizes": xp.ones(4)}, "sizes: expected float32, got float64"),
        (lambda xp: {"sizes": xp.ones(8, np.float32)[::2]}, "sizes: expected a C-contiguous"),
        (lambda xp: {"factor": 2**16}, "factor: .*out of bounds"),
        (lambda xp: {"size": 1}, r".*unknown arguments \['size'\]"),
    ],
)
def test_a_structs_fields_are_checked(shift, change, message):
    backend = resolve()
    job = job_for(backend.xp, np.arange(4), **change(backend.xp))
    with pytest.raises(TypeError, match=f"shift: job: step: {message}"):
        shift.launch(backend, 1, 32, stride=1, job=job)


def test_a_thread_does_not_lower_anothers_limit_on_shared_memory(monkeypatch):
    """Unless it is held back, a rival raises the limit between this thread's read and its write."""
    limits, kernel = [0], launcher.Kernel(None, "any")
    rival = threading.Thread(target=kernel.launch, args=(mock.Mock(), 1, 1, 60_000))

    def limit(*value):
        seen = limits[-1]
        limits.extend(value)
        if rival.ident is None:
            rival.start()
            rival.join(0.2)
        return seen

    function = mock.Mock()
    type(function).max_dynamic_shared_size_bytes = mock.PropertyMock(side_effect=limit)
    monkeypatch.setattr(launcher, "_function", lambda *_: function)
    monkeypatch.setattr(launcher, "_parameters", mock.Mock())
    kernel.launch(mock.Mock(), 1, 1, 50_000)
    rival.join()
    assert limits[-1] == 60_000
