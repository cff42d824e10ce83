"""The depth forest estimator."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.images.depth_frames import DepthFrames
from gpuml.kernels.trees.depth import DISTANCE, NODE_WORDS, THRESHOLD, PixelTrees, label_pixels
from gpuml.kernels.trees.depth_features import FAR
from gpuml.kernels.trees.forest import LEAF, Forest
from gpuml.kernels.trees.grow import ENTROPY, Limits, Targets, grow_trees
from gpuml.kernels.trees.hashing import FOR_TREE, draws
from gpuml.kernels.trees.predict import Votes
from gpuml.models._base import params
from gpuml.models._base.estimator import Estimator
from gpuml.models._base.progress import progress_bar
from gpuml.models.depth import features, mean_shift
from gpuml.models.tree.protocol import GrowsInShares
from gpuml.models.tree.sampling import RowSampler
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, deliver, namespace_of, to_host

_BANDWIDTH_IN_MAX_OFFSETS = 0.06
GLOSSARY = {
    "depth": """
        depth : array-like of shape (n_images, height, width) or (height, width)
            Depth images, on the host or on a GPU, with 0 or NaN for no reading.""",
    "labels": """
        labels : array-like in the shape of `depth`
            Each pixel's part, as an integer. Pixels with 0 are left out.""",
    "mask": """
        mask : array-like in the shape of `depth`, default=None
            The foreground. Pixels outside it count as having no reading.""",
}


class DepthEncoding(NamedTuple):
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
    encoding: DepthEncoding | None = None
    """To be given if each share sees only a shard of the images."""

    def offsets(self, number: int, encoding: DepthEncoding) -> HostArray:
        max_offset = encoding.max_offset_ / encoding.depth_unit_
        return features.draw_offsets(int(self.keys[number]), self.growth.n_candidates, max_offset)


class DepthShare(NamedTuple):
    trees: list[Forest]
    encoding: DepthEncoding


