"""Making a fitted estimator from a file's numbers, and fitting a model's numbers into a file."""

from typing import Any, NoReturn, TypeVar

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.files.opencv.fields import INT_MAX, INT_MIN
from gpuml.runtime.backend import HostArray

Model = TypeVar("Model")

FLT_EPSILON, FLT_MAX = float(np.finfo(np.float32).eps), float(np.finfo(np.float32).max)
RESCALE = "Centre and scale the columns before training"


def refuse(reason: str, advice: str) -> NoReturn:
    raise ValueError(f"OpenCV's format cannot hold {reason}. {advice}, or save a .gpuml file.")


def fitted(
    estimator: Model,
    n_columns: int,
    dtype: str,
    categories: dict[int, HostArray] | None = None,
    /,
    **attributes: Any,
) -> Model:
    """The estimator with these fitted attributes, checked as those of a native file are."""
    columns = Columns(n_columns, None, categories or {}, [], dtype)
    columns.check()
    vars(estimator).update(attributes, columns_=columns)
    estimator.check_loaded()  # type: ignore[attr-defined]
    return estimator


def as_integers(values: HostArray, what: str, advice: str) -> HostArray:
    """Classes or categories as int32."""
    for value in values.tolist():
        is_number = isinstance(value, int | float) and values.dtype.kind not in "mM"
        if not (is_number and INT_MIN <= value <= INT_MAX and value % 1 == 0):
            refuse(f"{what} {value!r}, which is not a 32-bit whole number", advice)
    return values.astype(np.int32)


def class_labels(classes: HostArray) -> HostArray:
    return as_integers(classes, "the class", "Train on classes numbered from 0")


def as_float32(values: HostArray, what: str) -> HostArray:
    if np.abs(values).max(initial=0) > FLT_MAX:
        refuse(f"{what} beyond the range of float32", "Train on smaller numbers")
    return values.astype(np.float32, copy=False)
