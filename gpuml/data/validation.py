"""Checks on arrays that users pass. Each error names the cause and the place."""

import math
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from gpuml._warnings import warn
from gpuml.data.row_numbers import row_number
from gpuml.data.sparse import canonical, is_sparse
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, adopt, gpu_holding, namespace_of
from gpuml.runtime.threads import run_tasks, spans

_SCAN_ELEMENTS = 2**22
_CELLS_FOR_A_THREAD = 2**19
_FEW_ELEMENTS = 8192  # Past this, BLAS would wake its threads.


def is_frame(data: Any) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(data, pandas.DataFrame)


def dtypes_of(table: Any) -> set[Any]:
    return set(table.dtypes.tolist()) if is_frame(table) else {table.dtype}


def as_array(data: Any, name: str) -> Array:
    """`data` as a NumPy or CuPy array of native byte order, with masked cells as missing."""
    if type(data) is not np.ndarray:
        if is_sparse(data):
            raise ValueError(f"{name} is sparse, and must be dense: use its toarray().")
        data = adopt(data)
        if isinstance(data, np.ma.MaskedArray):
            data = np.ma.filled(data.astype(dtype_with_nan(data)), np.nan)
        elif gpu_holding(data) is None:
            data = _from_sequence(data, name)
    if data.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: {name} has dtype {data.dtype}.")
    return data if data.dtype.isnative else data.astype(data.dtype.newbyteorder("="))


def _from_sequence(data: Any, name: str) -> Array:
    try:
        array = np.asarray(data)
    except ValueError:
        raise ValueError(f"The rows of {name} differ in length.") from None
    if array.dtype.kind in "US" and not isinstance(data, np.ndarray):
        # NumPy turns every cell into text as soon as one is.
        cells = np.asarray(data, dtype=object)
        if not all(isinstance(cell, str | bytes) for cell in cells.flat):
            return cells
    if array.dtype == np.float64 and isinstance(data, list | tuple) and (abs(array) >= 2**53).any():
        # It also turns every cell into a float, which would round long integers.
        cells = np.asarray(data, dtype=object)
        is_whole = [isinstance(cell, int | np.integer) for cell in cells.flat]
        if all(is_whole) and array.min() >= 0:
            return cells.astype(np.uint64)
        if (abs(array.ravel()[is_whole]) >= 2**53).any():
            return cells
    return array


