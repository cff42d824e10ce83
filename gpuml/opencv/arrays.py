"""Arrays on their way in and out, as cv2's bindings treat them."""

from typing import Any

import numpy as np

from gpuml.data.validation import as_array
from gpuml.runtime.backend import HostArray, to_host

MISSING = float(np.finfo(np.float32).max)


def is_umat(value: Any) -> bool:
    return type(value).__name__ == "UMat"


def as_mat(value: Any, name: str) -> HostArray:
    """Numbers on the host, with one or two dimensions."""
    if type(value) is not np.ndarray or not value.dtype.isnative:
        value = to_host(as_array(value.get() if is_umat(value) else value, name))
    mat: HostArray = value
    if mat.dtype.kind not in "biuf":
        raise ValueError(f"{name} must hold numbers, not {mat.dtype}.")
    if mat.ndim == 3 and mat.shape[2] == 1:  # OpenCV takes the last axis for channels.
        mat = mat[:, :, 0]
    if mat.ndim > 2:
        raise ValueError(f"{name} must have at most two dimensions, but its shape is {mat.shape}.")
    return mat if mat.ndim else mat.reshape(1)


def is_absent(value: Any) -> bool:
    if value is None or isinstance(value, np.ndarray):
        return value is None or value.size == 0
    return value.get() is None if is_umat(value) else np.size(value) == 0


def as_matrix(value: Any, name: str, dtype: Any = np.float32) -> HostArray:
    """A vector becomes a column, as in OpenCV 4."""
    mat = as_mat(value, name)
    if mat.dtype != dtype:
        with np.errstate(over="ignore"):
            mat = mat.astype(dtype)
    return mat if mat.ndim == 2 else mat[:, None]


def as_indices(value: Any, name: str, count: int) -> HostArray:
    """Positions below `count`, given as such or as a mask of bytes."""
    mat = as_mat(value, name).ravel()
    if mat.itemsize == 1:
        if len(mat) != count:
            raise ValueError(f"{name} is a mask of {len(mat)} values, but needs {count}.")
        mat = np.flatnonzero(mat)
    if len(mat) == 0 or mat.dtype.kind == "f" or mat.min() < 0 or mat.max() >= count:
        raise ValueError(f"{name} must choose at least one whole number from 0 to {count - 1}.")
    return mat.astype(np.int32)


def as_labels(values: HostArray, name: str) -> HostArray:
    """Whole numbers as int32."""
    if values.dtype == np.int32:
        return values
    with np.errstate(invalid="ignore"):
        labels = values.astype(np.int32)
    if (labels != values).any():
        row = int((labels != values).argmax())
        raise ValueError(
            f"{name} must be whole numbers that fit 32 bits, but row {row} holds {values[row]}."
        )
    return labels


def column(values: HostArray, dtype: Any = np.float32) -> HostArray:
    return values.astype(dtype).reshape(-1, 1)


def handed_out(result: HostArray, buffer: Any = None, like: Any = None) -> Any:
    """A result in the caller's buffer if that fits, as a UMat for a UMat, and None if empty."""
    if result.size == 0:
        return None
    if isinstance(buffer, np.ndarray):
        shape = buffer.shape if buffer.ndim != 1 else (len(buffer), 1)
        if (shape, buffer.dtype) == (result.shape, result.dtype) and buffer.flags.writeable:
            buffer[...] = result.reshape(buffer.shape)
            return buffer
    return type(like)(result) if is_umat(like) else result
