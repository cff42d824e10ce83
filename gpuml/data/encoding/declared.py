"""Applying what a user declares about a table: its missing values and its categories."""

from contextlib import suppress
from typing import Any

import numpy as np

from gpuml.data.encoding.columns import column_indices, column_names
from gpuml.data.validation import is_frame
from gpuml.runtime.backend import namespace_of, to_host


def without_missing_marks(X: Any, missing: Any) -> Any:
    if missing is None:
        return X
    mask: Any = missing if hasattr(missing, "shape") and missing.shape else np.asarray(missing)
    if mask.ndim == 0:
        mask = missing == X
    if mask.shape != X.shape:
        raise ValueError(f"missing is a mask of shape {mask.shape}, but samples has {X.shape}.")
    if is_frame(X):
        return X.mask(mask.fillna(False).to_numpy(bool) if is_frame(mask) else mask).infer_objects()
    xp = namespace_of(X)
    kind = np.result_type(X.dtype, np.float32) if X.dtype.kind in "biuf" else object
    return xp.where(xp.asarray(mask, dtype=bool), np.nan, X.astype(kind))


def with_numerals_read(X: Any) -> Any:
    """Columns of numbers that were text only for the sake of their marks of missing values."""
    import pandas as pd

    frame = pd.DataFrame(X).copy()
    for at, (_, column) in enumerate(frame.items()):
        if pd.api.types.is_string_dtype(column.dtype):
            with suppress(TypeError, ValueError):
                frame.isetitem(at, pd.to_numeric(column))
    return frame


def with_categories(X: Any, categorical: Any) -> Any:
    indices = column_indices(categorical, X.shape[1], column_names(X), "categorical")
    if not indices:
        return X
    import pandas as pd

    frame = X if is_frame(X) else pd.DataFrame(to_host(X))
    return frame.astype({frame.columns[index]: "category" for index in indices})
