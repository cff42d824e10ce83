"""Fitting a depth forest, in steps that `gpuml.distributed` can take on different machines."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from gpuml.data.images.depth_frames import DepthFrames
from gpuml.kernels.trees.forest import LEAF, Forest
from gpuml.kernels.trees.grow import ENTROPY, Limits, Targets, grow_trees
from gpuml.kernels.trees.hashing import FOR_TREE, draws
from gpuml.models._base import params
from gpuml.models._base.estimator import Estimator
from gpuml.models.depth import features
from gpuml.models.tree.protocol import GrowsInShares
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


class Calibration(NamedTuple):
    """What all trees share, learnt from the images. The names are the fitted attributes'."""

    classes_: HostArray
    thresholds_: HostArray
    depth_unit_: float
    max_offset_: float
    usual_depth_: float


class DepthPlan(NamedTuple):
    keys: HostArray
    growth: Limits
    n_thresholds: int
    per_image: int
    calibration: Calibration | None = None
    """To be given if each share sees only a shard of the images."""

    def offsets(self, number: int, calibration: Calibration) -> HostArray:
        reach = calibration.max_offset_ / calibration.depth_unit_
        return features.draw_offsets(int(self.keys[number]), self.growth.n_candidates, reach)


class DepthShare(NamedTuple):
    trees: list[Forest]
    calibration: Calibration


class DepthTrees(Estimator, GrowsInShares[DepthPlan, DepthShare]):
    n_estimators: int
    max_depth: int
    n_offsets: int
    n_thresholds: int
    pixels_per_image: int
    max_offset: float | None
    min_samples_split: int
    random_state: Any
    verbose: int

    classes_: HostArray
    """0, and then the parts."""
    forest_: Forest
    """A feature is a row of `offsets_`, and a threshold is an index into `thresholds_`."""
    offsets_: HostArray
    thresholds_: HostArray
    depth_unit_: float
    """The depth that one step stands for in `offsets_` and `thresholds_`."""
    max_offset_: float
    usual_depth_: float
    n_shards_: int
    """Present after a distributed fit. Above 1, each tree saw only one of that many shards."""

    def _plan(self, backend: Backend, X: Any) -> DepthPlan:
        n_trees = params.whole_number("n_estimators", self.n_estimators, 1, limits.MAX_TREES)
        n_offsets = params.whole_number(
            "n_offsets", self.n_offsets, 1, limits.MAX_COLUMNS // n_trees
        )
        n_thresholds = params.whole_number("n_thresholds", self.n_thresholds, 1, 255)
        per_image = params.whole_number("pixels_per_image", self.pixels_per_image, 1)
        max_depth = params.whole_number("max_depth", self.max_depth, 1, limits.MAX_ROWS)
        min_rows = params.whole_number(
            "min_samples_split", self.min_samples_split, 2, limits.MAX_ROWS
        )
        growth = Limits(n_offsets, max_depth, min_rows, 1, 0.0, 0.0, 0.0, 2, in_column_order=True)
        keys = draws(params.seed(self.random_state), FOR_TREE, 0, n_trees)
        return DepthPlan(keys, growth, n_thresholds, per_image)

    def _grow_share(
        self,
        backend: Backend,
        plan: DepthPlan,
        numbers: range,
        arrays: Sequence[Any],
        advance: Callable[[int], None] = lambda count: None,
    ) -> DepthShare:
        depth, labels, mask = arrays
        frames, known = DepthFrames.of(depth, mask), plan.calibration
        labels = frames.alike(labels, "labels")
        if len(labels) == 0:
            raise ValueError("depth holds no images.")
        usual_depth = known.usual_depth_ if known else frames.usual_depth(backend)
        unit = known.depth_unit_ if known else frames.unit_for(usual_depth)
        images = frames.in_units(backend, unit)

        @lru_cache(1)
        def sample_of(number: int) -> features.Sample:
            key = int(plan.keys[number])
            while True:
                sample = features.draw_pixels(backend, frames, images, labels, plan.per_image, key)
                if len(sample.label):
                    return sample
                key = int(draws(key, FOR_TREE, 0, 1)[0])  # It drew only empty images.

        known = known or Calibration(
            _classes(backend, frames, images, labels),
            features.choose_thresholds(sample_of(0), plan.n_thresholds),
            unit,
            self._longest_offset(sample_of(0), unit),
            usual_depth,
        )
        trees, n_offsets = [], plan.growth.n_candidates
        for number in numbers:
            sample, offsets = sample_of(number), plan.offsets(number, known)
            source = features.probe_source(backend, images, sample, offsets, known.thresholds_)
            codes = backend.asarray(np.searchsorted(known.classes_, sample.label) - 1, np.uint16)
            targets = Targets(codes, len(known.classes_) - 1, ENTROPY)
            ones = _always(backend.xp.ones((1, len(codes)), np.uint32))
            tree = grow_trees(source, targets, ones, plan.keys[number:][:1], plan.growth, advance)
            feature = np.where(tree.feature == LEAF, LEAF, tree.feature + number * n_offsets)
            trees.append(replace(tree, feature=feature, n_features=len(plan.keys) * n_offsets))
        return DepthShare(trees, known)

    def _merge_shares(
        self,
        backend: Backend,
        plan: DepthPlan,
        shares: Iterable[DepthShare],
        arrays: Sequence[Any] | None = None,
    ) -> bool:
        grown = list(shares)
        calibration, numbers = grown[0].calibration, range(len(plan.keys))
        vars(self).update(calibration._asdict())
        self.forest_ = Forest.join([tree for share in grown for tree in share.trees])
        self.offsets_ = np.concatenate([plan.offsets(number, calibration) for number in numbers])
        return True

    def _longest_offset(self, sample: features.Sample, unit: float) -> float:
        if self.max_offset is None:
            return features.usual_reach(sample) * unit
        return params.real_number("max_offset", self.max_offset, 1e-300, 1e30 * unit)


def _always(weights: Array) -> Any:
    return lambda keys: weights


def _classes(backend: Backend, frames: DepthFrames, images: Array, labels: Array) -> HostArray:
    """0, and then the labels of the pixels that have a reading."""
    found = np.zeros(1, np.uint8 if labels.dtype == bool else labels.dtype)
    for batch in frames.batches():
        own = backend.xp.unique(backend.asarray(labels[batch])[images[batch] != 0])
        found = np.union1d(found, to_host(own))
        limits.refuse_above(limits.MAX_BODY_PARTS, len(found) - 1, "parts in labels")
    if not (np.isfinite(found).all() and (found >= 0).all() and (found % 1 == 0).all()):
        raise ValueError("labels must be whole numbers: 0 for no part, and parts from 1 up.")
    if len(found) == 1:
        raise ValueError("No pixel has both a reading and a label other than 0.")
    return found.astype(np.int64) if found.dtype.kind == "f" else found
