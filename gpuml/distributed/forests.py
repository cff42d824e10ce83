"""Random forests: every worker gets all the rows, or a shard of them, and grows some trees."""

import copy
import warnings
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from sklearn.base import is_classifier

from gpuml._warnings import warn
from gpuml.data.streaming.chunks import Chunk, joined
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.schema import classes_of
from gpuml.data.streaming.sources import ChunkFunction, ReadPlan
from gpuml.distributed.cluster import Placement, result_of, shipped, threads_by_worker
from gpuml.distributed.shards import count_shards, rows_of_shard, warn_of_shards
from gpuml.distributed.shares import grow_in_shares
from gpuml.distributed.source import DaskSource
from gpuml.models.ensemble.bagging import ForestPlan, ForestShare
from gpuml.models.tree.binning import apply_places, binned_bytes
from gpuml.models.tree.protocol import GrowsInShares
from gpuml.models.tree.tree_model import as_responses
from gpuml.runtime.backend import Backend, HostArray

RandomForest = GrowsInShares[ForestPlan, ForestShare]

_TREE_BYTES_PER_ROW = 64  # of each tree in the making: its weights, its lists and its nodes
_FIRST_TREES_PER_WORKER = 16


@dataclass(frozen=True)
class _Job:
    model: RandomForest
    plan: ForestPlan
    placement: Placement


def fit_forest(model: RandomForest, source: DaskSource) -> None:
    client, placement = source.client, source.placement
    with model._fitting(source) as backend:
        plan = model._plan(backend, source)
        columns, trees = plan.encoding.columns, range(plan.n_kept, len(plan.keys))
        value_bytes = columns.count * np.dtype(columns.dtype).itemsize

        def needs(n_threads: int) -> tuple[int, int]:
            """The values arrive in parts and are joined. Splits are refined on them."""
            growing = binned_bytes(columns.count) + n_threads * _TREE_BYTES_PER_ROW
            return value_bytes + 16, value_bytes + growing

        n_new, n_rows = len(trees) or len(plan.keys), source.parts.bounds[-1]
        n_shards = count_shards(client, placement, n_new, n_rows, needs)
        if n_shards > 1 and plan.needs_out_of_bag:
            raise ValueError(
                "oob_score, oob_importance and oob_tol need workers that can hold all the rows, "
                f"but these make {n_shards} shards."
            )
        if n_shards > 1 and is_classifier(model):
            rows = ChunkedRows(backend, source, plan.encoding, binned_bytes(columns.count))
            plan = plan._replace(classes=classes_of(rows))
        options = plan.category_places, is_classifier(model), int(plan.keys[0]), n_shards
        reading = ReadPlan(plan.encoding, needs_matrix=False)
        shards = [
            source.submit(ChunkFunction(_shard_of, (at, *options)), reading)
            for at in range(n_shards)
        ]
        job = _Job(copy.copy(model), plan, placement)
        if plan.needs_out_of_bag:
            _fit_out_of_bag(model, client, shipped(client, job), trees, shards)
        else:
            vars(job.model).pop("forest_", None)  # Growing needs none of a warm start's trees.
            sent = shipped(client, job)
            grown = grow_in_shares(client, _grow, sent, trees, shards, verbose=model.verbose)
            if n_shards > 1:  # No later fit can draw these bags again.
                grown = [replace(share, checksum=0) for share in grown]
            model._merge_shares(backend, plan, grown)
        vars(model)["n_shards_"] = max(n_shards, vars(model).get("n_shards_", 1))
        warn_of_shards(n_shards)


def _fit_out_of_bag(
    model: RandomForest, client: Any, job: Any, trees: range, shards: list[Any]
) -> None:
    """One worker merges the trees in order. With `oob_tol` they are grown in doubling rounds."""
    step = len(trees)
    if vars(model)["oob_tol"] is not None:
        step = _FIRST_TREES_PER_WORKER * len(threads_by_worker(client))
    sent: list[Any] = []
    while True:
        batch, trees, step = trees[:step], trees[step:], 2 * step
        grown = grow_in_shares(client, _grow, job, batch, shards, verbose=model.verbose)
        sent += [shipped(client, share) for share in grown]
        merging = client.submit(_merge, job, sent, shards[0], pure=False)
        merged, is_enough, caught = result_of(merging)
        if is_enough or not trees:
            break
    vars(model).update(vars(merged))
    for warning in caught:
        warn(warning)


def _shard_of(
    backend: Backend,
    chunk: Chunk,
    shard: int,
    places: dict[int, HostArray],
    has_classes: bool,
    key: int,
    n_shards: int,
) -> tuple[Any, ...]:
    y = chunk.y if has_classes else as_responses(backend, chunk.y, len(chunk))
    assert chunk.encoding is not None
    matrix = apply_places(chunk.encoding.matrix_of(chunk.batch, checked=True), places)
    batch = chunk.batch._replace(table=matrix, y=y, weights=chunk.weights)
    return batch.rows(rows_of_shard(key, chunk.start, len(chunk), shard, n_shards))[:3]


def _arrays(parts: list[list[Any]]) -> list[Any]:
    return [*map(joined, zip(*(piece for part in parts for piece in part), strict=True))]


def _grow(job: _Job, numbers: range, parts: list[list[Any]]) -> ForestShare:
    with job.placement.on_worker(is_alone=True) as backend:
        return job.model._grow_share(backend, job.plan, numbers, _arrays(parts))


def _merge(
    job: _Job, grown: list[ForestShare], parts: list[Any]
) -> tuple[RandomForest, bool, list[Any]]:
    model = copy.copy(job.model)
    with (
        job.placement.on_worker(is_alone=True) as backend,
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        is_enough = model._merge_shares(backend, job.plan, grown, _arrays(parts))
    return model, is_enough, [warning.message for warning in caught or ()]
