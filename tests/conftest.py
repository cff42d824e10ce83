"""The `device` fixture, which runs a test on the CPU, in the emulator and on a real card."""

from contextlib import contextmanager

import pytest

import gpuml
from gpuml.runtime.backend import resolve
from gpuml.runtime.cards import gpu_problem
from tests.support import stand_in
from tests.support.emulator import build
from tests.support.known_answers import trusted  # noqa: F401
from tests.support.requirements import require

DEVICES = ("cpu", "emulated", "cuda")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        choices=DEVICES,
        help="run device tests only here (default: cpu, emulated, and cuda if there is a card)",
    )


def pytest_configure(config):
    asked = config.getoption("--device")
    if asked and "cuda" in asked and gpu_problem():
        raise pytest.UsageError(f"--device cuda needs a GPU, but {gpu_problem()}")
    config.devices = asked or [name for name in DEVICES if name != "cuda" or not gpu_problem()]


def pytest_report_header(config):
    return f"devices: {', '.join(config.devices)}"


def pytest_generate_tests(metafunc):
    devices = metafunc.config.devices
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", devices, indirect=True)
    if "gpu" in metafunc.fixturenames:
        metafunc.parametrize("gpu", [name for name in devices if name != "cpu"], indirect=True)


@contextmanager
def _running_on(name, *, detect_races):
    if name == "emulated":
        require(build.missing_tool())
        with stand_in.installed(detect_races=detect_races), gpuml.use_device("cuda"):
            yield "cuda"
    else:
        with gpuml.use_device(name):
            yield name


def _is_kernel_test(request):
    return request.path.parents[1].name == "kernels"


@pytest.fixture(autouse=True)
def _cpu_unless_asked(monkeypatch):
    monkeypatch.setenv("GPUML_DEVICE", "cpu")


@pytest.fixture
def device(request):
    """Makes each device in turn the default. The tests of kernels also look for races."""
    with _running_on(request.param, detect_races=_is_kernel_test(request)) as name:
        yield name


@pytest.fixture
def gpu(request):
    """As `device`, without the CPU."""
    with _running_on(request.param, detect_races=_is_kernel_test(request)) as name:
        yield name


@pytest.fixture
def emulated():
    """The emulator alone, for tests that read the stand-in's counters or change its card."""
    with _running_on("emulated", detect_races=False):
        yield stand_in


@pytest.fixture
def backend(device):
    return resolve(device)
