"""Whether this machine's GPUs can be used, and why not."""

import shutil
from functools import cache
from importlib import import_module
from pathlib import Path

_OLDEST_ARCHITECTURE = 75
_INSTALL_HINT = 'In the gpuml checkout, run: pip install ".[cuda12]" (or ".[cuda13]").'


@cache
def gpu_problem(index: int = 0) -> str | None:
    """Why a GPU cannot be used, or None if it works."""
    try:
        cupy = import_module("cupy")
    except ImportError as error:
        if not has_nvidia_card():
            return "no NVIDIA driver was found."
        return f"CuPy cannot be imported ({_first_line(error)}). {_INSTALL_HINT}"
    try:
        count = cupy.cuda.runtime.getDeviceCount()
        if index >= count:
            return f"there is no GPU with index {index}; this machine shows {count}."
        with cupy.cuda.Device(index) as card:
            if int(card.compute_capability) < _OLDEST_ARCHITECTURE:
                return f"the card is sm_{card.compute_capability}, and gpuml needs sm_75 or later."
            # Compiling and running something is the only proof that the toolkit fits the driver.
            (cupy.arange(2) + 1).get()
    except Exception as error:  # CuPy's start-up failures share no base class.
        if not has_nvidia_card():
            return "no NVIDIA driver was found."
        return f"CUDA does not start ({_first_line(error)}). {_INSTALL_HINT}"
    return None


@cache
def has_nvidia_card() -> bool:
    return Path("/dev/nvidiactl").exists() or shutil.which("nvidia-smi") is not None


def _first_line(error: Exception) -> str:
    lines = [line for line in str(error).splitlines() if any(map(str.isalpha, line))]
    return lines[0].strip() if lines else type(error).__name__
