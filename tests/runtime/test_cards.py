"""First contact: "auto" ends with a right answer, and "cuda" with an error that names the cure."""

import multiprocessing
import subprocess
import sys
import tomllib
import warnings
from importlib import metadata
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import gpuml
from gpuml.runtime import backend as shim
from gpuml.runtime import cards
from gpuml.runtime.backend import DeviceError, DeviceWarning, resolve
from tests.support import rig
from tests.support.catalogue import problem
from tests.support.requirements import require

X, Y = problem("LogisticRegression")


@pytest.fixture(autouse=True)
def _unwarned():
    shim._warn_once.cache_clear()


def assert_falls_back(cure):
    cards.gpu_problem.cache_clear()
    expected = gpuml.LogisticRegression(device="cpu").fit(X, Y).predict_proba(X)
    with pytest.warns(DeviceWarning, match=cure) as caught:
        found = gpuml.LogisticRegression(device="auto").fit(X, Y).predict_proba(X)
    assert len(caught) == 1
    np.testing.assert_array_equal(found, expected)
    with pytest.raises(DeviceError, match=cure):
        gpuml.LogisticRegression(device="cuda").fit(X, Y)


def with_packages(monkeypatch, *pins):
    packages = [SimpleNamespace(name=p.split("==")[0], version=p.split("==")[1]) for p in pins]
    monkeypatch.setattr(metadata, "distributions", lambda: packages)


@pytest.mark.parametrize("library", ["cuBLAS", "cuSOLVER"])
def test_a_library_that_does_not_load(emulated, library):
    emulated.card.missing = (library.lower(),)
    assert_falls_back(rf'{library} does not work.*cannot open.*pip install "cupy-cuda1')


def test_a_library_that_computes_wrongly(emulated, monkeypatch):
    monkeypatch.setattr(emulated.cupy.linalg, "eigh", lambda matrix: matrix)
    assert_falls_back(r"cuSOLVER does not work \(it gives \[5.0, 4.0\] for \[1, 9\]")


@pytest.mark.parametrize(
    ("pins", "cure"),
    [
        (["cupy-cuda12x==14.3", "nvidia-cublas-cu12==12.9", "nvidia-cublas==13.1"], "cuda13x[ctk]"),
        (["cupy_cuda13x==14.3", "nvidia-cublas==13.1", "nvidia_cublas_cu12==12.8"], "cuda12x[ctk]"),
    ],
)
def test_wheels_for_another_cuda_are_named(monkeypatch, pins, cure):
    with_packages(monkeypatch, *pins)
    hint = cards._install_hint()
    assert "PyTorch" in hint
    assert hint.index(f"pip uninstall {pins[0].split('==')[0]}") < hint.index(cure)


def test_the_extra_follows_pytorchs_cuda(monkeypatch):
    with_packages(monkeypatch, "nvidia-cublas==13.1")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    (wheels,) = project["optional-dependencies"]["cuda13"]
    assert cards._install_hint().endswith(f'pip install "{wheels}".')


def test_a_cupy_for_an_old_cuda_must_go(monkeypatch):
    with_packages(monkeypatch, "cupy-cuda11x==13.6", "nvidia-cublas-cu11==11.11")
    assert 'uninstall cupy-cuda11x; pip install "cupy-cuda12x' in cards._install_hint()


def test_a_driver_that_is_too_old(emulated, monkeypatch):
    monkeypatch.setattr(cards, "has_nvidia_card", lambda: True)
    emulated.card.count = 0
    assert_falls_back("Update the driver")


@pytest.mark.parametrize("version", ["14.2.0", "14.30.0", "15.0.0a1"])
def test_a_cupy_that_is_new_enough(emulated, monkeypatch, version):
    monkeypatch.setattr(emulated.cupy, "__version__", version)
    cards.gpu_problem.cache_clear()
    assert resolve("cuda").name == "cuda:0"


@pytest.mark.parametrize("version", ["9.6.0", "14.1.1"])
def test_a_cupy_that_is_too_old(emulated, monkeypatch, version):
    monkeypatch.setattr(emulated.cupy, "__version__", version)
    assert_falls_back(f"CuPy is {version}, and gpuml needs.*pip install")


def test_a_full_card(emulated):
    cuda, emulated.card.memory_bytes = emulated.cupy.cuda, 0
    with cuda.using_allocator(cuda.MemoryPool().malloc):
        assert_falls_back("Free some of the card's memory")
    emulated.card.memory_bytes = 2**30
    assert resolve("cuda").name == "cuda:0"


@pytest.mark.parametrize(("n_cards", "chosen"), [(0, "cpu"), (1, "cuda:0")])
def test_an_unwritable_home(n_cards, chosen):
    require(rig.missing_tool())
    environment = rig.environment(cards=n_cards) | {"HOME": "/dev/null", "GPUML_DEVICE": "auto"}
    for name in ("CUPY_CACHE_DIR", "XDG_CACHE_HOME"):
        environment.pop(name, None)
    script = "from gpuml.runtime.backend import resolve; print(resolve().name)"
    done = subprocess.run(
        [sys.executable, "-c", script], env=environment, capture_output=True, text=True
    )
    assert done.stdout.strip() == chosen, done.stderr
    assert done.stderr.count("Set CUPY_CACHE_DIR") == n_cards


def test_a_forked_child(emulated):
    model = gpuml.LogisticRegression(device="auto").fit(X, Y)
    expected = model.predict(X)
    assert emulated.counters.launches > 0

    def child():
        assert_falls_back("forked.*spawn")
        np.testing.assert_array_equal(model.predict(X), expected)

    def forked(work):
        process = multiprocessing.get_context("fork").Process(target=work)
        with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            process.start()
        process.join(120)
        return process.exitcode

    assert forked(lambda: sys.exit(cards.gpu_problem(0) is None)) == 0
    assert forked(child) == 0
    assert resolve("auto").name == "cuda:0"
