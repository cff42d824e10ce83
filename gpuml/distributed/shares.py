"""Handing out trees to the workers: self-scheduling, with shares that grow as trees prove quick.

A worker has room for one share at a time, so the client assigns them itself. Dask would move a
dead worker's share to one that is still busy with its own.
"""

import math
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import pairwise
from typing import Any, NamedTuple

from gpuml.distributed.cluster import result_of, threads_by_worker
from gpuml.models._base.progress import progress_bar

# Each share bins its rows anew, which is worth doing seldom. But trees that have been handed out
# cannot go to a worker that joins later.
_SHARE_SECONDS = 15
_LEAST_GROWTH = 4
_POLL_SECONDS = 0.2
_MOST_LOSSES = 3
_MOST_FETCHERS = 1024
_MOST_PLACEHOLDERS = 256


class _Share(NamedTuple):
    numbers: range
    shard: int
    worker: str = ""
    started: float = 0.0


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

    Which shard a tree gets does not depend on the workers, which may come and go.
    """
    schedule, results = _Schedule(trees, len(shards)), {}
    running: dict[Future[Any], tuple[_Share, Any]] = {}
    placeholders: list[Any] = []
    # Threads fetch the results, since a fetch from a worker that has just died would never end.
    fetchers = ThreadPoolExecutor(_MOST_FETCHERS)
    try:
        with progress_bar(len(trees), "tree", shown=bool(verbose)) as advance:
            while schedule.waiting or running:
                threads = threads_by_worker(client)
                for fetch, (share, task) in list(running.items()):
                    if share.worker not in threads and not fetch.done():
                        del running[fetch]
                        task.cancel()
                        schedule.lose(share)
                for share in schedule.assign(threads, [share for share, _ in running.values()]):
                    arguments = job, share.numbers, shards[share.shard]
                    task = client.submit(grow, *arguments, workers=[share.worker], pure=False)
                    running[fetchers.submit(result_of, task)] = share, task
                _show_demand(client, grow.__name__, placeholders, schedule.n_waiting)
                for fetch in wait(running, _POLL_SECONDS, FIRST_COMPLETED).done:
                    share, task = running.pop(fetch)
                    results[share.numbers.start] = fetch.result()
                    task.release()
                    schedule.finish(share)
                    advance(len(share.numbers))
    finally:
        for _, task in running.values():
            task.cancel()
        _show_demand(client, grow.__name__, placeholders, 0)
        fetchers.shutdown(wait=False)
    return [results[start] for start in sorted(results)]


class _Schedule:
    """The trees that wait, and how many of them a worker takes next."""

    def __init__(self, trees: range, n_shards: int) -> None:
        bounds = pairwise(len(trees) * at // n_shards for at in range(n_shards + 1))
        self.waiting = [_Share(trees[a:b], at) for at, (a, b) in enumerate(bounds) if b > a]
        self.size = 1
        self.last_shard: dict[str, int] = {}
        self.losses: Counter[int] = Counter()

    @property
    def n_waiting(self) -> int:
        return sum(len(share.numbers) for share in self.waiting)

    def assign(self, threads: dict[str, int], running: list[_Share]) -> Iterator[_Share]:
        n_left = self.n_waiting + sum(len(share.numbers) for share in running)
        for worker in sorted(threads.keys() - {share.worker for share in running}):
            if not self.waiting:
                return
            # The shard that it holds already, or else the one with the most trees left.
            held = self.last_shard.get(worker)
            stretch = max(self.waiting, key=lambda s: (s.shard == held, len(s.numbers)))
            fair = math.ceil(n_left * threads[worker] / sum(threads.values()))
            count = min(max(self.size, threads[worker]), fair)
            self.waiting.remove(stretch)
            if rest := stretch.numbers[count:]:
                self.waiting.append(stretch._replace(numbers=rest))
            self.last_shard[worker] = stretch.shard
            yield _Share(stretch.numbers[:count], stretch.shard, worker, time.monotonic())

    def finish(self, share: _Share) -> None:
        growth = max(_LEAST_GROWTH, _SHARE_SECONDS / max(time.monotonic() - share.started, 1e-3))
        self.size = max(self.size, int(len(share.numbers) * growth))

    def lose(self, share: _Share) -> None:
        self.losses[share.numbers.start] += 1
        if self.losses[share.numbers.start] > _MOST_LOSSES:
            raise RuntimeError(
                f"{_MOST_LOSSES + 1} workers died while growing tree {share.numbers.start}, the "
                f"last at {share.worker}. Their logs say why; most often they ran out of memory."
            )
        self.waiting.append(share)


def _show_demand(client: Any, name: str, placeholders: list[Any], n_trees: int) -> None:
    """Keep a task on the scheduler for each waiting tree, since an adaptive cluster grows by what
    it sees there. They are bound to a worker that does not exist, and by their name are taken to
    last as long as the shares."""
    count = min(n_trees, _MOST_PLACEHOLDERS)
    while len(placeholders) > count:
        placeholders.pop().release()
    if keys := [f"{name}-{uuid.uuid4().hex}" for _ in range(len(placeholders), count)]:
        placeholders += client.map(int, range(len(keys)), key=keys, workers=["gpuml-waiting"])
