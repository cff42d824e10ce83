"""From SciPy's and CuPy's sparse matrices and arrays to `SparseRows`. The caller's is only read."""

import sys
from typing import Any

import numpy as np

from gpuml.kernels.sparse.rows import SparseRows, spread
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, gpu_holding, namespace_of, resolve, where_it_lies
from gpuml.runtime.memory import require_host_memory

_CELLS_FOR_A_KERNEL = 2**16  # Fewer are not worth compiling one.
_COPIES = 2  # On a GPU, the transpose stands beside the rows.
_DAMAGED = "X is a damaged sparse matrix: its index arrays do not fit its shape or one another."


def is_sparse(data: Any) -> bool:
    if isinstance(data, SparseRows):
        return True
    return hasattr(type(data), "tocsr") and any(
        (module := sys.modules.get(name)) is not None and module.issparse(data)
        for name in ("scipy.sparse", "cupyx.scipy.sparse")
    )


def canonical(data: Any) -> Any:
    """A sparse matrix as `SparseRows` on the same device, with duplicates summed. Anything else
    passes through."""
    if isinstance(data, np.ndarray | SparseRows) or not is_sparse(data):
        return data
    if len(data.shape) != 2:
        raise ValueError(f"X must be 2-D with one sample per row, but its shape is {data.shape}.")
    if data.dtype.kind == "c":
        raise ValueError(f"Complex data not supported: X has dtype {data.dtype}.")
    limits.refuse_above(limits.MAX_ROWS, data.shape[0], "rows")
    limits.refuse_above(limits.MAX_COLUMNS, data.shape[1], "columns")
    values = getattr(data, "data", None)
    with where_it_lies(values):
        _check_indices(data)
        return _from_scipy(data) if gpu_holding(values) is None else _from_cupy(data)


def sparse_row_bytes(cells_per_row: float, dtype: Any) -> int:
    """The memory that a row takes on a device, on average."""
    return _COPIES * (8 + int(cells_per_row * (4 + np.dtype(dtype).itemsize)))


def densified(rows: SparseRows) -> Array:
    """On the same device, unless that has no room."""
    n_bytes, index = len(rows) * rows.n_columns * rows.dtype.itemsize, gpu_holding(rows)
    require = require_host_memory if index is None else resolve(f"cuda:{index}").require_memory
    require(n_bytes, f"sparse rows of shape {rows.shape} made dense")
    return rows.dense()


def _check_indices(data: Any) -> None:
    """Neither library checks the indices that a matrix is made of, and kernels trust them."""
    if data.format == "coo":
        sides = [(data.row, data.shape[0]), (data.col, data.shape[1])]
        is_whole = len(data.row) == len(data.col) == len(data.data)
    elif data.format in ("csr", "csc", "bsr"):
        counts = np.floor_divide(data.shape, getattr(data, "blocksize", 1)).tolist()
        (n_runs, size), starts = counts[:: -1 if data.format == "csc" else 1], data.indptr
        is_whole = (
            len(starts) == n_runs + 1
            and int(starts[0]) == 0
            and int(starts[-1]) <= min(len(data.indices), len(data.data))
            and bool((starts[1:] >= starts[:-1]).all())
        )
        sides = [(data.indices[: int(starts[-1])], size)] if is_whole else []
    else:
        return
    # Read as unsigned, a negative index is too large.
    if not is_whole or any(
        len(own) and int(own.view(f"u{own.itemsize}").max()) >= size for own, size in sides
    ):
        raise ValueError(_DAMAGED)


def _from_scipy(data: Any) -> SparseRows:
    given = data.tocsr()
    count, dtype = int(given.indptr[-1]), given.dtype.newbyteorder("=")
    rows = SparseRows(
        given.indptr.astype(np.int64),
        np.ascontiguousarray(given.indices[:count], np.int32),
        np.ascontiguousarray(given.data[:count], dtype),
        int(given.shape[1]),
    )
    if rows.is_canonical():
        return rows
    if count < _CELLS_FOR_A_KERNEL or dtype.itemsize > 8:
        rows = rows.copy()
    else:
        from gpuml.kernels.sparse.sorting import sorted_by_column

        if (rows := sorted_by_column(resolve("cpu"), rows)).is_canonical():
            return rows
    own = rows.to_scipy()  # It shares the copy's cells, and has no flags that may be out of date.
    own.sum_duplicates()
    columns = own.indices.astype(np.int32, copy=False)
    return SparseRows(own.indptr.astype(np.int64), columns, own.data, rows.n_columns)


def _from_cupy(data: Any) -> SparseRows:
    """By array code, since CuPy's own conversions sort their source in place."""
    data = data.tocsc() if data.format == "dia" else data
    xp, (n_rows, width), values = namespace_of(data.data), data.shape, data.data
    if data.format == "coo":
        keys = data.row.astype(np.int64) * width + data.col
    else:
        runs = spread(xp.arange(len(data.indptr) - 1), data.indptr.astype(np.int64))
        within, values = data.indices[: len(runs)].astype(np.int64), values[: len(runs)]
        keys = runs * width + within if data.format == "csr" else within * width + runs
    if not (keys[1:] > keys[:-1]).all():
        order = xp.argsort(keys, kind="stable")
        keys, values = _summed(xp, keys[order], values[order])
    starts = xp.searchsorted(keys, xp.arange(n_rows + 1) * width)
    return SparseRows(starts, (keys % width).astype(np.int32), xp.ascontiguousarray(values), width)


def _summed(xp: Any, keys: Array, values: Array) -> tuple[Array, Array]:
    """The distinct sorted keys, and the sum of each one's values, by a segmented scan."""
    is_last, reach = xp.ones(len(keys), bool), 1
    is_last[:-1] = keys[1:] != keys[:-1]
    while reach < len(keys) and (is_same := keys[reach:] == keys[:-reach]).any():
        values[reach:] = xp.where(is_same, values[reach:] + values[:-reach], values[reach:])
        reach *= 2
    return keys[is_last], values[is_last]
