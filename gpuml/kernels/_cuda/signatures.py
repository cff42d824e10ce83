"""Reads a kernel's parameters from its source, and checks arguments against them.

A parameter is a scalar or a pointer with a type name of `common.cuh` (or a define or typedef
for one), or a struct of such fields, passed by value. A struct's argument is a dict.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from gpuml.runtime.backend import Array, Backend

_DTYPES = {"bool": np.dtype(bool)} | {
    f"{kind}{8 * size}": np.dtype(f"{kind}{size}")
    for kind, sizes in (("u", (1, 2, 4, 8)), ("i", (1, 2, 4, 8)), ("f", (4, 8)))
    for size in sizes
}
_DECLARATION = re.compile(r"(?:const\s+)?(\w+)\b(.*)", re.DOTALL)
_DECLARATOR = re.compile(r"\s*(\*)?\s*(?:__restrict__\s+)?(\w+)\s*")


class PackedStruct(np.ndarray[Any, Any]):
    """One record, which CuPy passes by value. It keeps alive the arrays that it points to."""

    arrays: list[Array]


@dataclass(frozen=True)
class Scalar:
    dtype: np.dtype[Any]

    def checked(self, backend: Backend, value: Any) -> Any:
        if type(value) in (int, bool):  # The usual case, for which the checks below are slow.
            return self.dtype.type(value)  # NumPy refuses an integer that does not fit.
        if isinstance(value, np.generic):
            if value.dtype != self.dtype:
                raise TypeError(f"expected {self.dtype}, got {value.dtype}")
        elif not isinstance(value, Real if self.dtype.kind == "f" else Integral):
            raise TypeError(f"expected a scalar of type {self.dtype}, got {type(value).__name__}")
        return self.dtype.type(value)


@dataclass(frozen=True)
class Pointer:
    element: np.dtype[Any]
    dtype = np.dtype(np.uint64)

    def checked(self, backend: Backend, value: Any) -> Array:
        if not isinstance(value, backend.xp.ndarray):
            raise TypeError(f"expected a device array, got {type(value).__name__}")
        if value.dtype != self.element:
            raise TypeError(f"expected {self.element}, got {value.dtype}")
        if not value.flags.c_contiguous:
            raise TypeError("expected a C-contiguous array")
        if value.size and value.device.id != backend.gpu_index:
            raise TypeError(
                f"expected an array on {backend.name}, got one on cuda:{value.device.id}"
            )
        return value


@dataclass(frozen=True)
class Struct:
    """A struct's fields, or a kernel's parameters."""

    fields: dict[str, "Scalar | Pointer | Struct"]

    @cached_property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype([(name, field.dtype) for name, field in self.fields.items()], align=True)

    def checked_values(self, backend: Backend, given: Mapping[str, Any]) -> tuple[Any, ...]:
        """What CuPy takes for each field, in the order of their declaration."""
        names = self.fields.keys()
        if names != given.keys():
            raise TypeError(
                f"missing arguments {sorted(names - given.keys())}, "
                f"unknown arguments {sorted(given.keys() - names)}"
            )
        values = []
        for name, field in self.fields.items():
            try:
                values.append(field.checked(backend, given[name]))
            except (TypeError, OverflowError) as error:
                raise TypeError(f"{name}: {error}") from None
        return tuple(values)

    def checked(self, backend: Backend, value: Any) -> PackedStruct:
        if not isinstance(value, Mapping):
            raise TypeError(f"expected a dict of the struct's fields, got {type(value).__name__}")
        record, arrays = [], []
        for field in self.checked_values(backend, value):
            if isinstance(field, PackedStruct):
                arrays += field.arrays
                field = field.item()
            elif isinstance(field, backend.xp.ndarray):
                arrays.append(field)
                field = field.data.ptr
            record.append(field)
        packed = np.array([tuple(record)], self.dtype).view(PackedStruct)
        packed.arrays = arrays
        return packed


def parameters_of(source: str, kernel: str) -> Struct:
    """The parameters of a `KERNEL`, in a source whose includes are written out."""
    source = re.sub(r"//.*", "", source)
    found = re.search(rf"^KERNEL\b[^;{{]*?\b{kernel}\s*\(([^)]*)\)", source, re.MULTILINE)
    if found is None:
        raise LookupError(f"There is no kernel {kernel}.")
    return _declared(source, found[1].split(","))


def _declared(source: str, declarations: list[str]) -> Struct:
    fields: dict[str, Scalar | Pointer | Struct] = {}
    for text in filter(None, map(str.strip, declarations)):
        unsupported = TypeError(f"'{text}' has no sized type")
        parts = _DECLARATION.fullmatch(text)
        if parts is None or (base := _type_named(source, parts[1])) is None:
            raise unsupported
        for declarator in map(_DECLARATOR.fullmatch, parts[2].split(",")):
            if declarator is None or (declarator[1] and isinstance(base, Struct)):
                raise unsupported
            fields[declarator[2]] = Pointer(base.dtype) if declarator[1] else base
    return Struct(fields)


def _type_named(source: str, name: str) -> Scalar | Struct | None:
    if name in _DTYPES:
        return Scalar(_DTYPES[name])
    if alias := re.search(rf"^#define {name} (\w+)$|^typedef (\w+) {name};", source, re.MULTILINE):
        return _type_named(source, alias[1] or alias[2])
    # The fields end where the struct does, or where its methods begin.
    if body := re.search(rf"^struct {name} {{(.*?)(?:}}|DEVICE)", source, re.MULTILINE | re.DOTALL):
        return _declared(source, body[1].split(";"))
    return None
