"""Whether this machine's GPUs can be used, and if not, why and what cures it."""

import logging
import os
import re
import shutil
import sys
import tempfile
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.runtime.compile_notice import compiling

_OLDEST_CUPY = "14.2.0"  # The known-answer tests vouch for versions newer than we test.
_CUPY_WHEELS = "cupy-cuda{}x[ctk]>=14.3,<14.4"  # what the extras install
_SETTINGS = "CUPY_TF32", "NVIDIA_TF32_OVERRIDE", "CUPY_ACCELERATORS"
_CUDA_VERSIONS = {"12", "13"}
_OLDEST_ARCHITECTURE = 75
_CUDA_PACKAGE = re.compile(r"(cupy|nvidia-cublas|nvidia-cuda-nvrtc)(?:-cu(?:da)?(\d+)x?)?")
NO_DRIVER = "no NVIDIA driver was found."
FULL = "Free some of the card's memory, or choose another card."
_FORKED = (
    "this process was forked from one that had started CUDA. Start it with "
    "multiprocessing.get_context('spawn'), or fork before the first use of a GPU."
)

_cuda_process: int | None = None
"""The process that started CUDA. Its forked children inherit the number, and cannot use a GPU."""


@cache
def gpu_problem(index: int = 0) -> str | None:
    """Why a GPU cannot be used, or None if it works."""
    global _cuda_process
    if _cuda_process not in (None, os.getpid()):
        return _FORKED
    try:
        cupy = _import_cupy()
    except Exception as error:  # CuPy's start-up failures share no base class.
        return _failure("CuPy cannot be imported", error) if has_nvidia_card() else NO_DRIVER
    try:
        count = cupy.cuda.runtime.getDeviceCount()
    except Exception as error:
        if "cudaErrorInitializationError" in str(error):  # as after PyTorch's start, and a fork
            return f"CUDA does not start ({first_line(error)}). Perhaps {_FORKED}"
        if not has_nvidia_card():
            return NO_DRIVER
        if "cudaErrorNoDevice" in str(error) and "CUDA_VISIBLE_DEVICES" in os.environ:
            return "CUDA_VISIBLE_DEVICES hides every card. Unset it, or set GPUML_DEVICE=cpu."
        return _failure("CUDA does not start", error)
    _cuda_process = os.getpid()
    if index >= count:
        return f"there is no GPU with index {index}; this machine shows {count}."
    if np.lib.NumpyVersion(version := cupy.__version__) < _OLDEST_CUPY:
        return f"CuPy is {version}, and gpuml needs {_OLDEST_CUPY} or later. {_install_hint()}"
    return _card_problem(cupy, index)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=gpu_problem.cache_clear)


@cache
def has_nvidia_card() -> bool:
    return Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi") is not None


def identity(index: int) -> dict[str, str]:
    """The card and the software between it and a kernel, for a card that works."""
    cupy = import_module("cupy")
    runtime = cupy.cuda.runtime
    cuda_version = runtime.driverGetVersion()
    driver = f"CUDA {cuda_version // 1000}.{cuda_version % 1000 // 10}"
    with suppress(OSError, IndexError):  # Only Linux tells the driver's own number.
        numbers = re.findall(r"\d+\.[\d.]+", Path("/proc/driver/nvidia/version").read_text())
        driver = f"{numbers[0]} ({driver})"
    settings = [f"{name}={os.environ[name]}" for name in _SETTINGS if name in os.environ]
    return {
        "card": f"{card_name(index)} (sm_{cupy.cuda.Device(index).compute_capability})",
        "driver": driver,
        "nvrtc": ".".join(map(str, cupy.cuda.nvrtc.getVersion())),
        "cupy": " ".join([cupy.__version__, *settings]),
    }


def card_name(index: int) -> str:
    return str(import_module("cupy").cuda.runtime.getDeviceProperties(index)["name"].decode())


def is_out_of_memory(error: Exception) -> bool:
    """Only CuPy's pool raises MemoryError. The driver and the libraries have their own errors."""
    return isinstance(error, MemoryError) or bool(re.search("out of memory|_ALLOC_F", str(error)))


