"""Collective operations between tasks that run side by side, one on each worker.

They meet at an actor, so all traffic goes over Dask's own connections.
"""

import asyncio
import pickle
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial, reduce
from typing import Any

import distributed
import numpy as np

from gpuml.distributed.cluster import results_of, threads_by_worker
from gpuml.models.tree.machines import Machines
from gpuml.runtime.backend import HostArray

_POLL_SECONDS = 0.2
_ORPHAN_SECONDS = 600  # without a word from the client, which must have been killed
_OPERATIONS = {"sum": np.add, "max": np.maximum}


class WorkerLostError(RuntimeError):
    """A worker has left, and the others cannot go on without its share."""


class _Hub:
    """Its methods are coroutines, so they run on the worker's event loop and take no thread."""

    def __init__(self, count: int) -> None:
        self.count, self.n_steps, self.deadline = count, 0, time.monotonic() + _ORPHAN_SECONDS
        self.values: dict[int, bytes] = {}
        self.meeting: asyncio.Future[bytes] | None = None

    async def meet(self, rank: int, value: bytes, operation: str) -> bytes:
        meeting = self.meeting = self.meeting or asyncio.get_running_loop().create_future()
        self.values[rank] = value
        if len(self.values) == self.count:
            values = [pickle.loads(self.values.pop(at)) for at in range(self.count)]
            self.meeting = None
            meeting.set_result(
                pickle.dumps(reduce(_OPERATIONS[operation], values) if operation else values)
            )
        while not meeting.done():
            if time.monotonic() > self.deadline:
                raise RuntimeError("The fit was called off.")
            await asyncio.wait([meeting], timeout=_POLL_SECONDS)
        return meeting.result()

    async def advance(self, n_steps: int) -> None:
        self.n_steps += n_steps

    async def carry_on_for(self, seconds: float) -> int:
        """Returns the steps that were made since the last call."""
        n_steps, self.n_steps, self.deadline = self.n_steps, 0, time.monotonic() + seconds
        return n_steps


class Workers(Machines):
    def __init__(self, hub: Any, rank: int, addresses: list[str]) -> None:
        self._hub, self.rank, self.count = hub, rank, len(addresses)
        self._client, self._addresses = distributed.get_client(), addresses

    def gather(self, value: Any) -> list[Any]:
        return list(self._meet(value, ""))

    def all_reduce(self, values: HostArray, operation: str) -> HostArray:
        return np.asarray(self._meet(values, operation))

    def advance(self, n_steps: int) -> None:
        """Move the client's progress bar."""
        if self.rank == 0:
            _answer(self._hub.advance(n_steps), self._client, self._addresses)

    def _meet(self, value: Any, operation: str) -> Any:
        meeting = self._hub.meet(self.rank, pickle.dumps(value), operation)
        return pickle.loads(_answer(meeting, self._client, self._addresses))


def _answer(call: Any, client: Any, workers: Any) -> Any:
    """The result of a call to the hub. If the hub's worker dies, Dask may never finish the call,
    and a task that waited for ever would keep the thread that the next attempt needs."""
    while not call.done():
        with suppress(TimeoutError):
            return call.result(_POLL_SECONDS)
        _require_workers(client, workers)
    return call.result()


def _require_workers(client: Any, workers: Any) -> None:
    if not set(workers) <= threads_by_worker(client).keys():
        raise WorkerLostError


def run_together(
    client: Any,
    work: Callable[..., Any],
    shares: dict[str, tuple[Any, ...]],
    advance: Callable[[int], None],
) -> list[Any]:
    """`work(workers, *share)` on each worker that `shares` names, with ranks in that order."""

    def report(hub: Any) -> None:
        advance(_answer(hub.carry_on_for(_ORPHAN_SECONDS), client, shares))

    hub, tasks = None, []
    # Two groups that each got some of the workers would wait for one another for ever.
    with distributed.Lock("gpuml-collective"):
        try:
            making = client.submit(
                _Hub, len(shares), actor=True, workers=[next(iter(shares))], pure=False
            )
            _wait(client, [making], shares, lambda: None)
            hub = making.result()
            for rank, (worker, share) in enumerate(shares.items()):
                arguments = work, hub, rank, [*shares], *share
                tasks.append(client.submit(_take_part, *arguments, workers=[worker], pure=False))
            _wait(client, tasks, shares, partial(report, hub))
            return results_of(client, tasks)
        except Exception as error:
            time.sleep(_POLL_SECONDS)  # The scheduler may hear of a death after the other workers.
            if shares.keys() <= threads_by_worker(client).keys():
                raise
            raise WorkerLostError from error
        finally:
            if hub is not None:
                with suppress(Exception):  # It may have gone with its worker.
                    hub.carry_on_for(-1).result(10)
            client.cancel(tasks)


def _take_part(
    work: Callable[..., Any], hub: Any, rank: int, addresses: list[str], *share: Any
) -> Any:
    return work(Workers(hub, rank, addresses), *share)


def _wait(client: Any, tasks: list[Any], workers: Any, on_poll: Callable[[], None]) -> None:
    """Until all are done. The first failure is raised at once, since the others wait for it."""
    while waiting := [task for task in tasks if task.status != "finished"]:
        with suppress(TimeoutError):
            distributed.wait(waiting, _POLL_SECONDS, "FIRST_COMPLETED")
        results_of(client, [task for task in tasks if task.status in ("error", "cancelled")])
        _require_workers(client, workers)
        on_poll()
