"""What the benchmark's EM asks of a GPU: a million rows of 32 columns in 16 full components."""

import numpy as np
import pytest

import gpuml
from tests.support import machine_code

# A dry run leaves zeros in the fitted model.
pytestmark = pytest.mark.filterwarnings(
    "ignore::sklearn.exceptions.ConvergenceWarning", "ignore::RuntimeWarning"
)


def counted_fit(rig, model, n_steps, reg_covar):
    def stand_in(name, arguments):
        if name == "inverse_factors":
            arguments["is_definite"][...] = 1
        elif name == "estimate_gaussians":
            arguments["total_weight"][...] = 1

    counters, start = rig.counters, {"means_init": np.eye(16, 32), "weights_init": np.ones(16) / 16}
    start["precisions_init"] = np.tile(np.eye(32), (16, 1, 1))
    mixture = gpuml.GaussianMixture(16, **start, max_iter=n_steps, tol=0, reg_covar=reg_covar)
    with rig.dry_run(model, stand_in=stand_in) as launches:
        assert mixture.fit(rig.cupy.empty((10**6, 32), np.float32)).n_iter_ == n_steps
        return [counters.launches, counters.synchronisations, counters.allocated_bytes], launches


@pytest.mark.parametrize(("reg_covar", "most_launches"), [(None, 20), (1e-6, 22)])
def test_an_iteration(emulated, reg_covar, most_launches):
    short, long = (counted_fit(emulated, "sm_90", count, reg_covar)[0] for count in (2, 3))
    counts = np.subtract(long, short)
    assert np.less_equal(counts, [most_launches, 1, 28e6]).all(), counts


@pytest.mark.parametrize("model", ["sm_75", "sm_90"])
def test_one_kernel_reads_the_rows(emulated, model):
    launches = counted_fit(emulated, model, 1, None)[1]
    assert "pack_rows" not in [launch.name for launch in launches]
    (fused,) = (launch for launch in launches if launch.name == "sum_expected_moments")
    assert 2.75 * 132 < fused.blocks <= 3 * 132
    code = machine_code.of(fused.kernel, model)
    assert code.resident_blocks(fused.threads, fused.shared_bytes) == 1
    loops = [loop for loop in code.loops if loop.is_innermost and loop.count("FFMA") >= 64]
    whitening, *patches = sorted(loops, key=len, reverse=True)
    assert whitening.share("FFMA") > 0.77
    assert len(patches) == 2
    for loop in patches:  # Each serves three rows of a component.
        assert len(loop) <= 128
        assert loop.count("LDG", "STG", *machine_code.FLOAT64) == 0
