import re
import subprocess
import sys
import threading

import numpy as np
import pytest

import gpuml
from gpuml.runtime import backend as shim
from gpuml.runtime import cards
from gpuml.runtime.backend import DeviceError, DeviceWarning, resolve


@pytest.fixture
def no_cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    cards.gpu_problem.cache_clear()
    shim._warn_once.cache_clear()
    yield
    cards.gpu_problem.cache_clear()


def test_argument_then_scope_then_environment(emulated, monkeypatch):
    assert resolve("cpu").name == "cpu"
    assert resolve().name == "cuda:0"  # The fixture's scope beats GPUML_DEVICE=cpu.
    with gpuml.use_device("cpu"):
        assert resolve().name == "cpu"
    assert resolve().name == "cuda:0"

    seen = []
    for value in ("cpu", "cuda", ""):
        monkeypatch.setenv("GPUML_DEVICE", value)
        thread = threading.Thread(target=lambda: seen.append(resolve().name))
        thread.start()
        thread.join()
    assert seen == ["cpu", "cuda:0", "cuda:0"]


@pytest.mark.parametrize("name", ["gpu", "cuda:", "cuda:-1", "CPU", 0])
def test_unknown_device_is_refused(name):
    with pytest.raises(ValueError, match="must be 'auto', 'cpu', 'cuda' or 'cuda:N'"):
        resolve(name)


def test_absent_index_and_old_card_are_named(emulated):
    with pytest.raises(DeviceError, match="no GPU with index 3"):
        resolve("cuda:3")
    command = [sys.executable, "-c", "from gpuml.runtime.backend import resolve; resolve('cuda')"]
    old = emulated.environment(model="sm_70")
    done = subprocess.run(command, env=old, capture_output=True, text=True)
    assert re.search(r"DeviceError.*sm_70.*sm_75", done.stderr)


def test_auto_is_silent_without_a_card(no_cupy, monkeypatch):
    monkeypatch.setattr(cards, "has_nvidia_card", lambda: False)
    assert resolve("auto").name == "cpu"


def test_auto_warns_once_about_a_card_it_cannot_use(no_cupy, monkeypatch):
    monkeypatch.setattr(cards, "has_nvidia_card", lambda: True)
    with pytest.warns(DeviceWarning, match=r"CuPy cannot be imported.*pip install") as caught:
        assert [resolve("auto").name for _ in range(3)] == ["cpu"] * 3
    assert len(caught) == 1


def test_cuda_without_a_gpu_fails_to_fit_but_still_predicts(no_cupy):
    X, y = np.arange(20.0)[:, None], np.arange(20) >= 10
    model = gpuml.RandomForestClassifier(5, random_state=0).fit(X, y).set_params(device="cuda")
    with pytest.raises(DeviceError):
        model.fit(X, y)
    with pytest.warns(DeviceWarning, match="running on the CPU"):
        assert model.predict([[0.0], [19.0]]).tolist() == [False, True]


def test_n_jobs_counts_as_in_joblib():
    cores = resolve("cpu").n_threads
    counts = [resolve("cpu", n_jobs).n_threads for n_jobs in (3, -1, -2, -999)]
    assert counts == [3, cores, max(cores - 1, 1), 1]
    with pytest.raises(ValueError, match="n_jobs"):
        resolve("cpu", 0)


def test_import_loads_nothing_heavy():
    script = "import sys, gpuml; print({'cupy', 'numba', 'sklearn', 'pandas'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "set()"


def test_asking_pytest_for_a_card_fails_without_one(request, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    command = [sys.executable, "-m", "pytest", "--device", "cuda", "--collect-only", __file__]
    done = subprocess.run(command, cwd=request.config.rootpath, capture_output=True, text=True)
    assert done.returncode != 0
    assert "--device cuda needs a GPU" in done.stderr


def test_auto_answers_a_lone_host_row_on_the_cpu(emulated):
    X = np.arange(8.0)[:, None]
    model = gpuml.LogisticRegression(device="cpu").fit(X, X[:, 0] > 3)
    for device, rows, uses_gpu in (
        ("auto", X[:1], False),
        ("auto", X, True),
        ("cuda", X[:1], True),
    ):
        emulated.counters.reset()
        model.set_params(device=device).predict(rows)
        assert (emulated.counters.launches > 0) == uses_gpu
