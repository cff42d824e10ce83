"""The mixture of patch PCAs that every file refers to, and that so must never change.

`tools/fit_patch_mixture.py` fitted it to photographs. Each component rotates the lowest
frequencies of the discrete cosine transform (DCT) to their principal axes, and leaves the rest.
Component 0 is the DCT itself, which is the PCA of a stationary texture.
"""

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuml.kernels.image.entropy import ContextModel
from gpuml.kernels.image.entropy.patches import EDGE_UNIT, N_EDGE_AXES
from gpuml.kernels.image.quadtree import CELL_SIDE, LABELS_PER_LEVEL, N_LEVELS
from gpuml.runtime.backend import Backend, HostArray

TABLES = Path(__file__).with_name("mixture.npz")
WEIGHT_SHIFT = 6
"""The entropy coder's weights are stored without so many low bits."""
_SLOPE_SHARE = 0.25  # of the last two pixels' difference, by which an edge is extrapolated


class Mixture(NamedTuple):
    cosines: list[HostArray]
    """For each level, float32 (frequencies, pixels in Morton order)."""
    rotations: list[HostArray]
    """For each level, float32 (components, axes, frequencies), from frequency 1 on."""

    def on(self, backend: Backend) -> "Mixture":
        return Mixture(*([backend.asarray(array) for array in part] for part in self))


@cache
def stored() -> tuple[Mixture, ContextModel]:
    with np.load(TABLES) as tables:
        return from_tables(tables)


def from_tables(tables: Mapping[str, HostArray]) -> tuple[Mixture, ContextModel]:
    mixture, parents, edges = Mixture([], []), [], []
    starts, ends = np.zeros((N_LEVELS, LABELS_PER_LEVEL, 2), np.int64), np.zeros(2, np.int64)
    for level in range(N_LEVELS):
        side, rotations = CELL_SIDE << level, orthonormal(tables[f"rotations{level}"])
        basis = cosine_basis(side)
        mixture.cosines.append(basis.astype(np.float32)[:, morton_order(side)].copy())
        mixture.rotations.append(np.ascontiguousarray(rotations, np.float32))
        parents.append(tables[f"parents{level}"])
        edges.append(np.rint(edge_values(basis, rotations)).astype(np.int16))
        sizes = np.array([parents[-1][0].size, edges[-1][0].size])
        starts[level, : len(rotations)] = ends + np.arange(len(rotations))[:, None] * sizes
        ends += len(rotations) * sizes
    flat = [np.concatenate([table.ravel() for table in part]) for part in (parents, edges)]
    weights = tables["weights"].astype(np.int32) << WEIGHT_SHIFT
    return mixture, ContextModel(flat[0], flat[1], starts.reshape(-1, 2), weights)


def orthonormal(rows: HostArray) -> HostArray:
    """Gram-Schmidt, on each of some square matrices whose rows were orthogonal until rounded."""
    q, r = np.linalg.qr(rows.astype(np.float64).swapaxes(-1, -2))
    signs = np.where(np.diagonal(r, axis1=-2, axis2=-1) < 0, -1, 1)
    axes: HostArray = q.swapaxes(-1, -2) * signs[..., None]
    return axes


def frequencies(side: int) -> HostArray:
    """(side * side, 2): the DCT's vertical and horizontal frequencies, from the lowest up."""
    down, across = np.divmod(np.arange(side * side), side)
    order = np.argsort(down**2 + across**2 + down * across, kind="stable")
    return np.stack([down[order], across[order]], axis=1)


def cosine_waves(side: int) -> HostArray:
    """The DCT in one dimension, as (frequencies, pixels)."""
    waves = np.cos(np.pi / side * np.outer(np.arange(side), np.arange(side) + 0.5))
    scaled: HostArray = waves / np.linalg.norm(waves, axis=1, keepdims=True)
    return scaled


def cosine_basis(side: int) -> HostArray:
    """(frequencies, pixels row by row)"""
    waves, (down, across) = cosine_waves(side), frequencies(side).T
    basis: HostArray = (waves[down, :, None] * waves[across, None, :]).reshape(side * side, -1)
    return basis


@cache
def morton_order(side: int) -> HostArray:
    """The row-major place of each pixel of a square, in Morton order."""
    n_bits = side.bit_length() - 1
    axes = [axis for bit in range(n_bits) for axis in (bit, n_bits + bit)]
    return np.arange(side * side).reshape((2,) * 2 * n_bits).transpose(axes).ravel()


def edge_values(basis: HostArray, rotations: HostArray) -> HostArray:
    """`ContextModel.edges` for one level, before rounding."""
    side, n_rotated = round(len(basis) ** 0.5), rotations.shape[1]
    waves = basis[1 : n_rotated + 1].reshape(-1, side, side)
    outer, inner = (
        np.hstack([waves[:, depth], waves[:, :, depth], waves[:, ~depth], waves[:, :, ~depth]])
        for depth in (0, 1)
    )
    edges = rotations[:, : N_EDGE_AXES - 1] @ (outer + _SLOPE_SHARE * (outer - inner))
    return np.pad(EDGE_UNIT * edges, ((0, 0), (1, 0), (0, 0)))
