"""A strict stand-in for CuPy, so that the real host code runs where there is no GPU.

It has only the calls listed here, keeps host and device arrays apart, counts launches and
synchronisations, and runs raw kernels in the emulator.
"""

import sys
import threading
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from types import ModuleType, SimpleNamespace

from gpuml.runtime import cards
from tests.support import emulator
from tests.support.stand_in import functions, mapped
from tests.support.stand_in.array import PinnedMemory, ndarray, operand
from tests.support.stand_in.counters import counters

card = SimpleNamespace(free_bytes=2**30, compute_capability="90", count=1)
_copy_lock = threading.Lock()


class Device:
    def __init__(self, index=0):
        self.id = index
        self.compute_capability = card.compute_capability

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def synchronize(self):
        counters.synchronisations += 1


class Stream:
    """It captures a graph of raw kernels, which run when it is launched and not before. And it
    holds copies back until something waits for them, so that a missing wait goes wrong."""

    captured = None

    def __init__(self, *, non_blocking):
        self._copies = []

    def record(self):
        return Event(list(self._copies))

    def wait_event(self, event):
        event._finish()

    def synchronize(self):
        self.record().synchronize()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        pass

    def begin_capture(self):
        Stream.captured, self._before = [], replace(counters)

    def end_capture(self):
        launches, Stream.captured = Stream.captured, None
        assert counters == self._before, "only raw kernels may run during a capture"

        def launch():
            counters.launches += 1
            for run in launches:
                run()

        return SimpleNamespace(launch=launch)


class Event:
    def __init__(self, copies):
        self._copies = copies

    def synchronize(self):
        counters.synchronisations += 1
        self._finish()

    def _finish(self):
        with _copy_lock:
            for pending in self._copies:
                while pending:
                    pending.pop()()


class RawModule:
    def __init__(self, *, code, options):
        assert isinstance(options, tuple), "CuPy takes options only as a tuple"
        self._module = emulator.Module(code)

    def get_function(self, name):
        return _Function(self._module, name)


class _Function:
    def __init__(self, module, name):
        self._module, self._name = module, name
        self.max_dynamic_shared_size_bytes = emulator.DEFAULT_SHARED_BYTES

    def __call__(self, grid, block, args, *, shared_mem=0):
        opted_in = self.max_dynamic_shared_size_bytes > emulator.DEFAULT_SHARED_BYTES
        arguments = [each if hasattr(each, "arrays") else operand(each) for each in args]
        inner = [operand(array) for each in args for array in getattr(each, "arrays", ())]
        launch = partial(self._module.launch, opted_in=opted_in, in_structs=inner)
        run = partial(launch, self._name, grid, block, arguments, shared_mem)
        if Stream.captured is None:
            counters.launches += 1
            run()
        else:
            Stream.captured.append(run)


cupy = ModuleType("cupy")
vars(cupy).update(
    functions.namespace(),
    __version__="14.3.0",
    ndarray=ndarray,
    RawModule=RawModule,
    get_default_memory_pool=lambda: SimpleNamespace(free_bytes=lambda: 0),
    cuda=SimpleNamespace(
        Device=Device,
        Stream=Stream,
        get_current_stream=lambda: Stream(non_blocking=False),
        alloc_pinned_memory=PinnedMemory,
        PinnedMemory=mapped.PinnedMemory,
        UnownedMemory=mapped.UnownedMemory,
        MemoryPointer=mapped.MemoryPointer,
        runtime=SimpleNamespace(
            hostAllocMapped=mapped.HOST_ALLOC_MAPPED,
            getDeviceCount=lambda: card.count,
            memGetInfo=lambda: (card.free_bytes, card.free_bytes),
            getDeviceProperties=lambda index: {"name": b"Emulator", "multiProcessorCount": 2},
        ),
    ),
)


@contextmanager
def installed(*, detect_races=False, schedule=0):
    """Within the block `import cupy` gives the stand-in, and device "cuda" works."""
    real = sys.modules.get("cupy")
    sys.modules["cupy"] = cupy
    cards.gpu_problem.cache_clear()
    emulator.configure(detect_races=detect_races, schedule=schedule)
    counters.reset()
    try:
        yield cupy
    finally:
        del sys.modules["cupy"]
        if real is not None:
            sys.modules["cupy"] = real
        cards.gpu_problem.cache_clear()
