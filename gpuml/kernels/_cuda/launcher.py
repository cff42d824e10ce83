"""Runs CUDA kernels, with the argument checks that CuPy leaves out.

A kernel's parameters are read from its source, so the `.cu` file is the only place that
states them. `signatures` says which types they may have.
"""

import re
from functools import cache
from math import prod
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np

from gpuml.kernels._cuda.signatures import Struct, parameters_of
from gpuml.runtime.backend import Backend
from gpuml.runtime.compile_notice import compiling

COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
"""No product and sum fuse by themselves, so results match the CPU's. Call `fma` to fuse."""

DEFAULT_SHARED_BYTES = 48 * 1024
_MAX_THREADS = 1024
_MAX_GRID = (2**31 - 1, 65_535, 65_535)
_INCLUDE = re.compile(r'^#include "(.+)"$')
_shared_limit_lock = Lock()

Defines = tuple[tuple[str, str], ...]


class Kernel:
    """One `KERNEL` of a `.cu` file, specialised by preprocessor defines.

    A define whose value is a NumPy dtype becomes that dtype's type name, and a tuple becomes a
    flat list of its items, for an initialiser.
    """

    def __init__(self, path: Path, name: str, **defines: Any) -> None:
        self.path = path
        self.name = name
        self.defines: Defines = tuple((key, _spell(defines[key])) for key in sorted(defines))

    def launch(
        self,
        backend: Backend,
        grid: int | tuple[int, ...],
        block: int | tuple[int, ...],
        shared_bytes: int = 0,
        /,
        **arguments: Any,
    ) -> None:
        """Check the arguments, given by name, and launch. An empty grid does nothing."""
        grid, block = _dimensions(grid), _dimensions(block)
        if not 0 < prod(block) <= _MAX_THREADS:
            raise ValueError(f"{self.name}: a block of {block} threads is out of range")
        if any(not 0 <= size <= most for size, most in zip(grid, _MAX_GRID, strict=False)):
            raise ValueError(f"{self.name}: a grid of {grid} blocks is out of range")
        try:
            parameters = _parameters(self.path, self.defines, self.name)
            values = parameters.checked_values(backend, arguments)
        except TypeError as error:
            raise TypeError(f"{self.name}: {error}") from None
        if prod(grid) == 0:  # CuPy would run one block.
            return
        function = _function(backend.xp, backend.gpu_index, self.path, self.defines, self.name)
        if shared_bytes:
            with _shared_limit_lock:  # Or a thread could lower the limit that another has raised.
                if shared_bytes > function.max_dynamic_shared_size_bytes:
                    function.max_dynamic_shared_size_bytes = shared_bytes
        function(grid, block, values, shared_mem=shared_bytes)


def blocks_for(n_items: int, per_block: int) -> int:
    return -(-n_items // per_block)


def multiprocessor_count(backend: Backend) -> int:
    return _multiprocessor_count(backend.xp, backend.gpu_index)


def most_shared_bytes(backend: Backend) -> int:
    """The shared memory that one block may ask for: at least 64 KiB."""
    runtime = backend.xp.cuda.runtime
    attribute = runtime.cudaDevAttrMaxSharedMemoryPerBlockOptin
    return int(runtime.deviceGetAttribute(attribute, backend.gpu_index))


@cache
def module_source(path: Path, defines: Defines) -> str:
    """A file with its defines and includes written out: CuPy's cache does not see includes."""
    lines = [f"#define {key} {value}" for key, value in defines]
    _append_file(path.resolve(), lines, set())
    return "\n".join(lines) + "\n"


def _append_file(path: Path, lines: list[str], included: set[Path]) -> None:
    if path in included:
        return
    included.add(path)
    lines.append(f'#line 1 "{path.name}"')
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), start=1):
        if include := _INCLUDE.match(line):
            _append_file((path.parent / include[1]).resolve(), lines, included)
            lines.append(f'#line {number + 1} "{path.name}"')
        else:
            lines.append(line)


@cache
def _parameters(path: Path, defines: Defines, name: str) -> Struct:
    return parameters_of(module_source(path, defines), name)


def _dimensions(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, size)) if isinstance(size, tuple) else (int(size),)


def _spell(value: Any) -> str:
    if isinstance(value, np.dtype):
        return f"{value.kind}{8 * value.itemsize}"
    return ",".join(map(_spell, value)) if isinstance(value, tuple) else str(int(value))


@cache
def _module(cupy: Any, gpu_index: int, path: Path, defines: Defines) -> Any:
    return cupy.RawModule(code=module_source(path, defines), options=COMPILE_OPTIONS)


@cache
def _function(cupy: Any, gpu_index: int, path: Path, defines: Defines, name: str) -> Any:
    with compiling():
        return _module(cupy, gpu_index, path, defines).get_function(name)


@cache
def _multiprocessor_count(cupy: Any, gpu_index: int) -> int:
    return int(cupy.cuda.runtime.getDeviceProperties(gpu_index)["multiProcessorCount"])
