from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.svm.cache_table import Table
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

SOURCE = Path(__file__).with_name("cache_table.cu")
VARIANTS: list[dict[str, Any]] = [{}]
LOADS_FIRST = True
_THREADS, _WARP, _ROWS_PER_WARP, _MOST_WARPS = 256, 32, 1024, 32


def request(
    backend: Backend, table: Table, side_groups: Array, rows: Array, changes: Array, time: int
) -> tuple[Array, Array, HostArray, HostArray]:
    xp, n_groups = backend.xp, len(table.key_in)
    keys = xp.empty((len(rows), 2, rows.shape[1]), np.int64)
    moves = {"side_groups": side_groups, "rows": rows, "changes": changes, "size": rows.shape[1]}
    _for_each(backend, "request_segments", table, keys.size, **moves, time=time, keys=keys)
    missing, counts = xp.empty(table.no_key, np.int64), xp.empty(n_groups, np.int32)
    Kernel(SOURCE, "list_missing").launch(
        backend,
        n_groups,
        _WARP * min(blocks_for(table.n_rows, _ROWS_PER_WARP), _MOST_WARPS),
        table=_struct_of(table),
        time=time,
        missing=missing,
        counts=counts,
    )
    starts = np.arange(n_groups) * table.n_rows
    return keys, missing, starts, starts + to_host(counts)


def take_held(backend: Backend, table: Table, keys: Array) -> Array:
    slots = backend.xp.empty(keys.shape, np.int32)
    _for_each(backend, "take_held", table, keys.size, keys=keys, slots=slots)
    return slots


def admit(backend: Backend, table: Table, missing: Array, places: Array, slots: Array) -> Array:
    rows = backend.xp.empty_like(places)
    arrays = {"missing": missing, "places": places, "slots": slots, "rows": rows}
    _for_each(backend, "admit_segments", table, len(rows), **arrays)
    return rows


def _for_each(backend: Backend, name: str, table: Table, count: int, **arguments: Any) -> None:
    grid = blocks_for(count, _THREADS)
    Kernel(SOURCE, name).launch(
        backend, grid, _THREADS, table=_struct_of(table), count=count, **arguments
    )


def _struct_of(table: Table) -> dict[str, Any]:
    return table._asdict() | {"n_slots": table.key_in.shape[1], "no_key": table.no_key}
