"""The client, and what a caller's choices of device and memory mean on a worker."""

import copy
import pickle
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import distributed
from distributed.protocol.pickle import dumps

from gpuml.models.known_answers import resolve_for
from gpuml.runtime.backend import Backend, requested_device, resolve, use_device
from gpuml.runtime.memory import requested_budget, shared_among, use_memory_budget

_whole_worker = threading.Lock()


class Placement(NamedTuple):
    """What the caller asked for. Where it is None, each worker chooses for itself."""

    device: str | None
    n_jobs: int | None
    budget: int | None
    kind: type
    """The class of the model, whose family must pass its test on a worker's card."""

    @classmethod
    def of(cls, estimator: Any) -> "Placement":
        name = requested_device(estimator.device)
        n_jobs = getattr(estimator, "n_jobs", None)
        resolve("cpu", n_jobs)  # A bad n_jobs is refused here, not on a worker.
        kind = type(getattr(estimator, "estimator", estimator))
        return cls(None if name == "auto" else name, n_jobs, requested_budget(), kind)

    @contextmanager
    def on_worker(self, *, is_alone: bool = False, strict: bool = True) -> Iterator[Backend]:
        """The backend for a task. It gets one thread, as Dask runs several side by side, unless
        it `is_alone` on its worker: it then waits for any other such task, as of a second fit."""
        n_threads = distributed.get_worker().state.nthreads
        n_jobs = self.n_jobs or (n_threads if is_alone else 1)
        with ExitStack() as stack:
            if is_alone:
                stack.enter_context(_whole_worker)
            backend = resolve_for(self.kind, self.own_device(), n_jobs, strict=strict)
            is_sharing = backend.gpu_index is not None and not is_alone
            n_tasks = n_threads if is_sharing else 1
            stack.enter_context(shared_among(n_tasks))
            if self.budget is not None:  # It is for each task.
                stack.enter_context(use_memory_budget(self.budget * n_tasks))
            stack.enter_context(use_device(backend.name))
            backend = resolve(backend.name, n_jobs)
            stack.enter_context(backend.activate())
            yield backend

    def own_device(self) -> str | None:
        """dask-cuda shows each worker all the cards, its own first. The others belong to other
        workers, whose memory pools may fill them."""
        is_assigned = "dask_cuda" in sys.modules and (self.device or "").startswith("cuda:")
        return "cuda:0" if is_assigned else self.device


def current_client() -> Any:
    try:
        return distributed.get_client()
    except ValueError:
        raise ValueError(
            "gpuml.distributed needs a client. Start one first: dask.distributed.Client(...)."
        ) from None


def threads_by_worker(client: Any) -> dict[str, int]:
    """It waits for a first worker, as a cluster may still be starting."""
    while not (threads := client.nthreads()):
        client.wait_for_workers(1)
    return dict(threads)


def results_of(client: Any, futures: list[Any]) -> list[Any]:
    """As `client.gather`, for futures that are not needed after an error.

    The client keeps a failed future's exception. Raised, that holds our frames and so their
    futures, and the table would stay on the workers for as long as the client lives.
    """
    try:
        return list(client.gather(futures))
    except BaseException:
        for future in futures:
            future.release()
        raise


def result_of(future: Any) -> Any:
    return results_of(future.client, [future])[0]


def on_each_worker(client: Any, function: Callable[..., Any], *arguments: Any) -> list[Any]:
    """The answers of the workers that live to give one."""
    lost: set[str] = set()
    while True:
        threads_by_worker(client)
        answers = client.run(function, *arguments, on_error="return")
        for worker, answer in answers.items():
            if isinstance(answer, OSError) and worker not in lost:
                lost.add(worker)
            elif isinstance(answer, Exception):  # A worker that is still listed is not dead.
                raise answer
        if given := [answer for answer in answers.values() if not isinstance(answer, Exception)]:
            return given


def preferring(worker: str) -> dict[str, Any]:
    """Options for a task that should run there, or anywhere if that worker is lost."""
    return {"workers": [worker], "allow_other_workers": True}


def shipped(client: Any, value: Any) -> Any:
    """A future of `value` for many tasks to share. Unlike scattered data it outlives the workers
    that hold it, since the scheduler keeps the bytes."""
    with large_graphs_allowed():
        return client.submit(pickle.loads, dumps(value), pure=False)


def for_workers(estimator: Any) -> Any:
    """A copy that runs wherever `Placement.on_worker` says, and shows no progress bar there."""
    model = copy.copy(estimator)
    model.device, model.n_jobs = None, getattr(estimator, "n_jobs", None) or 1
    if hasattr(model, "verbose"):
        model.verbose = 0
    return model


@contextmanager
def large_graphs_allowed() -> Iterator[None]:
    """Dask advises scattering large values, which a lost worker would take with it."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        yield