@documented(GLOSSARY)
class DepthForest(Estimator, GrowsInShares[DepthPlan, DepthShare]):
    """Labels each pixel of a depth image with a body part (Shotton et al., CVPR 2011).

    A node compares the depths at two offsets from a pixel. The offsets are divided by the pixel's
    depth, so that the answer does not depend on the distance from the camera. Splits maximise
    information gain.

    Parameters
    ----------
    n_estimators : int, default=3
        The number of trees.
    max_depth : int, default=20
        The greatest depth of a tree.
    n_offsets : int, default=2000
        The pairs of offsets that each tree draws, and tries at every node. The time of a fit is
        proportional to it.
    n_thresholds : int, default=50
        At most 255. They lie at quantiles of the differences in depth within a figure.
    pixels_per_image : int, default=2000
        Each tree draws its images with replacement, and this many pixels evenly over each.
    max_offset : float or None, default=None
        The longest offset, in pixels times depth units. None takes twice the foreground's standard
        deviation, which suits one figure in a frame. For several, give about 0.9 m times the focal
        length in pixels.
    min_samples_split : int, default=2
        The fewest pixels in a node that is split.
    $random_state
    $n_jobs
    verbose : int, default=0
        Whether to show a progress bar.
    $device

    Attributes
    ----------
    classes_ : ndarray of shape (n_parts + 1,)
        0, for no reading, and then the parts.
    forest_ : Forest
        The nodes. A feature is a row of `offsets_`, and a threshold an index into `thresholds_`.
    offsets_ : ndarray of shape (n_estimators * n_offsets, 4)
        Two offsets, each across and down.
    thresholds_ : ndarray of shape (n_thresholds,)
        Differences in depth. There are fewer if some quantiles are equal.
    depth_unit_ : float
        The depth that one step stands for in `offsets_` and `thresholds_`.
    max_offset_ : float
        The longest offset that was allowed.
    usual_depth_ : float
        The median reading in training, by which frames in another unit are recognised.
    n_shards_ : int
        Present after a distributed fit. Above 1, each tree saw only one of that many shards.
    columns_, table_layout_, n_features_in_, feature_names_in_
        Absent, since the input is not a table.

    Notes
    -----
    scikit-learn has no such estimator. One seed gives the same trees on every device.

    Examples
    --------
    >>> import gpuml
    >>> from gpuml.datasets import make_depth_figures
    >>> figures = make_depth_figures(2, random_state=0)
    >>> forest = gpuml.DepthForest(1, n_offsets=20, pixels_per_image=200, random_state=0)
    >>> forest.fit(figures.depth, figures.labels).predict(figures.depth[0]).shape
    (240, 320)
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
    forest_: Forest
    offsets_: HostArray
    thresholds_: HostArray
    depth_unit_: float
    max_offset_: float
    usual_depth_: float
    n_shards_: int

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
        """Grow the trees.

        Parameters
        ----------
        $depth
        $labels
        $mask

        Returns
        -------
        $self
        """
        with self._fitting(depth) as backend:
            plan = self._plan(backend, depth)
            with progress_bar(len(plan.keys), "tree", shown=bool(self.verbose)) as advance:
                numbers = range(len(plan.keys))
                share = self._grow_share(backend, plan, numbers, (depth, labels, mask), advance)
            self._merge_shares(backend, plan, [share])
        return self

    def predict(self, depth: Any, mask: Any = None) -> Array:
        """Each pixel's part.

        Parameters
        ----------
        $depth
        $mask

        Returns
        -------
        labels : ndarray in the shape of `depth`
            0 where there is no reading, or outside the mask.
        """

        def labels(backend: Backend, images: Array) -> Array:
            codes = label_pixels(backend, self._trees(backend), images, probabilities=False)
            return backend.xp.take(backend.asarray(self.classes_), codes)

        return self._map_frames(depth, mask, labels)

    def predict_proba(self, depth: Any, mask: Any = None) -> Array:
        """Each pixel's mean vote for each part.

        Parameters
        ----------
        $depth
        $mask

        Returns
        -------
        probabilities : float32 ndarray
            In the shape of `depth`, with a last axis over `classes_`.
        """
        return self._map_frames(depth, mask, self._probabilities)

    def locate_parts(
        self, depth: Any, intrinsics: Any, mask: Any = None, *, bandwidth: float | None = None
    ) -> tuple[Array, Array]:
        """Each part's position in space, by mean shift on its probability map.

        Parameters
        ----------
        $depth
        intrinsics : array-like of shape (4,) or (3, 3)
            (fx, fy, cx, cy), or the camera matrix.
        $mask
        bandwidth : float or None, default=None
            The width of the Gaussian kernel, in depth's unit. None takes 6% of the longest offset.

        Returns
        -------
        positions : ndarray of shape (n_images, n_parts, 3) or (n_parts, 3)
            For ``classes_[1:]``: x right, y down and z forward, in depth's unit.
        confidences : ndarray of shape (n_images, n_parts) or (n_parts,)
            The fraction of the kernel that the part fills, and 0 for a part that is not seen.
        """
        self._require_fitted()
        camera = _camera(intrinsics)
        if bandwidth is None:
            bandwidth = _BANDWIDTH_IN_MAX_OFFSETS * self.max_offset_ / camera[0]
        width = params.real_number("bandwidth", bandwidth, self.depth_unit_ * 1e-3)

        def locate(backend: Backend, images: Array) -> Array:
            xp, found = backend.xp, backend.xp.empty((len(images), len(self.classes_) - 1, 4))
            for index in range(len(images)):
                probabilities = self._probabilities(backend, images[index : index + 1])[0, :, :, 1:]
                depths = images[index] * self.depth_unit_
                found[index, :, :3], found[index, :, 3] = mean_shift.locate(
                    xp, depths, probabilities, camera, width
                )
            return found

        found = self._map_frames(depth, mask, locate)
        return found[..., :3], found[..., 3]

    def score(self, depth: Any, labels: Any, mask: Any = None) -> float:
        """The mean accuracy over the parts.

        Parameters
        ----------
        $depth
        $labels
        $mask

        Returns
        -------
        score : float
            The mean, over the parts in `labels`, of the fraction of their pixels labelled rightly.
        """
        truth = to_host(DepthFrames.of(depth, mask).alike(labels, "labels")).ravel()
        predicted = to_host(self.predict(depth, mask)).ravel()
        counts = (truth != 0) & (predicted != 0)
        if not counts.any():
            raise ValueError("No pixel has both a reading and a label.")
        part = np.unique(truth[counts], return_inverse=True)[1]
        return float(np.mean(np.bincount(part, (truth == predicted)[counts]) / np.bincount(part)))

    def check_loaded(self) -> None:
        forest, thresholds, classes = self.forest_, self.thresholds_, self.classes_
        if not (isinstance(forest, Forest) and 0 < forest.n_classes <= limits.MAX_BODY_PARTS):
            raise ValueError("forest_ holds no trees for parts")
        if (self.offsets_.shape, self.offsets_.dtype.name) != ((forest.n_features, 4), "float32"):
            raise ValueError("offsets_ does not hold four float32 for each feature of forest_")
        if classes.shape != (forest.n_classes + 1,) or classes.dtype.kind not in "iu":
            raise ValueError("classes_ does not hold 0 and an integer for each part of forest_")
        used = forest.threshold[forest.feature != LEAF]
        is_listed = ((used >= 0) & (used < len(thresholds))).all()
        if (thresholds.ndim, thresholds.dtype.name) != (1, "int32") or not is_listed:
            raise ValueError("thresholds_ does not hold an int32 for each threshold of forest_")
        for name in ("depth_unit_", "max_offset_", "usual_depth_"):
            if not 0 < getattr(self, name) < np.inf:
                raise ValueError(f"{name} is not a positive number")

    def __sklearn_is_fitted__(self) -> bool:
        return "forest_" in vars(self)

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
        frames, known = DepthFrames.of(depth, mask), plan.encoding
        labels = frames.alike(labels, "labels")
        if len(labels) == 0:
            raise ValueError("depth holds no images.")
        if frames.depth.dtype == np.uint16 and mask is None:  # The kernels read them as they are.
            frames = replace(frames, depth=backend.contiguous(frames.depth))
        if labels.itemsize == 1:  # Each tree reads them. Wider ones go up batch by batch.
            labels = backend.contiguous(labels)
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

        known = known or DepthEncoding(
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
            ones = RowSampler(backend, len(codes), None, None)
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
        encoding, numbers = grown[0].encoding, range(len(plan.keys))
        self.__dict__.update(encoding._asdict())
        self.forest_ = Forest.join([tree for share in grown for tree in share.trees])
        self.offsets_ = np.concatenate([plan.offsets(number, encoding) for number in numbers])
        return True

    def _longest_offset(self, sample: features.Sample, unit: float) -> float:
        if self.max_offset is None:
            return features.default_max_offset(sample) * unit
        return params.real_number("max_offset", self.max_offset, 1e-300, 1e30 * unit)

    def _probabilities(self, backend: Backend, images: Array) -> Array:
        return label_pixels(backend, self._trees(backend), images, probabilities=True)

    def _map_frames(self, depth: Any, mask: Any, compute: Any) -> Array:
        backend, frames = self._backend_for(depth), DepthFrames.of(depth, mask)
        with backend.activate():
            batches = [*frames.batches()] or [slice(0, 0)]
            first = replace(frames, depth=backend.asarray(frames.depth[batches[0]]))  # Read twice.
            first.refuse_other_unit(backend, batches[0], self.usual_depth_)
            images = (
                (frames if batch.start else first).in_units(backend, self.depth_unit_, batch)
                for batch in batches
            )
            parts = [deliver(compute(backend, batch), depth) for batch in images]
            result = parts[0] if len(parts) == 1 else namespace_of(parts[0]).concatenate(parts)
        return result[0] if frames.is_single else result

    def _trees(self, backend: Backend) -> PixelTrees:
        def build() -> PixelTrees:
            forest = self.forest_
            is_split = forest.feature != LEAF
            nodes = np.zeros((len(is_split), NODE_WORDS), np.int32)
            nodes[is_split, :THRESHOLD] = self.offsets_.view(np.int32)[forest.feature[is_split]]
            nodes[:, THRESHOLD] = FAR
            nodes[is_split, THRESHOLD] = self.thresholds_[forest.threshold[is_split].astype(int)]
            nodes[:, DISTANCE] = forest.left_children() - np.arange(len(nodes))
            probabilities = forest.entry_weight / np.repeat(forest.weight, forest.n_entries)
            votes = Votes.sparse(backend, probabilities, forest.n_entries, forest.entry_class)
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


def _classes(backend: Backend, frames: DepthFrames, images: Array, labels: Array) -> HostArray:
    """0, and then the labels of the pixels that have a reading."""
    found = np.zeros(1, np.uint8 if labels.dtype == bool else labels.dtype)
    for batch in frames.batches():
        own = backend.xp.unique(backend.asarray(labels[batch])[images[batch] != 0])
        found = np.union1d(found, to_host(own))
        limits.refuse_above(limits.MAX_BODY_PARTS, len(found) - 1, "parts in labels")
    if not (np.isfinite(found).all() and (found >= 0).all() and (found % 1 == 0).all()):
        raise ValueError("labels must be integers: 0 for no part, and parts from 1 up.")
    if len(found) == 1:
        raise ValueError("No pixel has both a reading and a label other than 0.")
    return found.astype(np.int64) if found.dtype.kind == "f" else found