def first_line(error: BaseException) -> str:
    lines = [line for line in str(error).splitlines() if any(map(str.isalpha, line))]
    return lines[0].strip() if lines else type(error).__name__


def _card_problem(cupy: Any, index: int) -> str | None:
    """CuPy loads its compiler and each library on first use, so only a use proves that they fit."""
    failure = "CUDA does not start"
    try:
        with cupy.cuda.Device(index) as card:
            if int(card.compute_capability) < _OLDEST_ARCHITECTURE:
                return f"the card is sm_{card.compute_capability}, and gpuml needs sm_75 or later."
            matrix = cupy.asarray(np.eye(2))
            with compiling():  # Starting CUDA and its libraries can take seconds in every process.
                matrix += 1
            failure = "cuBLAS does not work"
            square = matrix @ matrix
            _require_close(square, [[5, 4], [4, 5]])
            failure = "cuSOLVER does not work"
            _require_close(cupy.linalg.eigh(square)[0], [1, 9])
    except Exception as error:
        return _failure(failure, error)
    if os.environ.get("CUPY_CACHE_IN_MEMORY") == "1" and not _is_writable(_cupy_cache()):
        logging.getLogger("gpuml").warning(
            "gpuml compiles GPU kernels anew in each process, since CuPy cannot write to its "
            "cache. Set CUPY_CACHE_DIR to a writable folder."
        )
    return None


def _require_close(answer: Any, expected: list[Any]) -> None:
    if not np.allclose(found := answer.get(), expected):
        raise ArithmeticError(f"it gives {found.tolist()} for {expected}")


def _import_cupy() -> Any:
    """CuPy makes its cache folder on import, and raises whenever it cannot store a kernel there."""
    if not (sys.modules.get("cupy") or find_spec("cupy")) or _is_writable(_cupy_cache()):
        return import_module("cupy")
    os.environ["CUPY_CACHE_IN_MEMORY"] = "1"
    chosen = os.environ.get("CUPY_CACHE_DIR")
    os.environ["CUPY_CACHE_DIR"] = str(Path(__file__).parent)  # It exists, and is never written.
    try:
        return import_module("cupy")
    finally:
        del os.environ["CUPY_CACHE_DIR"]
        if chosen is not None:
            os.environ["CUPY_CACHE_DIR"] = chosen


def _cupy_cache() -> Path:
    # Unlike Path's, this expanduser does not raise for an account without a home.
    usual = os.path.expanduser("~/.cupy/kernel_cache")  # noqa: PTH111
    return Path(os.environ.get("CUPY_CACHE_DIR", usual))


def _is_writable(folder: Path) -> bool:
    if str(folder).startswith("~"):  # There is no home.
        return False
    with suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
            return file.write(b"\0") == 1
    return False


def _failure(what: str, error: Exception) -> str:
    if is_out_of_memory(error):
        cure = FULL
    elif "cudaErrorInsufficientDriver" in str(error):
        cure = "Update the driver, or install CuPy for the CUDA version that nvidia-smi shows."
    else:
        cure = _install_hint()
    return f"{what} ({first_line(error)}). {cure}"


def _install_hint() -> str:
    """CuPy takes whichever CUDA wheels it finds first, so all must be of one major version."""
    from importlib.metadata import distributions

    cupys, libraries = {}, set()
    for package in distributions():
        if match := _CUDA_PACKAGE.fullmatch((package.name or "").lower().replace("_", "-")):
            if match[1] == "cupy":
                cupys[package.name] = match[2]
            else:
                libraries.add(match[2] or package.version.partition(".")[0])
    own = _CUDA_VERSIONS.intersection(cupys.values())
    others = (libraries & _CUDA_VERSIONS) - own
    majors = sorted(others or own or _CUDA_VERSIONS)
    hint = "Run: "
    if own and others:
        hint = f"Libraries of CUDA {majors[0]}, as PyTorch installs, lie beside CuPy's. {hint}"
    if unfit := [name for name, major in cupys.items() if major not in majors]:
        hint += f"pip uninstall {' '.join(unfit)}; "
    return (
        hint
        + "pip install "
        + " or ".join(f'"{_CUPY_WHEELS.format(major)}"' for major in majors)
        + "."
    )
