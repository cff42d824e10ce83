"""Depth forests: as random forests, with images for rows."""

from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from gpuml.data.images.depth_frames import DepthFrames
from gpuml.data.streaming.chunks import joined
from gpuml.distributed.blocks import empty_like
from gpuml.distributed.cluster import Placement, result_of, shipped
from gpuml.distributed.parts import cut_into_parts
from gpuml.distributed.shards import count_shards, rows_of_shard, warn_of_shards
from gpuml.distributed.shares import grow_in_shares
from gpuml.models.depth.depth_forest import DepthPlan, DepthShare
from gpuml.models.tree.protocol import GrowsInShares
from gpuml.runtime import limits
from gpuml.runtime.backend import to_host

DepthForest = GrowsInShares[DepthPlan, DepthShare]

_BYTES_PER_SAMPLED_PIXEL = 160


@dataclass(frozen=True)
class _Job:
    model: DepthForest
    plan: DepthPlan
    placement: Placement


def fit_depth_forest(
    model: DepthForest, client: Any, placement: Placement, depth: Any, labels: Any, mask: Any
) -> None:
    if depth.ndim != 3 or labels is None:
        raise ValueError("DepthForest needs depth and labels in the shape (images, height, width).")
    with model._fitting(None) as backend:
        plan, like = model._plan(backend, depth), DepthFrames.of(empty_like(depth), None).depth
        parts = cut_into_parts(client, _images, depth, labels=labels, mask=mask)
        if not parts.futures:
            raise ValueError("depth holds no images.")
        n_pixels = like.shape[1] * like.shape[2]
        given = result_of(client.submit(_image_bytes, parts.futures[0], pure=False))
        growing = 2 * n_pixels + min(plan.per_image, n_pixels) * _BYTES_PER_SAMPLED_PIXEL
        n_trees, key = len(plan.keys), int(plan.keys[0])
        n_shards = count_shards(
            client, placement, n_trees, parts.bounds[-1], lambda _: (2 * given, growing)
        )
        shards = [parts.futures]
        if n_shards > 1:
            shards = [
                client.map(_shard_of, parts.futures, parts.bounds[:-1], deal=(key, at, n_shards))
                for at in range(n_shards)
            ]
            # The first shard sets the units and the thresholds, and each may add parts.
            job = shipped(client, _Job(model, plan, placement))
            looks = grow_in_shares(client, _look, job, range(n_shards), shards, verbose=0)
            classes = reduce(np.union1d, (look.encoding.classes_ for look in looks))
            limits.refuse_above(limits.MAX_BODY_PARTS, len(classes) - 1, "parts in labels")
            plan = plan._replace(encoding=looks[0].encoding._replace(classes_=classes))
        job, numbers = shipped(client, _Job(model, plan, placement)), range(n_trees)
        grown = grow_in_shares(client, _grow, job, numbers, shards, verbose=model.verbose)
        model._merge_shares(backend, plan, grown)
        vars(model)["n_shards_"] = n_shards
        warn_of_shards(n_shards)


def _images(start: int, depth: Any, labels: Any, mask: Any) -> list[Any]:
    frames = DepthFrames.of(depth, mask)
    arrays = frames.depth, frames.alike(labels, "labels"), frames.mask
    return [None if array is None else to_host(array) for array in arrays]


def _image_bytes(part: list[Any]) -> int:
    return sum(array[0].nbytes for array in part if array is not None)


def _shard_of(part: list[Any], start: int, deal: tuple[int, int, int]) -> list[Any]:
    key, shard, n_shards = deal
    chosen = rows_of_shard(key, start, len(part[0]), shard, n_shards)
    return [None if array is None else array[chosen] for array in part]


def _grow(job: _Job, numbers: range, parts: list[Any]) -> DepthShare:
    with job.placement.on_worker(is_alone=True) as backend:
        arrays = [*map(joined, zip(*parts, strict=True))]
        return job.model._grow_share(backend, job.plan, numbers, arrays)


def _look(job: _Job, numbers: range, parts: list[Any]) -> DepthShare:
    return _grow(job, range(0), parts)
