"""Checks that the models which learn real weights share."""

from typing import Any

import numpy as np

from gpuml.data.streaming.chunks import in_c_order
from gpuml.data.validation import is_surely_below
from gpuml.models._base import params
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray


def positive(name: str, value: Any, most: float = np.inf) -> float:
    if isinstance(value, int | float | np.number) and not value > 0:
        raise ValueError(f"{name} must be above 0, not {value!r}.")
    return params.real_number(name, value, 0, most)


def training_matrix(backend: Backend, rows: Array) -> Array:
    if len(rows) == 0:
        raise ValueError(
            f"X has 0 sample(s) (shape={rows.shape}) while a minimum of 1 is required."
        )
    limits.refuse_above(limits.MAX_ROWS, len(rows), "training rows")
    return in_c_order(backend, rows)


def weighted_rows(backend: Backend, weights: Array | None) -> Array | slice:
    """An index that leaves out the rows of zero weight, so that their values cannot matter."""
    return slice(None) if weights is None or weights.all() else backend.xp.flatnonzero(weights)


def several_classes(classes: HostArray) -> None:
    if len(classes) < 2:
        raise ValueError(
            f"y has only one class with any weight, {classes.tolist()[0]!r}, and a classifier "
            "needs two or more."
        )


def refuse_overflow(backend: Backend, outputs: Array) -> None:
    if not (is_surely_below(np.inf, outputs) or backend.xp.isfinite(outputs).all()):
        raise ValueError("X holds values so far from the training data that the model overflows.")


def finite_array(array: Any, shape: tuple[int, ...], what: str) -> None:
    """For `check_loaded`."""
    is_real = isinstance(array, np.ndarray) and array.dtype in (np.float32, np.float64)
    if not (is_real and array.shape == shape and np.isfinite(array).all()):
        raise ValueError(f"its {what} are not finite numbers of shape {shape}")
