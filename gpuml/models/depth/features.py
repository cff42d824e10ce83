"""What one tree is grown on: its pixels, its offsets, and the thresholds on their responses."""

from typing import NamedTuple

import numpy as np

from gpuml.data.images.depth_frames import DepthFrames
from gpuml.kernels.trees.binning import N_BINS, Codes
from gpuml.kernels.trees.depth_features import FAR
from gpuml.kernels.trees.float_keys import to_ranks
from gpuml.kernels.trees.grow import BinnedTable, Probes
from gpuml.kernels.trees.hashing import FOR_BOOTSTRAP, FOR_CANDIDATE, FOR_SHUFFLE, draws
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_MAX_OFFSET_IN_DEVIATIONS = 2.0


class Sample(NamedTuple):
    """Pixels, in the order of their images."""

    image: HostArray
    row: HostArray
    column: HostArray
    depth: HostArray
    label: HostArray


def _uniform(key: int, purpose: int, start: int, count: int) -> HostArray:
    return (draws(key, purpose, start, start + count) >> np.uint64(11)) * 2.0**-53


def draw_pixels(
    backend: Backend, frames: DepthFrames, images: Array, labels: Array, per_image: int, key: int
) -> Sample:
    """Draw the images with replacement, and then labelled pixels evenly over each."""
    xp, (n_images, height, width) = backend.xp, images.shape
    limits.refuse_above(
        limits.MAX_ROWS, n_images * min(per_image, height * width), "sampled pixels"
    )
    times = np.bincount(
        (_uniform(key, FOR_BOOTSTRAP, 0, n_images) * n_images).astype(int), minlength=n_images
    )
    parts, n_drawn = [], 0
    for batch in frames.batches():
        own_depths, own_labels = images[batch].ravel(), backend.contiguous(labels[batch]).ravel()
        usable = xp.flatnonzero((own_depths != 0) & (own_labels != 0))
        bounds = to_host(
            xp.searchsorted(usable, xp.arange(len(times[batch]) + 1) * (height * width))
        )
        available = np.diff(bounds)
        counts = np.minimum(times[batch] * min(per_image, height * width), available)
        owner = np.repeat(np.arange(len(counts)), counts)
        # One from each of equal stretches, so that none is taken twice.
        stretch = np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
        first, after = ((stretch + end) * available[owner] // counts[owner] for end in (0, 1))
        within = (_uniform(key, FOR_SHUFFLE, n_drawn, len(owner)) * (after - first)).astype(int)
        places = usable[backend.asarray(bounds[owner] + first + within)]
        row, column = np.divmod(to_host(places) % (height * width), width)
        where = (part.astype(np.int32) for part in (owner + batch.start, row, column))
        parts.append((*where, to_host(own_depths[places]), to_host(own_labels[places])))
        n_drawn += len(owner)
    return Sample(*map(np.concatenate, zip(*parts, strict=True)))


def default_max_offset(sample: Sample) -> float:
    """Twice the figures' standard deviation in pixels, times their depth."""
    counts = np.bincount(sample.image)

    def means(values: HostArray) -> HostArray:
        return np.bincount(sample.image, values)[counts > 0] / counts[counts > 0]

    variances = sum(
        means(np.square(at, dtype=float)) - means(at) ** 2 for at in (sample.row, sample.column)
    )
    return float(
        np.median(
            _MAX_OFFSET_IN_DEVIATIONS * np.sqrt(np.maximum(variances, 1)) * means(sample.depth)
        )
    )


def choose_thresholds(sample: Sample, count: int) -> HostArray:
    """Up to `count` responses, at quantiles of the differences in depth within a figure. The
    outermost lie past them all, and so tell the figure from the background."""
    others = np.searchsorted(sample.image, sample.image)
    others += (
        _uniform(0, FOR_SHUFFLE, 0, len(others)) * np.bincount(sample.image)[sample.image]
    ).astype(int)
    differences = np.abs(sample.depth.astype(np.int32) - sample.depth[others])
    sizes = np.quantile(differences, np.linspace(0, 1, count // 2 + 1)[1:] ** 1.5, method="higher")
    sizes[-1:] = np.minimum(2 * sizes[-1:], FAR - 1)
    return np.unique(np.concatenate([-sizes - 1, sizes, [0] * (count % 2)]).astype(np.int32))


def draw_offsets(key: int, count: int, max_offset: float) -> HostArray:
    """float32 (count, 4): two offsets, across and down, no longer than `max_offset` and more often
    short. In every other feature the second is zero, which compares with the pixel itself."""
    length, angle = _uniform(key, FOR_CANDIDATE, 0, 4 * count).reshape(2, count, 2)
    length[::2, 1] = 0
    directions = np.stack([np.cos(2 * np.pi * angle), np.sin(2 * np.pi * angle)], axis=2)
    offsets: HostArray = (
        (max_offset * length[..., None] * directions).reshape(count, 4).astype(np.float32)
    )
    return offsets


def probe_source(
    backend: Backend, images: Array, sample: Sample, offsets: HostArray, thresholds: HostArray
) -> BinnedTable:
    """A table whose columns are the offsets, and whose values are their responses' bins."""
    xp, n_columns = backend.xp, len(offsets)
    pixels = np.stack([sample.image, sample.row << 16 | sample.column], axis=1)
    response_bins = xp.searchsorted(
        xp.asarray(thresholds), xp.arange(-FAR, FAR + 1, dtype=np.int32)
    )
    response_bins = response_bins.astype(np.uint8)
    bin_numbers = to_ranks(np, np.arange(N_BINS, dtype=np.float32)).astype(np.int64)
    nothing, no_flags = xp.empty((0, 0), np.uint8), xp.zeros(n_columns, np.uint8)
    return BinnedTable(
        backend,
        values=xp.empty((0, n_columns), np.float32),
        codes=Codes(nothing, nothing, xp.zeros((n_columns, N_BINS), np.uint8), no_flags),
        edges=xp.tile(xp.asarray(bin_numbers), (n_columns, 1)),
        traits=no_flags,
        n_bins=len(thresholds) + 1,
        has_categories=False,
        probes=Probes(images, *map(backend.contiguous, (pixels, offsets, response_bins))),
    )
