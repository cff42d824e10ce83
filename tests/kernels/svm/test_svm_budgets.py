"""What the benchmark's SVC asks of a GPU: 60,000 rows of 784 columns in ten classes."""

import numpy as np
import pytest

import gpuml
from gpuml.kernels._cuda.launcher import Kernel
from gpuml.kernels.svm import kernel_matrix, smo
from gpuml.kernels.svm.kernel_matrix import cuda as matrix_cuda
from gpuml.kernels.svm.smo import cuda as smo_cuda
from gpuml.models.svm.base import class_pairs
from gpuml.models.svm.class_blocks import ClassBlocks
from gpuml.models.svm.duals import Problems, solve
from gpuml.runtime.backend import resolve
from tests.support import machine_code

F32 = np.dtype(np.float32)


def counted_fit(rig, n_rounds, memory_bytes):
    """In each round every problem takes steps, and each class lacks 100 segments."""
    backend, groups = resolve("cuda"), np.arange(11) * 6000
    layout, rounds = ClassBlocks(groups, class_pairs(10)), iter(range(n_rounds, -1, -1))

    def stand_in(name, arguments):
        if name == "choose_sets":
            arguments["sizes"][...] = 512 * (next(rounds) > 0)
            arguments["steps"] += 1
        elif name == "list_missing":
            arguments["counts"][...] = 100

    with rig.dry_run("sm_90", memory_bytes, stand_in) as launches:
        function = kernel_matrix.KernelFunction(kernel_matrix.RBF, 0.01, 0.0, 0)
        gram = kernel_matrix.gram_of(
            backend, function, backend.xp.empty((60_000, 784), F32), groups
        )
        problems = Problems(layout, np.full(len(layout.signs), 10.0), layout.signs)
        room = kernel_matrix.default_cache_bytes(backend)
        solve(backend, gram, F32, problems, smo.Settings(1, 1e-3, 10**7), room, lambda steps: None)
        return np.array([rig.counters.launches, rig.counters.synchronisations]), launches


def test_a_round(emulated):
    short, long = (counted_fit(emulated, count, 80 * 2**30)[0] for count in (1, 2))
    assert np.less_equal(long - short, [13, 2]).all(), long - short


@pytest.mark.parametrize(("gibibytes", "n_slots"), [(80, 60_000), (15, 16_500)])
def test_the_cache_is_sized_from_the_card(emulated, gibibytes, n_slots):
    launches = counted_fit(emulated, 1, gibibytes * 2**30)[1]
    (fill,) = (launch for launch in launches if launch.name == "kernel_segments")
    assert fill.arguments["pool"] / (60_000 * 4) == pytest.approx(n_slots, rel=0.01)
    assert fill.arguments["function"]["has_centre"]
    assert fill.arguments["function"]["is_aligned"]


def test_a_large_cache_goes_back_to_the_driver(emulated, monkeypatch):
    X, held = np.linspace(0, 1, 1100)[:, None], []
    for most_pooled in (2**30, 2**20):
        monkeypatch.setattr("gpuml.runtime.backend._MOST_POOLED_BYTES", most_pooled)
        gpuml.SVC(tol=0.5, device="cuda").fit(X, X[:, 0] > 0.5)
        held.append(emulated.cupy.get_default_memory_pool().total_bytes())
    assert held[0] - held[1] >= 8 * 1100**2


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_rbf_takes_one_instruction_a_term(architecture):
    kernel = Kernel(matrix_cuda.SOURCE, "kernel_segments", REAL=F32, KIND=kernel_matrix.RBF)
    code = machine_code.of(kernel, architecture)
    assert code.inner_loop("FFMA").share("FFMA") > 0.75
    assert code.count(*machine_code.FLOAT64) == 0


@pytest.mark.parametrize(("architecture", "most"), [("sm_75", 330), ("sm_90", 310)])
def test_a_step_is_short(architecture, most):
    code = machine_code.of(Kernel(smo_cuda.SOURCE, "solve_sets", REAL=F32), architecture)
    step = code.inner_loop("MUFU.RSQ")
    assert len(step) <= most
    assert step.count("BAR") == 2
    assert step.count(*machine_code.FLOAT64) <= 3  # two by four threads, while a row arrives