def has_long_integers(values: Any) -> bool:
    """Whether an array or Series holds integers that float64 might round."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return False
    return bool(((values >= 2**53) | (values <= -(2**53))).any())


def dtype_with_nan(values: Array) -> Any:
    """The narrowest dtype that holds NaN, and these values exactly."""
    is_exact = values.dtype.kind in "biuf" and not has_long_integers(values)
    return np.result_type(values.dtype, np.float32) if is_exact else np.dtype(object)


def common_dtype(parts: Sequence[Any]) -> Any:
    """As `np.result_type`, which would turn int64 beside uint64 into floats, and numbers beside
    text into text."""
    kinds = {part.dtype.kind for part in parts}
    if kinds & set("biuf") and kinds - set("biuf"):
        return np.dtype(object)
    common = np.result_type(*(part.dtype for part in parts))
    if common.kind != "f" or not any(map(has_long_integers, parts)):
        return common
    is_unsigned = "f" not in kinds and not any((part < 0).any() for part in parts)
    return np.dtype(np.uint64 if is_unsigned else object)


def to_pandas(data: Any, **options: Any) -> Any:
    """A table or column of Arrow, Polars or cuDF. Their own method turns integers with nulls into
    floats, which rounds long ones."""
    converted = data.to_pandas(**options)
    if not hasattr(data, "__arrow_c_stream__") and not hasattr(data, "__arrow_c_array__"):
        return converted
    import pandas as pd
    import pyarrow as pa

    nullable = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    nullable[pa.bool_()] = pd.BooleanDtype()
    if not is_frame(converted):
        column = pa.chunked_array(data if hasattr(data, "__arrow_c_stream__") else [data])
        return column.to_pandas(types_mapper=nullable.get) if column.type in nullable else converted
    table = pa.table(data)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and column.type in nullable and name in converted:
            converted[name] = column.to_pandas(types_mapper=nullable.get).array
    return converted


def as_table(X: Any) -> Any:
    """`X` as a DataFrame, a two-dimensional array or `SparseRows`, with at least one column."""
    if not is_frame(X) and hasattr(X, "to_pandas"):
        X = to_pandas(X)  # It keeps the names and the types.
    elif type(X).__module__.startswith("dask.dataframe"):
        X = X.compute()  # Likewise.
    table = X if is_frame(X) else canonical(X) if is_sparse(X) else as_array(X, "X")
    if is_frame(table) and any(dtype.kind == "c" for dtype in dtypes_of(table)):
        raise ValueError("Complex data not supported: X has a column of complex numbers.")
    if table.ndim != 2:
        raise ValueError(
            f"X must be 2-D with one sample per row, but its shape is {table.shape}. Reshape your "
            "data with X.reshape(-1, 1) for one column, or X.reshape(1, -1) for one sample."
        )
    if table.shape[1] == 0:
        raise ValueError(
            f"X has 0 feature(s) (shape={table.shape}) while a minimum of 1 is required."
        )
    limits.refuse_above(limits.MAX_COLUMNS, table.shape[1], "columns")
    return table


def as_vector(values: Any, name: str, n_rows: int) -> Array:
    """One value per row of X, as a one-dimensional array on the values' own device."""
    if values is None:
        raise ValueError(f"This estimator requires {name} to be passed, but the target y is None.")
    vector = as_array(values, name)
    if vector.ndim == 2 and vector.shape[1] == 1:
        from sklearn.exceptions import DataConversionWarning

        warn(
            f"A column-vector {name} was passed when a 1d array was expected. It is flattened.",
            DataConversionWarning,
        )
        vector = vector.reshape(-1)
    if vector.ndim != 1:
        raise ValueError(f"{name} must hold one value per row, but its shape is {vector.shape}.")
    if len(vector) != n_rows:
        raise ValueError(f"X has {n_rows} rows, but {name} has {len(vector)}.")
    return vector


def as_targets(backend: Backend, y: Any, n_rows: int) -> Array:
    """Regression targets as float64 on the device."""
    return _checked_targets(backend, as_vector(y, "y", n_rows)[:, None])[:, 0]


def as_target_columns(backend: Backend, y: Any, n_rows: int) -> Array:
    """One or several columns of regression targets, as float64 (rows, columns) on the device."""
    given = None if y is None else as_array(y, "y")
    if given is None or given.ndim != 2 or given.shape[1] == 0:
        return as_targets(backend, given, n_rows)[:, None]
    as_vector(given[:, 0], "y", n_rows)
    return _checked_targets(backend, given)


def _as_float64(backend: Backend, columns: Array, name: str) -> Array:
    if columns.dtype.kind not in "biuf":
        columns = np.stack([numbers_from_cells(column, name) for column in columns.T], 1)
    return backend.contiguous(columns, np.float64)


def _checked_targets(backend: Backend, columns: Array) -> Array:
    targets = _as_float64(backend, columns, "y")
    if is_surely_below(limits.MAX_TARGET_MAGNITUDE, targets):
        return targets
    sizes = backend.xp.abs(targets)
    if not float(sizes.max()) <= limits.MAX_TARGET_MAGNITUDE:
        refuse_non_finite(targets, lambda _: "y", allow_nan=False)
        raise ValueError(
            f"y in row {row_number(int(sizes.argmax()) // targets.shape[1])} is larger than "
            f"{limits.MAX_TARGET_MAGNITUDE:g} in magnitude, which is the limit."
        )
    return targets


