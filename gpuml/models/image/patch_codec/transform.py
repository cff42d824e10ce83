"""Between a plane's pixels and its patches' scores, in the layout of `kernels.image.quadtree`."""

from collections.abc import Iterator

import numpy as np

from gpuml.kernels.image.quadtree import CELL_SIZE, LABELS_PER_LEVEL, N_LEVELS
from gpuml.kernels.image.quadtree import SUPERBLOCK_SIDE as SIDE
from gpuml.models.image.patch_codec.mixture import Mixture, morton_order
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

# A score x costs log(1 + (x / knee)^2), with the knee in steps: its squared error if it is small
# and dropped, and its bits if it is large. The other costs are in the same unit.
KNEE = 0.9
_PATCH_COST, _COMPONENT_COST = 3.3, 1.6
_LEAST_TO_ROTATE = 6.0  # Below this cost, a patch has too few scores for a component to matter.


def n_superblocks(length: int) -> int:
    return -(-length // SIDE)


def to_superblocks(backend: Backend, plane: Array) -> Array:
    """Flat, with the last row and column repeated to fill the superblocks."""
    xp, (height, width) = backend.xp, plane.shape
    if height % SIDE or width % SIDE:
        plane = xp.pad(plane, ((0, -height % SIDE), (0, -width % SIDE)), "edge")
    blocks = plane.reshape(n_superblocks(height), SIDE, -1, SIDE).swapaxes(1, 2)
    return blocks.reshape(-1, SIDE * SIDE).take(backend.asarray(morton_order(SIDE)), 1).ravel()


def from_superblocks(backend: Backend, pixels: Array, height: int, width: int) -> Array:
    order = backend.asarray(np.argsort(morton_order(SIDE)))
    blocks = pixels.reshape(-1, SIDE * SIDE).take(order, 1)
    rows = blocks.reshape(n_superblocks(height), -1, SIDE, SIDE).swapaxes(1, 2)
    return rows.reshape(n_superblocks(height) * SIDE, -1)[:height, :width]


def choose_labels(backend: Backend, mixture: Mixture, pixels: Array, step: float) -> HostArray:
    """The quadtree and the components of least cost, by dynamic programming from the leaves up."""
    xp, pixels = backend.xp, pixels * np.float32(1 / (KNEE * step))
    labels, below = xp.zeros(len(pixels) // CELL_SIZE, np.uint8), None
    for level, (cosines, rotations) in enumerate(zip(*mixture, strict=True)):
        spectra = pixels.reshape(-1, len(cosines)) @ cosines[1:].T
        costs, components = _best_components(backend, spectra, rotations)
        own = (components + level * LABELS_PER_LEVEL).astype(np.uint8)[:, None]
        if below is None:
            labels, below = own, costs
        else:
            split = below.reshape(-1, 4).sum(axis=1)
            labels = xp.where((costs <= split)[:, None], own, labels.reshape(len(own), -1))
            below = xp.minimum(costs, split)
    return to_host(labels.ravel())


def cost_of(backend: Backend, scores: Array) -> Array:
    """Of each row of scores in units of the knee, which are overwritten."""
    scores *= scores
    scores += 1
    return backend.xp.log(scores, out=scores) @ backend.xp.ones(scores.shape[1], np.float32)


def _best_components(backend: Backend, spectra: Array, rotations: Array) -> tuple[Array, Array]:
    xp, n_rotated = backend.xp, rotations.shape[1]
    low = spectra[:, :n_rotated].copy()
    costs, components = cost_of(backend, spectra), xp.zeros(len(spectra), np.int64)
    busy = xp.flatnonzero(costs > _LEAST_TO_ROTATE)
    if len(busy):
        low = low[busy]
        each = xp.stack([cost_of(backend, low @ rotation.T) for rotation in rotations])
        each[1:] += _COMPONENT_COST
        costs[busy] += each.min(axis=0) - each[0]
        components[busy] = each.argmin(axis=0)
    return costs + _PATCH_COST, components


def to_scores(backend: Backend, mixture: Mixture, pixels: Array, labels: HostArray) -> Array:
    scores = backend.xp.empty_like(pixels)
    for cosines, rows, groups in _levels(backend, mixture, labels):
        own = pixels.reshape(-1, len(cosines))[rows] @ cosines.T
        for part, rotation in groups:
            own[part] = own[part] @ rotation.T
        scores.reshape(-1, len(cosines))[rows] = own
    return scores


def to_pixels(backend: Backend, mixture: Mixture, scores: Array, labels: HostArray) -> Array:
    pixels = backend.xp.empty(len(scores), np.float32)
    for cosines, rows, groups in _levels(backend, mixture, labels):
        own = scores.reshape(-1, len(cosines))[rows].astype(np.float32, copy=False)
        for part, rotation in groups:
            own[part] = own[part] @ rotation
        pixels.reshape(-1, len(cosines))[rows] = own @ cosines
    return pixels


def most_scores(values: HostArray, labels: HostArray) -> int:
    """The most scores other than zero that any patch has."""
    counts, most = np.count_nonzero(values.reshape(-1, CELL_SIZE), axis=1), 0
    for level in range(N_LEVELS):
        is_own = labels[:: 4**level] // LABELS_PER_LEVEL == level
        most = max(most, int(counts.reshape(-1, 4**level)[is_own].sum(axis=1).max(initial=0)))
    return most


def _levels(
    backend: Backend, mixture: Mixture, labels: HostArray
) -> Iterator[tuple[Array, Array, list[tuple[tuple[slice, slice], Array]]]]:
    """For each level in use: its DCT, its patches in order of component, and each rotation with
    the part of those patches' spectra that it turns."""
    for level, (cosines, rotations) in enumerate(zip(*mixture, strict=True)):
        own = labels[:: 4**level]
        rows = np.flatnonzero(own // LABELS_PER_LEVEL == level)
        if len(rows):
            components = own[rows] % LABELS_PER_LEVEL
            ends = np.bincount(components).cumsum().tolist()
            groups = [
                (np.s_[start:stop, 1 : len(rotation) + 1], rotation)
                for start, stop, rotation in zip(ends, ends[1:], rotations[1:], strict=False)
                if start < stop
            ]
            yield cosines, backend.asarray(rows[np.argsort(components, kind="stable")]), groups
