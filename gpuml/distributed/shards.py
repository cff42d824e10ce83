"""Dealing the rows of a forest into shards, if no worker can hold them all."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from distributed.system import MEMORY_LIMIT

from gpuml._warnings import warn
from gpuml.distributed.cluster import (
    Placement,
    on_each_worker,
)
from gpuml.kernels.trees.hashing import FOR_SHUFFLE, draws
from gpuml.runtime.backend import HostArray, resolve
from gpuml.runtime.memory import MemoryBudgetError

_USABLE_SHARE = 0.6  # of a worker's memory; Dask starts to spill there
_PROCESS_BYTES = 300 * 10**6  # Python, the libraries and the compiled kernels


class ShardWarning(UserWarning):
    """Each tree saw only some of the rows, so the forest is not that of one machine."""


class _Capacity(NamedTuple):
    host_bytes: int
    n_threads: int
    card_bytes: int = 0
    card_id: bytes = b""


def count_shards(
    client: Any, placement: Placement, n_trees: int, n_rows: int, needs: Callable[[int], Any]
) -> int:
    """The fewest that fit every worker. `needs(n_threads)` gives the bytes for a row on the host
    and on the device. It rests on the workers' sizes, not on what they hold at the moment."""
    count, worst = 1, (0, 0)
    workers = on_each_worker(client, _capacity, placement)
    n_sharing = Counter(worker.card_id for worker in workers)
    for host, n_threads, card_bytes, card_id in workers:
        card, (on_host, on_device) = card_bytes // n_sharing[card_id], needs(n_threads)
        places = [(on_host, host), (on_device, card)] if card else [(on_host + on_device, host)]
        for row_bytes, size in places:
            # Dask ends a worker at 95%, which a small one would reach with the process itself.
            room = int(min(_USABLE_SHARE * size, max(0.9 * size - _PROCESS_BYTES, 0.1 * size)))
            own = math.ceil(n_rows / (room // row_bytes)) if room >= row_bytes else n_rows + 1
            if own > count:
                count, worst = own, (n_rows * row_bytes, room)
    if count > min(n_trees, n_rows):
        raise MemoryBudgetError(
            f"Not enough memory for the trees: {worst[0]:,} bytes are needed, and {worst[1]:,} are "
            f"available on a worker. That makes {count} shards, and each needs a tree and a row."
        )
    return count


def warn_of_shards(count: int) -> None:
    if count > 1:
        warn(
            f"The data does not fit one worker, so each tree was grown on one of {count} shuffled "
            "shards. The forest differs from that of one machine.",
            ShardWarning,
        )


def rows_of_shard(key: int, start: int, count: int, shard: int, n_shards: int) -> Any:
    """Those among `count` rows from `start`. Each run of `n_shards` rows is dealt out from a
    random shard on, so shards are equal samples of a table in any order, however it is chunked."""
    if n_shards == 1:
        return slice(0, count)
    first, stop = start // n_shards, -(-(start + count) // n_shards)
    turns: HostArray = (draws(key, FOR_SHUFFLE, first, stop) % np.uint64(n_shards)).astype(np.int64)
    rows = np.arange(first, stop) * n_shards + (turns + shard) % n_shards - start
    return rows[(rows >= 0) & (rows < count)]


def _capacity(placement: Placement, dask_worker: Any) -> _Capacity:
    n_threads = placement.n_jobs or dask_worker.state.nthreads
    host_bytes = dask_worker.memory_manager.memory_limit or MEMORY_LIMIT
    backend = resolve(placement.own_device(), n_threads)
    if backend.gpu_index is None:
        return _Capacity(host_bytes, backend.n_threads)
    card = backend.xp.cuda.runtime.getDeviceProperties(backend.gpu_index)
    return _Capacity(host_bytes, 1, card["totalGlobalMem"], card["uuid"])
