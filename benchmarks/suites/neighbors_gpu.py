"""Nearest neighbours on a GPU. The limit is set for an H100."""

from functools import partial

import numpy as np

import gpuml
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.suites.neighbors_speed import K
from gpuml.runtime.backend import to_host

_N_COLUMNS = 128
_N_JUDGED = 64


def _peers(context, X):
    """For each row of the results, functions from queries to their neighbours."""
    torch, flashlib = {}, {}
    if context.has("torch"):
        from benchmarks.torch_peers import nearest, tensor

        rows = tensor(context, X)
        search = partial(nearest, context, rows, rows.square().sum(1), k=K)
        torch = {
            "PyTorch": partial(search, tf32=False),
            "PyTorch, TF32": partial(search, tf32=True),
        }
        if context.has("flashlib"):
            from flashlib import flash_knn

            flashlib = {"FlashLib": lambda queries: flash_knn(tensor(context, queries), rows, K)[1]}
    if context.has("cuml"):
        from cuml.neighbors import NearestNeighbors

        torch["cuML"] = partial(
            NearestNeighbors(n_neighbors=K).fit(X).kneighbors, return_distance=False
        )
    return torch, flashlib


def _search(context):
    random = np.random.default_rng(0)
    X = random.standard_normal((context.size(1_000_000, 200), _N_COLUMNS), np.float32)
    queries = random.standard_normal((context.size(10_000, 2), _N_COLUMNS), np.float32)
    precise = X.astype(np.float64)
    scores = (precise**2).sum(axis=1) - 2 * queries[:_N_JUDGED].astype(np.float64) @ precise.T
    truth = np.argpartition(scores, K)[:, :K]

    def recall(found):
        found = to_host(found).reshape(-1, K)[:_N_JUDGED]
        return (found[:, :, None] == truth[: len(found), None]).sum() / found.size

    on_device = context.backend.asarray(queries)
    search = partial(gpuml.NearestNeighbors(K).fit(X).kneighbors, return_distance=False)
    torch, flashlib = _peers(context, context.backend.asarray(X))
    for name, points, peers in (
        ("kNN, device arrays", on_device, torch),
        ("kNN, host arrays", queries, torch),
        ("kNN, beside FlashLib", on_device, flashlib),
        ("kNN, one query", on_device[:1], torch | flashlib),
    ):
        ours = Contender("gpuml", partial(search, points), recall)
        rivals = [Contender(peer, partial(call, points), recall) for peer, call in peers.items()]
        yield name, context.race(ours, rivals, 0.01)


_METHOD = (
    f"10k queries, or one, among 1M normal rows of 128 columns already on the card, k = {K}. "
    f"Quality is the share of the true neighbours of {_N_JUDGED} queries that were found."
)
BENCHMARKS = [
    Benchmark(
        "cuda",
        {
            "kNN, device arrays": Goal(_METHOD, target=2, limit=0.01),
            "kNN, host arrays": Goal(_METHOD, target=2),
            "kNN, beside FlashLib": Goal(_METHOD, target=1, is_variant=True),
            "kNN, one query": Goal(_METHOD),
        },
        _search,
    )
]
