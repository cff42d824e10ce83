"""Sharing out trees among the workers, and rows among shards if no worker can hold them all."""

import math
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

import distributed
import numpy as np
from distributed.system import MEMORY_LIMIT

from gpuml._warnings import warn
from gpuml.distributed.cluster import (
    Placement,
    on_each_worker,
    preferring,
    result_of,
    threads_by_worker,
)
from gpuml.kernels.trees.hashing import FOR_SHUFFLE, draws
from gpuml.models._base.progress import progress_bar
from gpuml.runtime.backend import HostArray
from gpuml.runtime.memory import MemoryBudgetError

_USABLE_SHARE = 0.6  # of a worker's memory; Dask starts to spill there
_PROCESS_BYTES = 300 * 10**6  # Python, the libraries and the compiled kernels


class ShardWarning(UserWarning):
    """Each tree saw only some of the rows, so the forest is not that of one machine."""


def count_shards(
    client: Any, placement: Placement, n_trees: int, n_rows: int, needs: Callable[[int], Any]
) -> int:
    """The fewest that fit every worker. `needs(n_threads)` gives the bytes for a row on the host
    and on the device. It rests on the workers' sizes, not on what they hold at the moment."""
    count, worst = 1, (0, 0)
    for host, card, n_threads in on_each_worker(client, _capacity, placement):
        on_host, on_device = needs(1 if card else n_threads)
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


def grow_in_shares(
    client: Any,
    grow: Callable[..., Any],
    job: Any,
    trees: range,
    shards: list[list[Any]],
    *,
    verbose: int,
) -> list[Any]:
    """`grow(job, numbers, parts of a shard)` for stretches of the trees, in their order.

    Which shard a tree gets does not depend on the workers. A worker gets its next share only when
    it has finished the last, since it has room for one; Dask moves those of a worker that dies.
    """
    idle = list(threads_by_worker(client))
    per_shard = math.ceil(len(idle) / len(shards))
    shares = [
        (numbers, shard)
        for own, shard in zip(_cut(trees, len(shards)), shards, strict=True)
        for numbers in _cut(own, per_shard)
        if numbers
    ]
    waiting, results = list(enumerate(shares))[::-1], [None] * len(shares)
    running: dict[Any, tuple[int, str]] = {}
    with progress_bar(len(trees), "tree", shown=bool(verbose)) as advance:
        while waiting or running:
            while waiting and idle:
                at, (numbers, shard) = waiting.pop()
                worker = idle.pop()
                future = client.submit(grow, job, numbers, shard, pure=False, **preferring(worker))
                running[future] = at, worker
            for future in distributed.wait(list(running), return_when="FIRST_COMPLETED").done:
                at, worker = running.pop(future)
                results[at] = result_of(future)
                idle.append(worker)
                advance(len(shares[at][0]))
    return results


def _cut(numbers: range, count: int) -> Iterable[range]:
    bounds = (len(numbers) * at // count for at in range(count + 1))
    return (numbers[start:stop] for start, stop in pairwise(bounds))


def _capacity(placement: Placement, dask_worker: Any) -> tuple[int, int, int]:
    """A worker's bytes, those of its GPU or 0, and its threads."""
    n_threads = placement.n_jobs or dask_worker.state.nthreads
    with placement._replace(n_jobs=n_threads).on_worker() as backend:
        card = 0 if backend.gpu_index is None else backend.xp.cuda.runtime.memGetInfo()[1]
    return dask_worker.memory_manager.memory_limit or MEMORY_LIMIT, card, backend.n_threads
