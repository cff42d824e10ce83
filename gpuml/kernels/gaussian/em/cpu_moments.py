"""The M-step's sums over a list of rows, with a column in each lane."""

import math
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import Pointer, advance, prefetch
from gpuml.kernels._cpu.jit import helper, inlined, read_only
from gpuml.kernels._cpu.pack_tiles import TILE, add_to, sum_products
from gpuml.kernels.gaussian.em import Moments, Rows
from gpuml.runtime.backend import HostArray

BLOCK = 256
"""Rows in a list, and so terms in a sum before it passes into float64."""
_ROWS_AHEAD = 16


class Source(NamedTuple):
    """Vectors over the columns are filled up with zeros to `stride`."""

    n_components: int
    n_columns: int
    stride: int
    is_full: bool
    X: Any
    weights: Any
    centre: Any
    scale: Any
    anchors: Any

    @classmethod
    def of(cls, rows: Rows, anchors: HostArray, is_full: bool) -> "Source":
        X, width = rows.X, packs.NARROW_BYTES // rows.X.itemsize
        vectors = [packs.padded(vector.astype(X.dtype), width) for vector in (*rows.frame, anchors)]
        sizes = len(anchors), X.shape[1], len(vectors[0])
        return cls(*sizes, is_full, read_only(X), read_only(rows.weights), *vectors)

    def sum_shapes(self, n_components: int) -> list[tuple[int, ...]]:
        """Of the arrays of `Moments` while they are summed."""
        height = self.n_columns + TILE if self.is_full else 1
        gaps, products = (n_components, self.stride), (n_components, height, self.stride)
        return [(n_components,), gaps, products, (1,)]

    def trimmed(self, sums: list[HostArray]) -> Moments:
        (weights, gaps, products, log_likelihood), n = sums, self.n_columns
        products = products[:, :n, :n] if self.is_full else products[:, 0, :n]
        return Moments(weights, gaps[:, :n], products, log_likelihood.reshape(()))


class Listing(NamedTuple):
    """One thread's room."""

    stride: int
    rows: Any
    weights: Any
    roots: Any
    staged: Any
    """(BLOCK, stride): each gap times the root of its weight."""

    @classmethod
    def of(cls, source: Source) -> "Listing":
        dtype = source.X.dtype
        # One more cache line keeps long rows from meeting in a few cache sets.
        stride = source.stride + (64 // dtype.itemsize if source.stride > 64 else 0)
        shape = min(len(source.X), BLOCK) + 1, stride
        staged = simd.aligned(shape, dtype, np.zeros) if source.is_full else np.empty((0, 0), dtype)
        weights, roots = np.empty((2, BLOCK + 1), dtype)
        return cls(stride, np.empty(BLOCK + 1, np.int64), weights, roots, staged)


@inlined
def add_shares(
    source: Source, listing: Listing, shares: Pointer, start: int, stop: int, sums: Moments, to: int
) -> None:
    """Add up to BLOCK rows to component `to`, weighted by `shares[row - start]`."""
    count = 0
    for row in range(start, stop):
        weight = shares[row - start] * source.weights[row]
        listing.rows[count], listing.weights[count] = row, weight
        count += weight > 0
    if count:
        add_listed(source, listing, count, to, sums, to, False)


@helper
def add_listed(
    source: Source,
    listing: Listing,
    count: int,
    component: int,
    sums: Moments,
    to: int,
    is_far: bool,
) -> None:
    """Add the listed rows, about this component's anchor, to the sums at `to`."""
    n_columns, stride, zero = source.n_columns, source.stride, packs.narrow_zeros(source.X)
    width, total = simd.lane_count(zero), 0.0
    for at in range(count):
        total += listing.weights[at]
    for at in range(count if source.is_full else 0):
        listing.roots[at] = math.sqrt(listing.weights[at])
    sums.weights[to] += total
    for left in range(0, n_columns, width):
        centre, scale = packs.load(source.centre, left, zero), packs.load(source.scale, left, zero)
        minus_anchor = zero - packs.load(source.anchors, component * stride + left, zero)
        gaps = squares = zero
        for at in range(count):
            if is_far:
                ahead = listing.rows[min(at + _ROWS_AHEAD, count - 1)] * n_columns + left
                prefetch(advance(source.X, ahead))
                prefetch(advance(source.X, ahead + width - 1))
            cell = listing.rows[at] * n_columns + left
            values = packs.load_first(source.X, cell, n_columns - left, zero)
            gap = simd.fma(values - centre, scale, minus_anchor)
            weighted = gap * listing.weights[at]
            gaps = gaps + weighted
            if source.is_full:
                staged = gap * listing.roots[at]
                simd.store(listing.staged, at * listing.stride + left, staged)
            else:
                squares = simd.fma(weighted, gap, squares)
        add_to(sums.gaps, to * stride + left, gaps)
        if not source.is_full:
            add_to(sums.products, to * stride + left, squares)
    for left in range(0, n_columns if source.is_full else 0, width):
        for top in range(left, n_columns, TILE):
            numbers, columns = advance(listing.staged, top), advance(listing.staged, left)
            patch = sum_products(zero, numbers, listing.stride, columns, listing.stride, count)
            for at in range(TILE):
                add_to(
                    sums.products, (to * (n_columns + TILE) + top + at) * stride + left, patch[at]
                )
