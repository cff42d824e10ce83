"""Checks on constructor parameters, made when `fit` starts."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np


def whole_number(name: str, value: Any, least: int, most: float = math.inf) -> int:
    if not is_whole(value) or not least <= value <= most:
        bounds = f">= {least}" if most == math.inf else f"from {least} to {most:,}"
        raise ValueError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def real_number(name: str, value: Any, least: float, most: float = math.inf) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and least <= value <= most and math.isfinite(value)):
        bounds = f">= {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{name} must be a finite number {bounds}, not {value!r}.")
    return float(value)


def count_or_share(name: str, value: Any, least: int, total: int) -> float:
    """A count given as a whole number, or as a float in (0, 1] that is a share of `total`."""
    if is_whole(value) and value >= least:
        return int(value)
    if isinstance(value, float | np.floating) and 0 < value <= 1:
        return float(value) * total
    raise ValueError(
        f"{name} must be a whole number >= {least} or a fraction in (0, 1], not {value!r}."
    )


def choice(name: str, value: Any, options: Collection[str]) -> str:
    if not (isinstance(value, str) and value in options):
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}.")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def seed(random_state: Any) -> int:
    """A 64-bit seed from an integer or one of NumPy's generators, by default the global one."""
    if random_state is None:
        return int.from_bytes(np.random.bytes(8), "little")  # noqa: NPY002
    if isinstance(random_state, np.random.RandomState | np.random.Generator):
        return int.from_bytes(random_state.bytes(8), "little")
    return whole_number("random_state", random_state, 0, 2**64 - 1)


def is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)
