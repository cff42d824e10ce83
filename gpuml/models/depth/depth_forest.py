"""The depth forest estimator. docs/depth.md describes its parameters."""

from typing import Any, Self

import numpy as np

from gpuml.data.images.depth_frames import DepthFrames
from gpuml.kernels.trees.depth import DISTANCE, NODE_WORDS, THRESHOLD, PixelTrees, label_pixels
from gpuml.kernels.trees.depth_features import FAR
from gpuml.kernels.trees.forest import LEAF
from gpuml.kernels.trees.predict import Votes
from gpuml.models._base import params
from gpuml.models._base.progress import progress_bar
from gpuml.models.depth import mean_shift
from gpuml.models.depth.growing import DepthTrees
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, deliver, namespace_of, to_host

_BANDWIDTH_IN_REACHES = 0.06


class DepthForest(DepthTrees):
    """Labels each pixel of a depth image with a part, by comparing depths around it.

    n_offsets, n_thresholds : the candidates that each node tries
    pixels_per_image : the most pixels that a tree takes from each image it draws
    max_offset : the longest offset, in pixels times depth units; None takes it from the data
    """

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
            plan = self._plan(backend, depth)
            with progress_bar(len(plan.keys), "tree", shown=bool(self.verbose)) as advance:
                numbers = range(len(plan.keys))
                share = self._grow_share(backend, plan, numbers, (depth, labels, mask), advance)
            self._merge_shares(backend, plan, [share])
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


def _camera(intrinsics: Any) -> tuple[float, float, float, float]:
    values = to_host(intrinsics).astype(np.float64)
    if values.shape == (3, 3):
        values = values[[0, 1, 0, 1], [0, 1, 2, 2]]
    if values.shape != (4,) or not (np.isfinite(values).all() and (values[:2] > 0).all()):
        raise ValueError(
            "intrinsics must be (fx, fy, cx, cy) or the 3 x 3 camera matrix, with fx, fy > 0."
        )
    return values[0].item(), values[1].item(), values[2].item(), values[3].item()
