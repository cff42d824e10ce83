import json
import os
import subprocess

import pytest

from gpuml.cli import main
from gpuml.runtime import cores
from tests.support import rig
from tests.support.requirements import require

# It stands in for sitecustomize, and so runs in each of the command's processes.
PLANTED = """
import os, signal
from tests.support import rig

rig.install_from_environment()
from gpuml.kernels._cuda.launcher import Kernel

def launch(kernel, *shape, sound=Kernel.launch, **arguments):
    if "knn" in kernel.path.parts:
        os.kill(os.getpid(), signal.SIGKILL)
    sound(kernel, *shape, **arguments)
    if "sgd" in kernel.path.parts:
        for value in arguments.values():
            if getattr(value, "ndim", 0) and value.dtype.kind == "f":
                value *= 1.1

Kernel.launch = launch
"""


@pytest.fixture
def check(capsys, monkeypatch, tmp_path):
    def run(*arguments, planted=None, **card):
        if card:
            require(rig.missing_tool())
            for name, value in rig.environment(**card).items():
                monkeypatch.setenv(name, value)
        if planted:
            (tmp_path / "sitecustomize.py").write_text(planted)
            monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
        return main(["check", "--rows", "70", *arguments]), *capsys.readouterr()

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return run


def test_the_table_has_verdicts_times_and_versions(check):
    status, printed, _ = check("kmeans")
    assert status == 0
    assert "numba" in printed
    family, verdict, milliseconds, _ = printed.splitlines()[-1].split()
    assert (family, verdict) == ("kmeans", "right")
    assert float(milliseconds) > 0


def test_a_crash_and_a_wrong_answer_hide_nothing(check, tmp_path):
    arguments = "neighbors", "svm-sgd", "kmeans", "--device", "cuda", "--json"
    status, printed, errors = check(*arguments, planted=PLANTED, cards=1)
    report = json.loads(printed)
    crashed, wrong, right = report["families"].values()
    assert status == 1
    assert "failed for neighbors, svm-sgd" in errors
    assert crashed["fault"].startswith("the process died")
    assert " for " in wrong["fault"]
    assert right["fault"] is None
    assert min(right["seconds"], right["cpu_seconds"]) > 0
    assert report["gpu"].keys() == {"card", "driver", "nvrtc", "cupy"}
    # So "auto" will not meet the crash in a user's process.
    (verdict,) = tmp_path.rglob("neighbors-*.gpuml-cache")
    assert b"the process died" in verdict.read_bytes()


def test_a_hang_is_cut_off(check, monkeypatch):
    monkeypatch.setattr(cores, "thread_count", lambda n_jobs: 8)  # enough for a first pass
    hang = "import sys, time\nif '_trial' in ' '.join(sys.orig_argv): time.sleep(600)"
    status, printed, notes = check("kmeans", "svm", "--timeout", "0.2", planted=hang)
    assert status == 1
    assert printed.count("no answer within 0.2 s") == notes.count("no answer") == 2


@pytest.mark.parametrize("is_late", [False, True])
def test_a_short_limit_or_a_large_size_does_not_condemn_a_card(check, monkeypatch, is_late):
    def run(command, timeout, **_):
        if "_survey" in command[-1]:
            line = b'gpuml-check: {"device": "cuda:0", "gpu": {}}'
            return subprocess.CompletedProcess(command, 0, line)
        raise subprocess.TimeoutExpired(
            command, timeout, b'gpuml-check: {"has_passed": 1}' * is_late
        )

    stored = []
    monkeypatch.setattr("gpuml.cli.info.versions", dict)
    monkeypatch.setattr(subprocess, "run", run)
    monkeypatch.setattr(cores, "thread_count", lambda n_jobs: 1)
    monkeypatch.setattr("gpuml.models.known_answers.store", lambda *verdict: stored.append(verdict))
    assert check("kmeans", "--timeout", "5")[0] == 1
    assert not stored
    assert check("kmeans")[0] == 1
    assert bool(stored) != is_late


def test_a_card_that_cannot_be_used_is_a_fault_even_for_auto(check):
    status, printed, errors = check("--device", "auto", cards=1, missing=["cublas"])
    assert status == 1
    assert "cuBLAS does not work" in errors
    assert "cupy" in printed


@pytest.mark.parametrize("arguments", [["forests"], ["--rows", "1"], ["--timeout", "nan"]])
def test_bad_arguments_are_refused(check, arguments):
    status, printed, errors = check(*arguments)
    assert (status, printed) == (1, "")
    assert errors.startswith("gpuml: error:")
