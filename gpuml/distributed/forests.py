"""Random forests: every worker gets all the rows, or a shard of them, and grows some trees."""

import copy
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from gpuml.data.streaming.chunks import Chunk, joined
from gpuml.data.streaming.schema import classes_of
from gpuml.data.streaming.sources import Reading, Task
from gpuml.data.validation import as_targets
from gpuml.distributed import shares
from gpuml.distributed.cluster import Placement, result_of, shipped, threads_by_worker
from gpuml.distributed.source import DaskSource
from gpuml.kernels.trees.forest import Forest
from gpuml.models.ensemble.bagging import BaggedTrees, Bags
from gpuml.models.tree.binning import binned_bytes
from gpuml.models.tree.categories import apply_places, choose_places
from gpuml.runtime.backend import Backend, HostArray

_TREE_BYTES_PER_ROW = 64  # of each tree in the making: its weights, its lists and its nodes
_FIRST_TREES_PER_WORKER = 16


@dataclass(frozen=True)
class _Job:
    model: BaggedTrees
    """It knows its columns and, if there are shards, its classes."""
    keys: HostArray
    placement: Placement
    n_shards: int

    def start(self, backend: Backend, parts: list[list[Any]]) -> tuple[BaggedTrees, Bags]:
        """A copy of the model for one task, and its bags."""
        model, pieces = copy.copy(self.model), (piece for part in parts for piece in part)
        matrix, y, weights = map(joined, zip(*pieces, strict=True))
        matrix = backend.kernel_input(matrix)
        return model, model._bags(backend, matrix, y, weights, is_shard=self.n_shards > 1)


class _Share(NamedTuple):
    forest: Forest
    checksum: int
    """Of the bags, if this is the first share and all have the same ones; otherwise 0."""
    classes: HostArray | None
    columns_with_nan: list[int]


def fit_forest(model: Any, source: DaskSource) -> None:
    client, placement = source.client, source.placement
    with model._fitting(source) as backend:
        keys, needs_bags = model._plan(), model._needs_out_of_bag()
        model._training_source(backend, source, None, None)
        columns, n_kept, n_rows = model.columns_, model._n_kept(), source.parts.bounds[-1]
        rows = cache(lambda: model._chunked(backend, source))  # Most fits need not wait for it.
        if not n_kept:
            model.category_places_ = choose_places(columns, rows)
        value_bytes = columns.count * np.dtype(columns.dtype).itemsize

        def needs(n_threads: int) -> tuple[int, int]:
            """The values arrive in parts and are joined. Splits are refined on them."""
            growing = binned_bytes(columns.count) + n_threads * _TREE_BYTES_PER_ROW
            return value_bytes + 16, value_bytes + growing

        n_new = len(keys) - n_kept or len(keys)
        n_shards = shares.count_shards(client, placement, n_new, n_rows, needs)
        if n_shards > 1 and needs_bags:
            raise ValueError(
                "oob_score, oob_importance and oob_tol need workers that can hold all the rows, "
                f"but these make {n_shards} shards."
            )
        if n_shards > 1 and is_classifier(model):
            model._keep_classes(classes_of(rows()))
        options = model.category_places_, is_classifier(model), int(keys[0]), n_shards
        shards = [
            source.submit(
                Task(_shard_of, (at, *options)), Reading(model._encoding(), needs_matrix=False)
            )
            for at in range(n_shards)
        ]
        job = _Job(copy.copy(model), keys, placement, n_shards)
        if needs_bags:
            _fit_with_bags(model, client, shipped(client, job), range(n_kept, len(keys)), shards)
        else:
            job.model._forget("forest_")
            trees, sent = range(n_kept, len(keys)), shipped(client, job)
            grown = shares.grow_in_shares(client, _grow, sent, trees, shards, verbose=model.verbose)
            if grown and is_classifier(model):
                model._keep_classes(grown[0].classes)
            model._note_nan(column for share in grown for column in share.columns_with_nan)
            checksum = grown[0].checksum if grown else model.bag_check_
            model._keep_trees(keys, [share.forest for share in grown], checksum, None)
        model.n_shards_ = max(n_shards, getattr(model, "n_shards_", 1))
        shares.warn_of_shards(n_shards)


def _fit_with_bags(model: Any, client: Any, job: Any, trees: range, shards: list[Any]) -> None:
    """One worker judges the trees in order. With `oob_tol` they are grown in doubling rounds."""
    step = len(trees)
    if model.oob_tol is not None:
        step = _FIRST_TREES_PER_WORKER * len(threads_by_worker(client))
    forests: list[Any] = []
    with_nan: list[int] = []
    while True:
        batch, trees, step = trees[:step], trees[step:], 2 * step
        grown = shares.grow_in_shares(client, _grow, job, batch, shards, verbose=model.verbose)
        forests += [shipped(client, share.forest) for share in grown]
        with_nan += [column for share in grown for column in share.columns_with_nan]
        judging = client.submit(_judge, job, forests, shards[0], pure=False)
        judged, is_enough, caught = result_of(judging)
        if is_enough or not trees:
            break
    vars(model).update(vars(judged))
    model._note_nan(with_nan)
    for warning in caught:
        warnings.warn(warning, stacklevel=4)


def _shard_of(
    backend: Backend,
    chunk: Chunk,
    shard: int,
    places: dict[int, HostArray],
    has_classes: bool,
    key: int,
    n_shards: int,
) -> tuple[Any, ...]:
    y = chunk.y if has_classes else as_targets(backend, chunk.y, len(chunk))
    assert chunk.encoding is not None
    matrix = apply_places(chunk.encoding.matrix_of(chunk.batch, checked=True), places)
    batch = chunk.batch._replace(table=matrix, y=y, weights=chunk.weights)
    return batch.rows(shares.rows_of_shard(key, chunk.start, len(chunk), shard, n_shards))[:3]


def _grow(job: _Job, numbers: range, parts: list[list[Any]]) -> _Share:
    with job.placement.on_worker(is_alone=True) as backend:
        model, bags = job.start(backend, parts)
        forest = Forest.join(list(model._grown(bags, job.keys[numbers.start : numbers.stop])))
        is_first = numbers.start == model._n_kept()
        checksum = bags.checksum() if is_first and job.n_shards == 1 else 0
        return _Share(forest, checksum, getattr(model, "classes_", None), model.columns_with_nan_)


def _judge(job: _Job, forests: list[Forest], parts: list[Any]) -> tuple[Any, bool, list[Any]]:
    with job.placement.on_worker(is_alone=True) as backend:
        model, bags = job.start(backend, parts)
        with warnings.catch_warnings(record=True, action="always") as caught:
            is_enough = model._keep_trees(job.keys, forests, bags.checksum(), bags)
    return model, is_enough, [warning.message for warning in caught or ()]
