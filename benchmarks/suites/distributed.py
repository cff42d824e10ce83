"""A forest on two Dask workers against the same forest on one, each worker with one thread."""

import os
import warnings
from unittest.mock import patch

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal, Unavailable

_FOREST = "Distributed forest fit, tall 500k, two workers"
_LOCAL = {
    "threads_per_worker": 1,
    "host": "127.0.0.1",
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},
}


def _timed_on(context, n_workers, data):
    """One cluster at a time, since an idle one still takes some of the cores."""
    import dask.array as da
    from distributed import Client, wait

    # Dask leaves its workers' thread limits in the environment, for later children to find.
    with patch.dict(os.environ), Client(n_workers=n_workers, **_LOCAL) as client:
        with warnings.catch_warnings(action="ignore"):  # Dask remarks on the size of the graph.
            X, y = client.persist([da.from_array(a, len(a) // 8) for a in (data.X, data.y)])
        wait([X, y])

        def fit():
            model = gpuml.RandomForestClassifier(20, max_depth=16, random_state=0)
            return gpuml.distributed.fit(model, X, y)

        return context.race(
            Contender("gpuml", fit, lambda m: m.score(data.X_test, data.y_test)), []
        )


def _two_workers(context):
    if not context.has("distributed"):
        raise Unavailable("install the dask extra")
    data = datasets.tall(context.size(500_000, 800), context.size(100_000))
    two, one = (_timed_on(context, n_workers, data) for n_workers in (2, 1))
    peer = {"peer": "one worker", "peer_seconds": one["seconds"], "peer_quality": one["quality"]}
    yield _FOREST, two | peer | {"ratio": one["seconds"] / two["seconds"]}


_METHOD = (
    "20 trees of depth 16, from a persisted Dask array of 8 chunks, on a local cluster whose "
    "workers have one thread each. The time includes sending every worker all the rows, and the "
    "trees back. The client and the scheduler share the same cores."
)
BENCHMARKS = [Benchmark("cpu", {_FOREST: Goal(_METHOD, target=1.6)}, _two_workers)]
