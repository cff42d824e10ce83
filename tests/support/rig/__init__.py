"""Real CuPy and real NVRTC with no card: a mock driver executes the PTX on the CPU.

`running` gives this process cards for a `with` block, and `environment` gives them to child
processes. `card` describes the cards, and `counters` says what was asked of them.
`dry_run` counts a call that is too large to run.
"""

import json
import os
import shutil
import sys
from contextlib import ExitStack, contextmanager
from functools import cache
from importlib import import_module
from importlib.machinery import PathFinder
from pathlib import Path

from tests.support.compiler_cache import CACHE
from tests.support.rig.state import MODELS, MOST_CARDS, card, counters, unordered_sums

SETTINGS_VARIABLE = "GPUML_TEST_RIG"
_HERE = Path(__file__).parent
_CUPY_SETTINGS = {
    "CUPY_COMPILE_WITH_PTX": "1",
    "CUPY_ACCELERATORS": "",  # CUB's reductions come as machine code.
    "CUPY_CACHE_DIR": str(CACHE / "cupy"),
}


def __getattr__(name):
    if name == "cupy":
        return import_module("cupy")
    if name == "dry_run":
        return import_module("tests.support.rig.counting").dry_run
    raise AttributeError(name)


@cache
def missing_tool():
    """Why the rig cannot run here, or None."""
    if sys.platform != "linux":
        return "the rig needs Linux"
    if not (shutil.which("gcc") and shutil.which("g++")):
        return "the rig needs gcc and g++"
    if not all(map(PathFinder.find_spec, ("cupy", "nvmath", "nvidia"))):
        return 'the rig needs CuPy 14.3 and NVRTC (pip install ".[nvrtc]")'
    return None


class _BeforeCupy:
    """An import hook that finds nothing, but puts the mock driver in place just in time."""

    @staticmethod
    def find_spec(name, path=None, target=None):
        if name == "cupy":
            import_module("tests.support.rig.binding").bind()


def is_installed():
    return _BeforeCupy in sys.meta_path


def install():
    """From now on this process's CuPy meets the mock driver, which at first shows no card."""
    if not is_installed():
        assert "cupy" not in sys.modules, "CuPy is already bound to the machine's own driver"
        os.environ.update(_CUPY_SETTINGS)
        sys.meta_path.insert(0, _BeforeCupy)


def environment(**settings):
    """`os.environ` with what puts any Python process, and its children, on the rig.

    The settings are those of `pose`.
    """
    paths = [str(_HERE / "site"), str(_HERE.parents[2]), os.environ.get("PYTHONPATH")]
    own = {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    return os.environ | _CUPY_SETTINGS | own | {SETTINGS_VARIABLE: json.dumps(settings)}


def install_from_environment():
    if settings := os.environ.get(SETTINGS_VARIABLE):
        sys.meta_path.insert(0, _BeforeCupy)
        pose(**json.loads(settings))


def pose(*, cards=1, model="sm_75", memory_bytes=2**30, missing=(), **details):
    """Show `cards` cards with no peer access, on which the `missing` libraries do not load.

    CuPy asks for the compute capability once, so another `model` needs another process.
    `details` are fields of `card`.
    """
    given = {"count": cards, "memory_bytes": memory_bytes, "free_bytes": memory_bytes}
    card.update(MODELS[model] | given | {"missing": tuple(missing)} | details)


@contextmanager
def running(*, emulate=False, detect_races=False, **settings):
    """Within the block device "cuda" works, on cards as `pose` describes them.

    gpuml's own kernels go through NVRTC as CuPy's do, or with `emulate` through the emulator.
    """
    install()
    from gpuml.runtime.cards import gpu_problem
    from tests.support.rig import emulation

    with ExitStack() as stack:
        stack.callback(_restore, card.settings())
        pose(cards=MOST_CARDS)
        import_module("cupy").arange(1)  # CuPy sizes its tables for each card only once.
        _renew_memory_pool()
        pose(**settings)
        _forget_cards()
        if emulate:
            stack.enter_context(emulation.of_raw_modules(detect_races=detect_races))
        gpu_problem(0)  # Its trial of the card is no part of what a test counts.
        counters.reset()
        unordered_sums.clear()
        yield sys.modules[__name__]
        # Threads run in turn here, so the result could not show it.
        assert not unordered_sums, f"on a card {unordered_sums} add floats in no fixed order"


def _renew_memory_pool():
    """Earlier tests' arrays may hold parts of the old pool's blocks, whose rest is free."""
    import cupy

    cupy._default_memory_pool = cupy.cuda.MemoryPool()
    cupy.cuda.set_allocator(cupy._default_memory_pool.malloc)
    cupy.empty(1)  # A pool counts the cards at its first use.


def _restore(settings):
    import cupy

    for index in range(card.count):
        with cupy.cuda.Device(index):
            cupy.get_default_memory_pool().free_all_blocks()
    cupy.get_default_pinned_memory_pool().free_all_blocks()
    card.update(settings)
    _forget_cards()


def _forget_cards():
    """Clear what gpuml has cached about the cards and the kernels loaded on them."""
    from gpuml.kernels._cuda import launcher
    from gpuml.runtime import cards

    of_launcher = (launcher._module, launcher._function, launcher._multiprocessor_count)
    for function in (*of_launcher, *vars(cards).values()):
        if hasattr(function, "cache_clear"):
            function.cache_clear()
