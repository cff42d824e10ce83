from pathlib import Path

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
