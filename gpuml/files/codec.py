"""Between a model and a JSON tree with plain arrays beside it.

JSON's own scalars and lists stand for themselves. Everything else is an object with a "type".
"""

import dataclasses
import inspect
import math
from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, get_args, get_origin

import numpy as np

from gpuml._persistence import FORMAT_VERSION, IN_MODEL_FILES, saved_class, saved_name
from gpuml.files.scalars import SPELLED_TYPES, from_parts, parts_of
from gpuml.models._base import fitted_state
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray, gpu_holding, to_host

_SEQUENCE_TYPES = {"tuple": tuple, "set": set}


def encode(value: Any, arrays: list[HostArray], place: str) -> Any:
    """`value` as a JSON tree. Its arrays are appended to `arrays`; `place` names it in errors."""

    def each(items: Any) -> list[Any]:
        return [encode(item, arrays, place) for item in items]

    def named(items: dict[str, Any]) -> dict[str, Any]:
        return {name: encode(item, arrays, name) for name, item in items.items()}

    if isinstance(value, np.generic) and value.dtype.kind in "biufUS":
        value = value.item()
    if value is None or type(value) in (bool, int, str):
        return value
    if type(value) is float and math.isfinite(value):
        return value
    if isinstance(value, list | range):
        return each(value)
    if isinstance(value, dict):
        return {"type": "dict", "keys": each(value), "values": each(value.values())}
    for name, sequence_type in _SEQUENCE_TYPES.items():
        if isinstance(value, sequence_type):
            return {"type": name, "items": each(value)}
    if parts := parts_of(value):
        return {"type": parts[0], "items": each(parts[1])}
    for name, (spelled_type, spell, _) in SPELLED_TYPES.items():
        if isinstance(value, spelled_type):
            return {"type": name, "text": spell(value)}
    if hasattr(value, "__array__") or gpu_holding(value) is not None:
        array = to_host(value)
        if array.dtype.kind in "OT":
            return {"type": "objects", "shape": list(array.shape), "items": each(array.flat)}
        arrays.append(array)
        return {"type": "array", "index": len(arrays) - 1}
    if isinstance(value, np.random.RandomState | np.random.Generator):
        return None  # The fit has drawn its seed; a generator's later state is not the model's.
    if saved_name(type(value)) not in IN_MODEL_FILES:
        raise ValueError(f"{place} holds a {type(value).__name__}, which a model file cannot hold.")
    if dataclasses.is_dataclass(value):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        return {"type": "record", "class": type(value).__name__, "fields": named(fields)}
    fitted_state.verify(value, freeze=False)  # A file that would not load is not written.
    declared = fitted_state.fitted_names(value.__class__)
    return {
        "type": "estimator",
        "class": type(value).__name__,
        "params": named(value.get_params(deep=False)),
        "fitted": named({name: item for name, item in vars(value).items() if name in declared}),
    }


def decode(tree: Any, read_array: Callable[[int], HostArray], version: int, depth: int = 0) -> Any:
    """The inverse of `encode`. Each record and estimator is checked as soon as it is built."""
    limits.refuse_above(limits.MAX_HEADER_NESTING, depth, "levels of nesting")

    def each(items: list[Any]) -> list[Any]:
        return [decode(item, read_array, version, depth + 1) for item in items]

    def named(items: dict[str, Any]) -> dict[str, Any]:
        return dict(zip(items, each(list(items.values())), strict=True))

    def upgraded(state: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        if (name := tree["class"]) not in IN_MODEL_FILES:
            raise ValueError(f"it holds a {name!r}, which this version of gpuml does not know")
        cls, state = saved_class(name), named(state)
        if version < FORMAT_VERSION:
            cls._upgrade(state, version)
        return cls, state

    if not isinstance(tree, dict):
        return each(tree) if isinstance(tree, list) else tree
    match tree["type"]:
        case "array":
            return read_array(tree["index"])
        case "objects":
            return np.fromiter(each(tree["items"]), dtype=object).reshape(tree["shape"])
        case "dict":
            return dict(zip(each(tree["keys"]), each(tree["values"]), strict=True))
        case "record":
            cls, fields = upgraded(tree["fields"])
            record = cls(**fields)
            _check_types(record, vars(record))
            record.check()
            return record
        case "estimator":
            return _restored(*upgraded(tree["params"] | tree["fitted"]), tree["params"].keys())
        case name if name in _SEQUENCE_TYPES:
            return _SEQUENCE_TYPES[name](each(tree["items"]))
        case name if name in SPELLED_TYPES:
            return SPELLED_TYPES[name][2](tree["text"])
        case name:
            return from_parts(name, each(tree["items"]))


def _restored(cls: Any, state: dict[str, Any], saved_params: Iterable[str]) -> Any:
    params = state.keys() & {*cls._get_param_names(), *saved_params}
    estimator = cls(**{name: state[name] for name in params})
    fitted = {name: value for name, value in state.items() if name not in params}
    unknown = fitted.keys() - fitted_state.fitted_names(estimator.__class__)
    if unknown:
        raise ValueError(f"a {type(estimator).__name__} has no attribute {min(unknown)!r}")
    _check_types(estimator, fitted)
    vars(estimator).update(fitted)
    if fitted:  # An estimator that is another's parameter is not fitted.
        estimator.check_loaded()
        fitted_state.accept(estimator)
    return estimator


def _check_types(owner: Any, values: dict[str, Any]) -> None:
    """Of tuples and of optional records, which the classes' own checks take as declared."""
    for name, declared in _annotations(owner.__class__).items():
        if name not in values:
            continue
        kinds, value = get_args(declared), values[name]
        if get_origin(declared) is tuple and ... not in kinds:
            fits = len(value) == len(kinds) and all(item is not None for item in value)
        else:
            fits = not any(map(dataclasses.is_dataclass, kinds)) or isinstance(value, declared)
        if not fits:
            raise ValueError(f"its {name} has the wrong type")


@cache
def _annotations(cls: type) -> dict[str, Any]:
    own = (inspect.get_annotations(base).items() for base in reversed(cls.__mro__))
    return {name: declared for items in own for name, declared in items}
