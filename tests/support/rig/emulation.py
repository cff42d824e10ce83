"""Sends gpuml's own kernels to the emulator, which checks races and bounds, instead of NVRTC."""

import ctypes
import traceback
from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

import cupy

from tests.support import emulator
from tests.support.rig.binding import begin_launch, driver, keep_forever
from tests.support.rig.host_views import array_at


@contextmanager
def of_raw_modules(*, detect_races):
    emulator.configure(detect_races=detect_races)
    allocator = cupy.cuda.get_allocator()
    cupy.cuda.set_allocator(partial(_poisoned, allocator))
    try:
        with patch.object(cupy, "RawModule", _RawModule):
            yield
    finally:
        cupy.cuda.set_allocator(allocator)


def _poisoned(allocator, n_bytes):
    """Memory from the pool holds old values, which may be the right ones by chance."""
    memory = allocator(n_bytes)
    addresses = map(ctypes.c_void_p, (cupy.cuda.get_current_stream().ptr, memory.ptr, n_bytes))
    driver().rig_poison(*addresses)
    return memory


class _RawModule:
    def __init__(self, *, code, options):
        self._module = emulator.Module(code)

    def get_function(self, name):
        return _RawKernel(self._module, name)


class _RawKernel:
    def __init__(self, module, name):
        self._module, self.name = module, name
        self.max_dynamic_shared_size_bytes = emulator.DEFAULT_SHARED_BYTES

    def __call__(self, grid, block, args, *, shared_mem=0):
        run = partial(
            self._module.launch,
            self.name,
            grid,
            block,
            [_on_host(argument) for argument in args],
            shared_mem,
            opted_in=self.max_dynamic_shared_size_bytes > emulator.DEFAULT_SHARED_BYTES,
            in_structs=[_on_host(array) for each in args for array in getattr(each, "arrays", ())],
        )
        stream = cupy.cuda.get_current_stream()
        if stream.is_capturing():
            driver().rig_capture(ctypes.c_void_p(stream.ptr), _graph_node(run))
        else:
            begin_launch()
            run()


def _on_host(value):
    if not isinstance(value, cupy.ndarray):
        return value
    if not value.flags.c_contiguous:
        raise emulator.KernelFault("a strided array was passed, and kernels ignore strides")
    return array_at(value.data.ptr, value.dtype, value.size)


def _graph_node(run):
    def succeeds():
        try:
            run()
        except emulator.KernelFault:  # It cannot pass through the driver, which fails the launch.
            traceback.print_exc()
            return False
        return True

    return keep_forever(ctypes.CFUNCTYPE(ctypes.c_bool)(succeeds))
