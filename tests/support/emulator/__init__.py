"""Executes real CUDA source on the CPU, and reports what a GPU would get wrong in silence."""

import ctypes
from dataclasses import dataclass
from itertools import count
from math import prod
from threading import Lock

import numpy as np

from tests.support.emulator import build

DEFAULT_SHARED_BYTES = 48 * 1024
OPT_IN_SHARED_BYTES = 64 * 1024  # of sm_75, the smallest card supported


class KernelFault(Exception):
    """A kernel did something that CUDA leaves undefined."""


@dataclass
class Settings:
    detect_races: bool = False
    schedule: int = 0


settings = Settings()
_launch_numbers = count()
_lock = Lock()
# With stacks of their own, a hundred modules would pass Linux's limit on a process's mappings.
_stacks = (ctypes.c_void_p * 1024)()


class _Argument(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_uint64),
        ("buffer_bytes", ctypes.c_uint64),
        ("is_pointer", ctypes.c_int32),
        ("element_bytes", ctypes.c_int32),
        ("is_float", ctypes.c_int32),
        ("is_struct", ctypes.c_int32),
    )


class _Launch(ctypes.Structure):
    _fields_ = (
        ("grid", ctypes.c_uint32 * 3),
        ("block", ctypes.c_uint32 * 3),
        ("dynamic_shared_bytes", ctypes.c_uint64),
        ("shared_limit", ctypes.c_uint64),
        ("seed", ctypes.c_uint64),
        ("detect_races", ctypes.c_int32),
        ("n_arguments", ctypes.c_int32),
        ("arguments", ctypes.POINTER(_Argument)),
        ("n_struct_arrays", ctypes.c_int32),
        ("stacks", ctypes.POINTER(ctypes.c_void_p)),
        ("fault_offset", ctypes.c_uint64),
        ("fault", ctypes.c_char * 512),
    )


def configure(*, detect_races, schedule=0):
    """Set the mode, and restart the sequence of shuffled schedules so that a failure repeats."""
    global _launch_numbers
    settings.detect_races, settings.schedule = detect_races, schedule
    _launch_numbers = count()


class Module:
    """Compiled source. Arrays passed to its kernels are NumPy; scalars are NumPy scalars."""

    def __init__(self, cuda_source):
        with _lock:
            self._path = build.shared_library(cuda_source)
        self._library = ctypes.CDLL(str(self._path))

    def launch(
        self, name, grid, block, arguments, shared_bytes=0, *, opted_in=False, in_structs=()
    ):
        """`in_structs` are the arrays that the structs among the arguments point to."""
        grid, block = (*grid, 1, 1)[:3], (*block, 1, 1)[:3]
        if not 0 < prod(block) <= 1024 or prod(grid) == 0 or max(grid[1:]) > 65_535:
            raise KernelFault(f"{name}: grid {grid} or block {block} is out of range")
        if prod(block) > ctypes.c_int.in_dll(self._library, f"most_threads_{name}").value:
            raise KernelFault(f"{name}: block {block} is past the kernel's launch bounds")
        described = [_argument(value) for value in (*arguments, *in_structs)]
        launch = _Launch(
            grid=grid,
            block=block,
            dynamic_shared_bytes=shared_bytes,
            shared_limit=OPT_IN_SHARED_BYTES if opted_in else DEFAULT_SHARED_BYTES,
            seed=settings.schedule << 32 | next(_launch_numbers),
            detect_races=settings.detect_races,
            n_arguments=len(arguments),
            arguments=(_Argument * len(described))(*described),
            n_struct_arrays=len(in_structs),
            stacks=_stacks,
        )
        with _lock:
            failed = getattr(self._library, f"emulate_{name}")(ctypes.byref(launch))
        if failed:
            line = build.source_line(self._path, launch.fault_offset)
            raise KernelFault(f"{name}: {launch.fault.decode()} {line}".strip())


def _argument(value):
    if not isinstance(value, np.ndarray):
        value = np.asarray(value)[()]  # As in CuPy, a Python number is 64 bits wide.
        bits = int.from_bytes(value.tobytes(), "little")
        return _Argument(bits, 0, False, value.itemsize, value.dtype.kind == "f")
    if value.dtype.names:
        return _Argument(value.ctypes.data, 0, False, value.itemsize, False, True)
    if not value.flags.c_contiguous:
        raise KernelFault("a strided array was passed, and kernels ignore strides")
    return _Argument(value.ctypes.data, value.nbytes, True, value.itemsize, value.dtype.kind == "f")
