import numpy as np

from gpuml.kernels.svm.cache_table import Table
from gpuml.runtime.backend import Backend, HostArray

LOADS_FIRST = False


def request(
    backend: Backend,
    table: Table,
    side_groups: HostArray,
    rows: HostArray,
    changes: HostArray,
    time: int,
) -> tuple[HostArray, ...]:
    keys = side_groups[:, :, None] * table.n_rows + rows[:, None, :]
    keys = np.where(changes[:, None, :] != 0, keys, table.no_key)
    table.last_used[keys] = time
    table.last_used[table.no_key] = 0
    missing = np.flatnonzero((table.last_used == time) & (table.slot_of < 0))
    bounds = missing.searchsorted(np.arange(0, table.no_key + 1, table.n_rows))
    return keys, missing, bounds[:-1], bounds[1:]


def take_held(backend: Backend, table: Table, keys: HostArray) -> HostArray:
    slots: HostArray = table.slot_of[keys]
    keys[...] = np.where(slots < 0, keys, table.no_key)
    return slots


def admit(
    backend: Backend, table: Table, missing: HostArray, places: HostArray, slots: HostArray
) -> HostArray:
    keys = missing[places]
    groups = keys // table.n_rows
    table.slot_of[table.key_in[groups, slots]] = -1
    table.key_in[groups, slots], table.slot_of[keys] = keys, slots
    rows: HostArray = keys - groups * table.n_rows
    return rows
