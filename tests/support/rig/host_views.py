"""NumPy's view of the mock cards' memory, which is the host's."""

import ctypes
from math import prod

import numpy as np


def array_at(address, dtype, *shape):
    n_bytes = prod(shape) * np.dtype(dtype).itemsize
    if n_bytes == 0:
        return np.empty(shape, dtype)
    return np.frombuffer((ctypes.c_char * n_bytes).from_address(address), dtype).reshape(shape)


def matrix_at(address, dtype, n_rows, n_columns, leading):
    """In column-major order, as BLAS has it."""
    assert leading >= max(n_rows, 1), "the leading dimension is too small"
    cells = array_at(address, dtype, max(leading * (n_columns - 1) + n_rows, 0))
    strides = (cells.itemsize, cells.itemsize * leading)
    return np.lib.stride_tricks.as_strided(cells, (n_rows, n_columns), strides)
