"""Runs CUDA kernels, with the argument checks that CuPy leaves out.

A kernel's parameters are read from its source, so the `.cu` file is the only place that
states them. They use the type names of `common.cuh`, or a name that a define maps to one.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from math import prod
from numbers import Integral, Real
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.runtime.backend import Backend

COMPILE_OPTIONS = ("--std=c++17", "--fmad=false")
"""No product and sum fuse by themselves, so results match the CPU's. Call `fma` to fuse."""

DEFAULT_SHARED_BYTES = 48 * 1024
_MAX_THREADS = 1024
_MAX_GRID = (2**31 - 1, 65_535, 65_535)
_DTYPES = {
    f"{kind}{8 * size}": np.dtype(f"{kind}{size}")
    for kind, sizes in (("u", (1, 2, 4, 8)), ("i", (1, 2, 4, 8)), ("f", (4, 8)))
    for size in sizes
}
_INCLUDE = re.compile(r'^#include "(.+)"$')
_PARAMETER = re.compile(r"(?:const\s+)?(\w+)\s*(\*)?\s*(?:__restrict__\s+)?(\w+)")

Defines = tuple[tuple[str, str], ...]


@dataclass(frozen=True)
class Parameter:
    name: str
    dtype: np.dtype[Any]
    is_pointer: bool


class Kernel:
    """One `KERNEL` of a `.cu` file, specialised by preprocessor defines.

    A define whose value is a NumPy dtype becomes that dtype's type name.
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
        values = self._checked_values(backend, arguments)
        if prod(grid) == 0:  # CuPy would run one block.
            return
        function = _function(backend.xp, backend.gpu_index, self.path, self.defines, self.name)
        if shared_bytes and shared_bytes > function.max_dynamic_shared_size_bytes:
            function.max_dynamic_shared_size_bytes = shared_bytes
        function(grid, block, values, shared_mem=shared_bytes)

    def _checked_values(self, backend: Backend, arguments: Mapping[str, Any]) -> tuple[Any, ...]:
        parameters = _parameters(self.path, self.defines, self.name)
        names = parameters.keys()
        if names != arguments.keys():
            raise TypeError(
                f"{self.name}: missing arguments {sorted(names - arguments.keys())}, "
                f"unknown arguments {sorted(arguments.keys() - names)}"
            )
        values = []
        for parameter in parameters.values():
            check = _checked_array if parameter.is_pointer else _checked_scalar
            try:
                values.append(check(backend, parameter.dtype, arguments[parameter.name]))
            except (TypeError, OverflowError) as error:
                raise TypeError(f"{self.name}: argument {parameter.name}: {error}") from None
        return tuple(values)


def blocks_for(n_items: int, per_block: int) -> int:
    return -(-n_items // per_block)


def multiprocessor_count(backend: Backend) -> int:
    return _multiprocessor_count(backend.xp, backend.gpu_index)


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
def _parameters(path: Path, defines: Defines, name: str) -> dict[str, Parameter]:
    source = re.sub(r"//.*", "", module_source(path, defines))
    declaration = re.search(rf"^KERNEL\b[^;{{]*?\b{name}\s*\(([^)]*)\)", source, re.MULTILINE)
    if declaration is None:
        raise LookupError(f"{path.name} has no kernel {name}")
    parameters = []
    for text in declaration[1].split(","):
        parts = _PARAMETER.fullmatch(text.strip())
        dtype = _DTYPES.get(dict(defines).get(parts[1], parts[1])) if parts else None
        if parts is None or dtype is None:
            raise TypeError(f"{name}: the parameter '{text.strip()}' has no sized type")
        parameters.append(Parameter(parts[3], dtype, is_pointer=bool(parts[2])))
    return {parameter.name: parameter for parameter in parameters}


def _checked_array(backend: Backend, dtype: np.dtype[Any], value: Any) -> Any:
    if not isinstance(value, backend.xp.ndarray):
        raise TypeError(f"expected a device array, got {type(value).__name__}")
    if value.dtype != dtype:
        raise TypeError(f"expected {dtype}, got {value.dtype}")
    if not value.flags.c_contiguous:
        raise TypeError("expected a C-contiguous array")
    if value.size and value.device.id != backend.gpu_index:
        raise TypeError(f"expected an array on {backend.name}, got one on cuda:{value.device.id}")
    return value


def _checked_scalar(_: Backend, dtype: np.dtype[Any], value: Any) -> Any:
    if type(value) in (int, bool):  # The usual case, for which the checks below are slow.
        return dtype.type(value)  # NumPy refuses an integer that does not fit.
    if isinstance(value, np.generic) and value.dtype != dtype:
        raise TypeError(f"expected {dtype}, got {value.dtype}")
    if not isinstance(value, Real if dtype.kind == "f" else Integral):
        raise TypeError(f"expected a scalar of type {dtype}, got {type(value).__name__}")
    return dtype.type(value)


def _dimensions(size: int | tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, size)) if isinstance(size, tuple) else (int(size),)


def _spell(value: Any) -> str:
    if isinstance(value, np.dtype):
        return f"{value.kind}{8 * value.itemsize}"
    return str(int(value))


@cache
def _module(cupy: Any, gpu_index: int, path: Path, defines: Defines) -> Any:
    return cupy.RawModule(code=module_source(path, defines), options=COMPILE_OPTIONS)


@cache
def _function(cupy: Any, gpu_index: int, path: Path, defines: Defines, name: str) -> Any:
    return _module(cupy, gpu_index, path, defines).get_function(name)


@cache
def _multiprocessor_count(cupy: Any, gpu_index: int) -> int:
    return int(cupy.cuda.runtime.getDeviceProperties(gpu_index)["multiProcessorCount"])
