import os
import subprocess
import sys

import pytest

from gpuml.kernels._cpu import processors

FIT = """
import gpuml, numpy as np
X = np.random.default_rng(1).normal(size=(90, 5)).astype("float32")
print(gpuml.SVMSGDClassifier(device="cpu").fit(X, X[:, 0] > 0).score(X, X[:, 0] > 0))
"""


def test_a_baseline_compiled_elsewhere_serves_a_first_fit(gpuml, tmp_path, monkeypatch):
    usable = [name for name, cpu in processors.BASELINES.items() if cpu in processors.usable()]
    if not usable:
        pytest.skip("no baseline serves this processor")
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "kernels")}
    monkeypatch.setenv("NUMBA_CACHE_DIR", environment["NUMBA_CACHE_DIR"])
    monkeypatch.setenv("NUMBA_CPU_NAME", "generic")  # The compiling machine lacks the instructions.
    done = gpuml("compile svm-sgd --dtype float32 --cpu", *usable)
    assert done.code == 0, done.err
    assert f"Compiled {len([*(tmp_path / 'kernels').iterdir()])} kernels" in done.out
    fit = subprocess.run([sys.executable, "-c", FIT], env=environment, capture_output=True)
    assert fit.stderr == b""
    assert float(fit.stdout) > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("forest", "There is no family 'forest'"),
        ("--jobs 0", "at least 1"),
        ("--cpu arm64 --cpu avx2", "must be compiled on that architecture"),
    ],
)
def test_bad_arguments(gpuml, arguments, message):
    done = gpuml(f"compile {arguments}")
    assert done.code == 1
    assert message in done.err
