"""Which segments a kernel cache holds, and in which slots. The bodies agree exactly.

A segment is the values of one row against one group of rows. Its key is group * n_rows + row, and
the key after the last stands for no segment.
"""

from typing import NamedTuple

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray


class Table(NamedTuple):
    slot_of: Array
    """int32 for each key, or -1."""
    last_used: Array
    """int32 for each key: the time of its last request."""
    key_in: Array
    """int64 (groups, slots)"""
    n_rows: int

    @classmethod
    def empty(cls, backend: Backend, n_groups: int, n_rows: int, n_slots: int) -> "Table":
        xp, no_key = backend.xp, n_groups * n_rows
        key_in = xp.full((n_groups, n_slots), no_key, np.int64)
        return cls(
            xp.full(no_key + 1, -1, np.int32), xp.zeros(no_key + 1, np.int32), key_in, n_rows
        )

    @property
    def no_key(self) -> int:
        return len(self.slot_of) - 1


class Requests(NamedTuple):
    keys: Array
    """int64 (problems, 2, q): for each side and member, no key unless the member has moved."""
    missing: Array
    """int64: those of group g that the table lacks ascend from `starts[g]` to `stops[g]`."""
    starts: HostArray
    stops: HostArray


def loads_first(backend: Backend) -> bool:
    """Whether to load what is missing before any segment is read. A CPU is faster if it reads new
    segments by themselves, while they are in its caches."""
    return bool(backend.body(__name__).LOADS_FIRST)


def request(
    backend: Backend, table: Table, side_groups: Array, rows: Array, changes: Array, time: int
) -> Requests:
    """Ask for each row whose change is not zero against both groups of its problem, at a later time
    than any before. `side_groups` is int64 (problems, 2); `rows` is int32 (problems, q)."""
    return Requests(
        *backend.body(__name__).request(backend, table, side_groups, rows, changes, time)
    )


def take_held(backend: Backend, table: Table, keys: Array) -> Array:
    """The int32 slot of each key, or -1. Keys that have one are replaced by no key, in place."""
    return backend.body(__name__).take_held(backend, table, keys)


def admit(backend: Backend, table: Table, missing: Array, places: Array, slots: Array) -> Array:
    """Give the segments `missing[places]` these slots of their groups, in the place of any that had
    them, and return their rows. All are int64."""
    return backend.body(__name__).admit(backend, table, missing, places, slots)