def as_sample_weight(backend: Backend, sample_weight: Any, n_rows: int) -> Array | None:
    """Weights as float64 on the device: finite, not negative, and not all zero."""
    if sample_weight is None:
        return None
    if isinstance(sample_weight, int | float | np.number):
        sample_weight = np.full(n_rows, sample_weight)
    weights = as_weights(backend, sample_weight, n_rows)
    refuse_zero_weights(float(weights.max()))
    return weights


def as_weights(backend: Backend, values: Any, n_rows: int) -> Array:
    """As `as_sample_weight`, for some of the rows: these may all be zero."""
    column = as_vector(values, "sample_weight", n_rows)[:, None]
    column = _as_float64(backend, column, "sample_weight")
    refuse_non_finite(column, lambda _: "sample_weight", allow_nan=False)
    weights = column[:, 0]
    if float(weights.min()) < 0:
        raise ValueError(f"sample_weight is negative in row {row_number(weights.argmin())}.")
    return weights


def refuse_zero_weights(largest: float) -> None:
    if largest == 0:
        raise ValueError("sample_weight is zero in every row; at least one must be non-zero.")


def numbers_from_cells(cells: Any, place: str) -> Array:
    """Text or objects as float64, with NaN for the missing ones."""
    import pandas as pd

    series = pd.Series(np.asarray(cells, dtype=object), dtype=object)
    present = series.notna().to_numpy()
    numbers = np.full(len(series), np.nan)
    try:
        numbers[present] = series.to_numpy()[present]
    except (TypeError, ValueError):
        row = int(np.argmax(present & pd.to_numeric(series, errors="coerce").isna().to_numpy()))
        raise ValueError(
            f"{place} must hold numbers, but row {row_number(row)} holds {series.iloc[row]!r}."
        ) from None
    return numbers


def is_surely_below(limit: float, matrix: Array) -> bool:
    """Whether one quick pass on the host finds no NaN, and no magnitude of `limit` or more. It
    stops at the first doubt, and a GPU's matrix is left to the exact checks."""
    if not isinstance(matrix, np.ndarray):
        return False
    if matrix.size <= _FEW_ELEMENTS:
        return float(np.vdot(matrix, matrix)) < limit * limit
    step = max(1, _SCAN_ELEMENTS // matrix.shape[1])
    chunks = (matrix[start : start + step] for start in range(0, len(matrix), step))
    return all(float(np.einsum("ij,ij->", chunk, chunk)) < limit * limit for chunk in chunks)


def passes_parallel_scan(matrix: Array, n_threads: Callable[[], int]) -> bool:
    """Whether a host matrix is worth a look on all threads, and passes every check on values.
    Many models take less time than that look."""
    if matrix.size < 2 * _CELLS_FOR_A_THREAD:
        return False
    count, width = n_threads(), matrix.shape[1]
    shares = spans(len(matrix), count, _CELLS_FOR_A_THREAD // width, 2**26 // width)
    pieces = [matrix[slice(*span)] for span in shares]
    return all(run_tasks(partial(is_surely_below, limits.MAX_MEASURED_MAGNITUDE), pieces, count))


def refuse_non_finite(matrix: Array, place: Callable[[int], str], *, allow_nan: bool) -> None:
    """Raise at the first infinity, or NaN unless allowed. `place` describes a column."""
    if is_surely_below(math.inf, matrix):
        return
    xp = namespace_of(matrix)
    # A GPU takes the whole matrix in one pass; the host keeps its temporary array small.
    step = max(1, _SCAN_ELEMENTS // matrix.shape[1] if xp is np else len(matrix))
    for start in range(0, len(matrix), step):
        chunk = matrix[start : start + step]
        bad = xp.isinf(chunk) if allow_nan else ~xp.isfinite(chunk)
        if bad.any():
            row, column = divmod(int(bad.argmax()), matrix.shape[1])
            is_nan = bool(xp.isnan(chunk[row, column]))
            what = (
                "a missing value (NaN)" if is_nan else f"infinity (or too much for {matrix.dtype})"
            )
            raise ValueError(f"{place(column)} contains {what} in row {row_number(start + row)}.")
