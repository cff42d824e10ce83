"""What the benchmark's k-means asks of a GPU: a million rows of 32 columns in 64 clusters."""

import numpy as np
import pytest

import gpuml
from gpuml.kernels._cuda.launcher import Kernel
from gpuml.kernels.distance.kmeans import cuda
from tests.support import machine_code

F32 = np.dtype(np.float32)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_steps(emulated):
    def keep_moving(name, arguments):
        if name == "move_centres":
            arguments["partials"][0, :2] = 1

    counters, counts = emulated.counters, []
    for n_steps in (7, 19):
        with emulated.dry_run("sm_90", stand_in=keep_moving) as launches:
            model = gpuml.KMeans(64, init=np.eye(64, 32), max_iter=n_steps, tol=0)
            assert model.fit(emulated.cupy.empty((10**6, 32), F32)).n_iter_ == n_steps
            counts.append([counters.launches, counters.synchronisations, counters.allocated_bytes])
    per_step = np.subtract(*counts[::-1]) / 12
    assert np.less_equal(per_step, [5, 0.25, 17e6]).all(), per_step
    step = [launch for launch in launches if launch.name == "assign_rows"][-1]
    assert step.arguments["tally"]["has_earlier"]
    assert step.arguments["n_staged"] == 64 * 32
    assert 3 * 132 < step.blocks <= 4 * 132
    for architecture in ("sm_75", "sm_90"):
        code = machine_code.of(step.kernel, architecture)
        assert code.resident_blocks(step.threads, step.shared_bytes) == 2


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90"])
def test_a_value_from_memory_meets_sixteen_centres(architecture):
    code = machine_code.of(Kernel(cuda.SOURCE, "assign_rows", REAL=F32, SHARERS=4), architecture)
    loop = max(code.loops, key=lambda loop: loop.share("FFMA"))
    assert loop.share("FFMA") > 0.85
    assert loop.count("FFMA") == 4 * 16 * loop.count("LDG.128")


@pytest.mark.parametrize("tol", [0, 1e-2])
def test_steps_that_are_taken_ahead_change_nothing(gpu, monkeypatch, tol):
    X = np.random.default_rng(3).exponential(size=(400, 2))
    start = np.concatenate([X[:11], [[50, 50]]])  # The last cluster is empty at first.
    plain = gpuml.KMeans(12, init=start, tol=tol, device="cpu").fit(X)
    monkeypatch.setattr(cuda, "steps_per_check", lambda work: 4)
    ahead = gpuml.KMeans(12, init=start, tol=tol).fit(X)
    assert ahead.n_iter_ == plain.n_iter_ > 4
    np.testing.assert_array_equal(ahead.labels_, plain.labels_)
    np.testing.assert_allclose(ahead.cluster_centers_, plain.cluster_centers_, rtol=1e-12)
    assert ahead.inertia_ == pytest.approx(plain.inertia_, rel=1e-12)
