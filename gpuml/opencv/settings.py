"""Parameters behind cv2's getters and setters."""

import math
from collections.abc import Callable, Collection
from inspect import signature
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from gpuml.files.opencv import fields
from gpuml.opencv.arrays import as_mat, is_absent
from gpuml.opencv.constants import TERM_CRITERIA_COUNT as COUNT
from gpuml.opencv.constants import TERM_CRITERIA_EPS as EPS
from gpuml.opencv.glossary import SETTINGS


class Setting(NamedTuple):
    default: Any
    convert: Callable[[Any], Any]
    """Raises ValueError with what the value must be."""


def integer(default: int, least: float = -math.inf, clamp: Callable[[int], int] = int) -> Setting:
    def convert(value: Any) -> int:
        if not isinstance(value, Integral) or int(value) < least:
            raise ValueError("a whole number" + f" >= {least}" * (least > -math.inf))
        return clamp(int(value))

    return Setting(default, convert)


def real(default: float, least: float = -math.inf, precision: Any = float) -> Setting:
    def convert(value: Any) -> float:
        if not (isinstance(value, Real) and math.isfinite(value) and float(value) >= least):
            raise ValueError("a finite number" + f" >= {least}" * (least > -math.inf))
        return float(precision(value))

    return Setting(convert(default), convert)


def flag(default: bool) -> Setting:
    def convert(value: Any) -> bool:
        if not isinstance(value, Integral | np.bool_):
            raise ValueError("True or False")
        return bool(value)

    return Setting(default, convert)


def one_of(default: int, options: Collection[int]) -> Setting:
    def convert(value: Any) -> int:
        if not isinstance(value, Integral) or int(value) not in options:
            raise ValueError(f"one of {', '.join(map(str, options))}")
        return int(value)

    return Setting(default, convert)


def array() -> Setting:
    return Setting(None, lambda value: None if is_absent(value) else as_mat(value, "It").copy())


def criteria(count: int, epsilon: float) -> Setting:
    def convert(value: Any) -> tuple[int, int, float]:
        try:
            kind, most, least = value
            return integer(0).convert(kind), integer(0).convert(most), real(0).convert(least)
        except (TypeError, ValueError):
            raise ValueError("a tuple (type, count, epsilon)") from None

    return Setting((COUNT | EPS, count, epsilon), convert)


def as_in_files(*tables: dict[str, fields.Setting], precision: Any = float) -> dict[str, Setting]:
    """Settings with the names, defaults and options that these tables of file keys give."""
    found = {}
    for name, default, words in (entry for table in tables for entry in table.values()):
        if isinstance(default, float):
            found[name] = real(default, precision=precision)
        else:
            found[name] = one_of(default, range(len(words))) if words else integer(default)
    return found


def limits_of(term: tuple[int, int, float], count: int, epsilon: float) -> tuple[int, float]:
    """A TermCriteria's count and epsilon, with these for what its type leaves out."""
    kind, most, least = term
    return max(most, 1) if kind & COUNT else count, max(least, 0) if kind & EPS else epsilon


def described(owner: str, name: str, setting: Setting) -> str:
    meaning = SETTINGS.get(f"{owner}.{name}") or SETTINGS[name]
    shown = f"{setting.default:.6g}" if isinstance(setting.default, float) else setting.default
    return f"{meaning} The default is {shown}."


def accessors(name: str, text: str) -> list[Callable[..., Any]]:
    """cv2 names a setter's argument `val` or after the setting, so any keyword will do."""

    def getter(self: Any) -> Any:
        value = self._settings[name]
        return value.copy() if isinstance(value, np.ndarray) else value

    def setter(self: Any, *given: Any, **named: Any) -> None:
        values = (*given, *named.values())
        if len(values) != 1:
            raise TypeError(f"set{name}() takes one argument, not {len(values)}.")
        self._set(name, values[0])

    getter.__name__, setter.__name__ = f"get{name}", f"set{name}"
    getter.__doc__ = f"Return the setting {name}.\n\n{text}"
    setter.__doc__ = f"Set {name}.\n\nParameters\n----------\nval : object\n    {text}"
    vars(setter)["__signature__"] = signature(lambda self, val: None)
    return [getter, setter]
