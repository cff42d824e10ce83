"""The depth forest estimator. docs/depth.md describes its parameters."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from gpuml import limits
from gpuml.backend import Array, Backend, HostArray, deliver, namespace_of, to_host
from gpuml.data.depth_frames import DepthFrames
from gpuml.kernels.forest import LEAF, Forest
from gpuml.kernels.grow import ENTROPY, Limits, Targets, grow_trees
from gpuml.kernels.hashing import FOR_TREE, draws
from gpuml.kernels.pixels import DISTANCE, NODE_WORDS, THRESHOLD, PixelTrees, label_pixels
from gpuml.kernels.probes import FAR
from gpuml.kernels.traverse import Votes
from gpuml.models import params
from gpuml.models.base import Estimator
from gpuml.models.depth import features, mean_shift
from gpuml.models.progress import progress_bar

_BANDWIDTH_IN_REACHES = 0.06


class Plan(NamedTuple):
    """The checked parameters, and a key for each tree."""

    keys: HostArray
    growth: Limits
    n_thresholds: int
    per_image: int


class DepthForest(Estimator):
    """Labels each pixel of a depth image with a part, by comparing depths around it.

    n_offsets, n_thresholds : the candidates that each node tries
    pixels_per_image : the most pixels that a tree takes from each image it draws
    max_offset : the longest offset, in pixels times depth units; None takes it from the data
    """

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

    def __init__(
        self,
        n_estimators: int = 3,
        max_depth: int = 20,
        n_offsets: int = 2000,
        n_thresholds: int = 50,
        pixels_per_image: int = 2000,
        max_offset: float | None = None,
        random_state: Any = None,
        *,
        min_samples_split: int = 2,
        n_jobs: int | None = None,
        verbose: int = 0,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def fit(self, depth: Any, labels: Any, mask: Any = None) -> Self:
        """Grow the trees on (images, height, width) arrays. Pixels with no reading, outside the
        mask or with label 0 are never sampled."""
        with self._fitting(depth) as backend:
            plan = self._plan()
            with progress_bar(len(plan.keys), "tree", shown=bool(self.verbose)) as advance:
                numbers = range(len(plan.keys))
                trees = self._grown(backend, plan, numbers, depth, labels, mask, advance)
            self._keep_trees(plan, trees)
        return self

    def predict(self, depth: Any, mask: Any = None) -> Array:
        """Label maps in the shape of `depth`: one frame or a batch. 0 marks no reading."""

        def labels(backend: Backend, images: Array) -> Array:
            codes = label_pixels(backend, self._trees(backend), images, probabilities=False)
            return backend.xp.take(backend.asarray(self.classes_), codes)

        return self._map_frames(depth, mask, labels)

    def predict_proba(self, depth: Any, mask: Any = None) -> Array:
        """float32 maps in the shape of `depth`, with a last axis over `classes_`."""
        return self._map_frames(depth, mask, self._shares)

    def locate_parts(
        self, depth: Any, intrinsics: Any, mask: Any = None, *, bandwidth: float | None = None
    ) -> tuple[Array, Array]:
        """Each part's position (x right, y down, z forward, in depth's unit) and a confidence
        from 0 to 1, for `classes_[1:]`. `intrinsics` is (fx, fy, cx, cy) or the 3 x 3 matrix."""
        self._require_fitted()
        camera = _camera(intrinsics)
        if bandwidth is None:
            bandwidth = _BANDWIDTH_IN_REACHES * self.max_offset_ / camera[0]
        width = params.real_number("bandwidth", bandwidth, self.depth_unit_ * 1e-3)

        def locate(backend: Backend, images: Array) -> Array:
            xp, found = backend.xp, backend.xp.empty((len(images), len(self.classes_) - 1, 4))
            for index in range(len(images)):
                shares = self._shares(backend, images[index : index + 1])[0, :, :, 1:]
                depths = images[index] * self.depth_unit_
                found[index, :, :3], found[index, :, 3] = mean_shift.locate(
                    xp, depths, shares, camera, width
                )
            return found

        found = self._map_frames(depth, mask, locate)
        return found[..., :3], found[..., 3]

    def score(self, depth: Any, labels: Any, mask: Any = None) -> float:
        """The mean, over the parts in `labels`, of the share of their pixels labelled rightly."""
        truth = to_host(DepthFrames.of(depth, mask).alike(labels, "labels")).ravel()
        predicted = to_host(self.predict(depth, mask)).ravel()
        counts = (truth != 0) & (predicted != 0)
        if not counts.any():
            raise ValueError("No pixel has both a reading and a label.")
        part = np.unique(truth[counts], return_inverse=True)[1]
        return float(np.mean(np.bincount(part, (truth == predicted)[counts]) / np.bincount(part)))

    def check_loaded(self) -> None:
        forest, thresholds = self.forest_, self.thresholds_
        used = forest.threshold[forest.feature != LEAF]
        if not (
            (self.offsets_.shape, self.offsets_.dtype.name) == ((forest.n_features, 4), "float32")
            and self.classes_.shape == (forest.n_classes + 1,)
            and self.classes_.dtype.kind in "iu"
            and 0 < forest.n_classes <= limits.MAX_BODY_PARTS
            and (thresholds.ndim, thresholds.dtype.name) == (1, "int32")
            and ((used >= 0) & (used < len(thresholds))).all()
            and all(0 < x < np.inf for x in (self.depth_unit_, self.max_offset_, self.usual_depth_))
        ):
            raise ValueError("its trees do not fit its offsets, thresholds and parts")

    def __sklearn_is_fitted__(self) -> bool:
        return "forest_" in vars(self)

    def _plan(self) -> Plan:
        n_trees = params.whole_number("n_estimators", self.n_estimators, 1, limits.MAX_TREES)
        n_offsets = params.whole_number(
            "n_offsets", self.n_offsets, 1, limits.MAX_COLUMNS // n_trees
        )
        n_thresholds = params.whole_number("n_thresholds", self.n_thresholds, 1, 255)
        per_image = params.whole_number("pixels_per_image", self.pixels_per_image, 1)
        max_depth = params.whole_number("max_depth", self.max_depth, 1, limits.MAX_ROWS)
        least_rows = params.whole_number(
            "min_samples_split", self.min_samples_split, 2, limits.MAX_ROWS
        )
        growth = Limits(n_offsets, max_depth, least_rows, 1, 0.0, 0.0, 0.0, 2, in_column_order=True)
        keys = draws(params.seed(self.random_state), FOR_TREE, 0, n_trees)
        return Plan(keys, growth, n_thresholds, per_image)

    def _grown(
        self,
        backend: Backend,
        plan: Plan,
        numbers: range,
        depth: Any,
        labels: Any,
        mask: Any,
        advance: Callable[[int], None] = lambda count: None,
    ) -> list[Forest]:
        """Some of the trees. What they all share is learnt first, unless it is known already."""
        frames, is_new = DepthFrames.of(depth, mask), "thresholds_" not in vars(self)
        labels = frames.alike(labels, "labels")
        if len(labels) == 0:
            raise ValueError("depth holds no images.")
        if is_new:
            self.usual_depth_ = frames.usual_depth(backend)
            self.depth_unit_ = frames.unit_for(self.usual_depth_)
        images = frames.in_units(backend, self.depth_unit_)

        @lru_cache(1)
        def sample_of(number: int) -> features.Sample:
            key = int(plan.keys[number])
            return self._sample(backend, frames, images, labels, plan.per_image, key)

        if is_new:
            self.classes_ = _classes(backend, frames, images, labels)
            self.thresholds_ = features.choose_thresholds(sample_of(0), plan.n_thresholds)
            self.max_offset_ = self._longest_offset(sample_of(0))
        trees, n_offsets = [], plan.growth.n_candidates
        for number in numbers:
            sample, offsets = sample_of(number), self._offsets(plan, number)
            source = features.probe_source(backend, images, sample, offsets, self.thresholds_)
            codes = backend.asarray(np.searchsorted(self.classes_, sample.label) - 1, np.uint16)
            targets = Targets(codes, len(self.classes_) - 1, ENTROPY)
            ones = _always(backend.xp.ones((1, len(codes)), np.uint32))
            tree = grow_trees(source, targets, ones, plan.keys[number:][:1], plan.growth, advance)
            feature = np.where(tree.feature == LEAF, LEAF, tree.feature + number * n_offsets)
            trees.append(replace(tree, feature=feature, n_features=len(plan.keys) * n_offsets))
        return trees

    def _keep_trees(self, plan: Plan, trees: list[Forest]) -> None:
        self.forest_ = Forest.join(trees)
        self.offsets_ = np.concatenate([self._offsets(plan, at) for at in range(len(trees))])

    def _offsets(self, plan: Plan, number: int) -> HostArray:
        reach = self.max_offset_ / self.depth_unit_
        return features.draw_offsets(int(plan.keys[number]), plan.growth.n_candidates, reach)

    @staticmethod
    def _sample(
        backend: Backend,
        frames: DepthFrames,
        images: Array,
        labels: Array,
        per_image: int,
        key: int,
    ) -> features.Sample:
        while not len(
            (sample := features.draw_pixels(backend, frames, images, labels, per_image, key)).label
        ):
            key = int(draws(key, FOR_TREE, 0, 1)[0])  # It drew only empty images.
        return sample

    def _longest_offset(self, sample: features.Sample) -> float:
        if self.max_offset is None:
            return features.usual_reach(sample) * self.depth_unit_
        return params.real_number("max_offset", self.max_offset, 1e-300, 1e30 * self.depth_unit_)

    def _shares(self, backend: Backend, images: Array) -> Array:
        return label_pixels(backend, self._trees(backend), images, probabilities=True)

    def _map_frames(self, depth: Any, mask: Any, compute: Any) -> Array:
        backend, frames = self._backend_for(depth), DepthFrames.of(depth, mask)
        with backend.activate():
            batches = [*frames.batches()] or [slice(0, 0)]
            frames.refuse_other_unit(backend, batches[0], self.usual_depth_)
            images = (frames.in_units(backend, self.depth_unit_, batch) for batch in batches)
            parts = [deliver(compute(backend, batch), depth) for batch in images]
            result = parts[0] if len(parts) == 1 else namespace_of(parts[0]).concatenate(parts)
        return result[0] if frames.is_single else result

    def _trees(self, backend: Backend) -> PixelTrees:
        def build() -> PixelTrees:
            forest = self.forest_
            is_split, nodes = (
                forest.feature != LEAF,
                np.zeros((len(forest.feature), NODE_WORDS), np.int32),
            )
            nodes[is_split, :THRESHOLD] = self.offsets_.view(np.int32)[forest.feature[is_split]]
            nodes[:, THRESHOLD] = FAR
            nodes[is_split, THRESHOLD] = self.thresholds_[forest.threshold[is_split].astype(int)]
            nodes[:, DISTANCE] = forest.left_children() - np.arange(len(nodes))
            shares = forest.entry_weight / np.repeat(forest.weight, forest.n_entries)
            votes = Votes.sparse(backend, shares, forest.n_entries, forest.entry_class)
            roots = backend.asarray(forest.roots, np.int32)
            return PixelTrees(backend.asarray(nodes), roots, votes, forest.n_classes)

        return self._cached(backend, "trees", build)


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


def _camera(intrinsics: Any) -> tuple[float, float, float, float]:
    values = to_host(intrinsics).astype(np.float64)
    if values.shape == (3, 3):
        values = values[[0, 1, 0, 1], [0, 1, 2, 2]]
    if values.shape != (4,) or not (np.isfinite(values).all() and (values[:2] > 0).all()):
        raise ValueError(
            "intrinsics must be (fx, fy, cx, cy) or the 3 x 3 camera matrix, with fx, fy > 0."
        )
    return values[0].item(), values[1].item(), values[2].item(), values[3].item()
