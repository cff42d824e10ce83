"""Counts what a call of full size asks of a card, without the arithmetic."""

from contextlib import contextmanager
from dataclasses import dataclass
from math import prod
from unittest.mock import patch

from gpuml.kernels._cuda import launcher
from tests.support.rig.state import MODELS, card, counters

_LARGEST_COMPUTED_BYTES = 2**16


@dataclass(frozen=True)
class Launch:
    """Of one of gpuml's own kernels."""

    kernel: launcher.Kernel
    blocks: int
    threads: int
    shared_bytes: int
    arguments: dict
    """By name, with the size in bytes in the place of each array."""

    @property
    def name(self):
        return self.kernel.name


@contextmanager
def dry_run(model="sm_90", memory_bytes=80 * 2**30, stand_in=None):
    """Within `running`: gives the list of gpuml's launches, which are checked but never run.

    The card has the multiprocessors and the shared memory of `model`. New arrays hold zeros and
    cost nothing until they are touched. The libraries do nothing, and nor do CuPy's kernels, copies
    and fills on arrays of over 64 KiB. All of these count in `counters` as usual, and with no pool
    in between, its `allocated_bytes` are those of the arrays.

    Where the host acts on a kernel's results, `stand_in(name, arguments)` may write some. It is
    called at each launch, and nothing that it does is counted. A captured launch is listed once.
    """
    import cupy

    launches, launch, before = [], launcher.Kernel.launch, card.settings()

    def record(kernel, backend, grid, block, shared_bytes=0, /, **arguments):
        launch(kernel, backend, grid, block, shared_bytes, **arguments)
        blocks, threads = (prod(launcher._dimensions(size)) for size in (grid, block))
        if blocks:
            launches.append(Launch(kernel, blocks, threads, shared_bytes, _sizes(cupy, arguments)))
        if blocks and stand_in:
            with counters.paused():
                stand_in(kernel.name, arguments)

    idle = cupy.RawKernel('extern "C" __global__ void idle() {}', "idle")
    allocator = cupy.cuda.get_allocator()
    card.update(MODELS[model] | {"capability": card.capability, "memory_bytes": memory_bytes})
    card.update({"free_bytes": memory_bytes, "largest_computed_bytes": _LARGEST_COMPUTED_BYTES})
    launcher._multiprocessor_count.cache_clear()
    cupy.cuda.set_allocator(None)
    counters.reset()
    try:
        with (
            patch.object(launcher.Kernel, "launch", record),
            patch.object(launcher, "_function", lambda *key: _Idle(idle)),
        ):
            yield launches
    finally:
        cupy.cuda.set_allocator(allocator)
        card.update(before)
        launcher._multiprocessor_count.cache_clear()


class _Idle:
    """In a kernel's place. It takes a launch of the driver, or a node of a graph."""

    max_dynamic_shared_size_bytes = launcher.DEFAULT_SHARED_BYTES

    def __init__(self, kernel):
        self._kernel = kernel

    def __call__(self, grid, block, arguments, *, shared_mem):
        assert shared_mem <= card.shared_bytes, "too much shared memory"
        self._kernel((1,), (1,), ())


def _sizes(cupy, value):
    if isinstance(value, dict):
        return {name: _sizes(cupy, field) for name, field in value.items()}
    return value.nbytes if isinstance(value, cupy.ndarray) else value
