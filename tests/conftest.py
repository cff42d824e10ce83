"""The `device` fixture, which runs a test on each of these.

cpu       NumPy and Numba.
emulated  Real CuPy on the rig, with gpuml's kernels in the emulator, which checks them.
rig       Real CuPy on the rig, with gpuml's kernels compiled by NVRTC.
cuda      A real card. A process has one CUDA driver, so this excludes the two above.
"""

from contextlib import contextmanager, nullcontext

import pytest

import gpuml
from gpuml.runtime.backend import resolve
from gpuml.runtime.cards import gpu_problem, has_nvidia_card
from tests.support import rig
from tests.support.known_answers import trusted  # noqa: F401
from tests.support.requirements import require

ON_THE_RIG = ("emulated", "rig")


def pytest_addoption(parser):
    parser.addoption(
        "--device",
        action="append",
        choices=("cpu", *ON_THE_RIG, "cuda"),
        help="run device tests only here (default: cpu, and cuda if there is a card, or else "
        "emulated and rig)",
    )


def pytest_configure(config):
    default = ["cpu", "cuda"] if has_nvidia_card() else ["cpu", *ON_THE_RIG]
    config.devices = config.getoption("--device") or default
    if "cuda" not in config.devices:
        if rig.missing_tool() is None:
            rig.install()
    elif set(ON_THE_RIG) & set(config.devices):
        raise pytest.UsageError("--device cuda cannot share a run with emulated or rig")
    elif problem := gpu_problem():
        raise pytest.UsageError(f"--device cuda needs a GPU, but {problem}")


def pytest_report_header(config):
    return f"devices: {', '.join(config.devices)}"


def pytest_generate_tests(metafunc):
    devices = metafunc.config.devices
    if "device" in metafunc.fixturenames:
        metafunc.parametrize("device", devices, indirect=True)
    if "gpu" in metafunc.fixturenames:
        metafunc.parametrize("gpu", [name for name in devices if name != "cpu"], indirect=True)


@contextmanager
def _running_on(name, request):
    cards, device = nullcontext(), name
    if name in ON_THE_RIG:
        require(rig.missing_tool())
        if not rig.is_installed():
            pytest.skip("this run uses the real card; the rig needs one with --device rig")
        device, cards = "cuda", rig.running()
    if name == "emulated":
        # Few multiprocessors make blocks loop, even over a test's small input.
        is_kernel_test = request.path.is_relative_to(request.config.rootpath / "tests/kernels")
        cards = rig.running(emulate=True, detect_races=is_kernel_test, multiprocessors=2)
    with cards, gpuml.use_device(device):
        yield device


@pytest.fixture(autouse=True)
def _cpu_unless_asked(monkeypatch):
    monkeypatch.setenv("GPUML_DEVICE", "cpu")


@pytest.fixture
def device(request):
    """Makes each device in turn the default. The tests of kernels also look for races."""
    with _running_on(request.param, request) as name:
        yield name


@pytest.fixture
def gpu(request):
    """As `device`, without the CPU."""
    with _running_on(request.param, request) as name:
        yield name


@pytest.fixture
def emulated(request):
    """That device alone, for tests that read the rig's `counters` or change its `card`."""
    with _running_on("emulated", request):
        yield rig


@pytest.fixture(name="rig")
def _rig(request):
    """As `emulated`, for the device "rig"."""
    with _running_on("rig", request):
        yield rig


@pytest.fixture
def backend(device):
    return resolve(device)
