"""Fills an image's holes from overlapping patches, from coarse to fine.

Each patch predicts its missing pixels from its known ones, and the predictions are averaged. EM
first adapts the mixture to each tile, as in piecewise linear estimation (Yu, Sapiro and
Mallat, 2012). Pixels too far from any known one come from the same method at half the size.
The geometry of the mask is worked out on the host, and the pixels stay on the device.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise, product

import numpy as np

from gpuml.kernels.image.conditional import (
    N_COMPONENTS,
    SIDE,
    SIZE,
    Expectations,
    PatchPrior,
    expectations,
)
from gpuml.models.image import patch_prior
from gpuml.runtime.backend import Array, Backend, HostArray
from gpuml.runtime.blas import serial_blas, side_by_side

Window = tuple[slice, ...]

_REACH = 4  # Farther from a known pixel, patches know too little.
_RIM = 2
_TILE_SIDE, _MARGIN = 256, 16
_LEARNING_STRIDE = 3
_MOST_DENSE_WORK = 0.2  # the share of a tile's patches up to which all are used, not every fourth
_WINDOW_WIDTH, _SPREAD_POWER = 1.9, 0.4
# A patch's prior has the responsibilities around it, blurred over so many strides, to a power.
_LOCAL_WIDTH, _LOCAL_POWER, _LEAST_WEIGHT = 2.0, 2.5, 0.01


def around(missing: HostArray, margin: int) -> Window:
    """The box that holds all missing pixels, and a margin."""
    rows, columns = (np.flatnonzero(missing.any(axis=axis)) for axis in (1, 0))
    return _widened(rows, margin), _widened(columns, margin)


def _widened(places: HostArray, margin: int) -> slice:
    return slice(max(places.min() - margin, 0), places.max() + 1 + margin)


@dataclass(frozen=True)
class Filler:
    backend: Backend
    rank: int
    advance: Callable[[int], None]
    """Is told how many of the image's own pixels have been filled."""

    def fill(self, planes: Array, missing: HostArray) -> None:
        """In place, in float32 (planes, height, width) that are zero where `missing`. The first
        plane is the brightness, on a scale of 255."""
        deep = ~_dilated(~missing, _REACH)
        if deep.any():
            # Halving loses the slope at a hole's edge, unless a rim has carried it inwards.
            solid = ~_dilated(missing, 1)  # Lone pixels have no slope.
            rim = missing & _dilated(solid, _RIM + 1) & _dilated(deep, 2 * _REACH)
            silent, places = replace(self, advance=lambda _: None), np.nonzero(deep)
            silent._predict(planes, missing, rim)
            values = silent._coarse(planes, missing & ~rim, places)
            planes[:, *map(self.backend.asarray, places)] = values
            self.advance(len(places[0]))
            missing = missing & ~deep
        self._predict(planes, missing, missing)

    def _predict(self, planes: Array, missing: HostArray, wanted: HostArray) -> None:
        """Fill the `wanted` ones of the missing pixels, tile by tile."""
        counts = [-(-length // _TILE_SIDE) for length in missing.shape]
        edges = (
            np.arange(n + 1) * length // n for n, length in zip(counts, missing.shape, strict=True)
        )
        tiles = product(*([slice(*pair) for pair in pairwise(own)] for own in edges))
        busy = [tile for tile in tiles if wanted[tile].any()]
        filler = self
        if len(busy) >= self.backend.n_threads:
            filler = replace(self, backend=replace(self.backend, n_threads=1))
        with serial_blas():
            side_by_side(
                self.backend, lambda at: filler._tile(planes, missing, wanted, busy[at]), len(busy)
            )

    def _coarse(self, planes: Array, missing: HostArray, places: tuple[HostArray, ...]) -> Array:
        """Values at some places, interpolated from the planes filled at half the size."""
        backend, counts = self.backend, _halved((~missing).astype(np.uint8))
        half = _halved(planes) / backend.asarray(np.maximum(counts, 1))
        self.fill(half, counts == 0)
        taps = [
            [(at // 2, 0.75), ((at // 2 + at % 2 * 2 - 1).clip(0, length - 1), 0.25)]
            for at, length in zip(places, counts.shape, strict=True)
        ]
        return sum(
            half[:, backend.asarray(rows), backend.asarray(columns)] * (down * across)
            for (rows, down), (columns, across) in product(*taps)
        )

    def _tile(self, planes: Array, missing: HostArray, wanted: HostArray, tile: Window) -> None:
        backend, own = self.backend, np.nonzero(wanted[tile])
        places = [at + part.start for at, part in zip(own, tile, strict=True)]
        window = tuple(_widened(at, _MARGIN) for at in places)
        patches = _Patches(backend, planes[:, *window], missing[window])
        prior, local_weights = self._adapted(patches)
        corners = patches.incomplete(patches.corners(1))
        if len(corners) > _MOST_DENSE_WORK * _TILE_SIDE**2:
            corners = patches.incomplete(patches.corners(2))
        nearest = ((at + 1) // _LEARNING_STRIDE for at in np.divmod(corners, patches.width))
        local = local_weights[tuple(map(backend.asarray, nearest))]
        offsets = prior.offsets + _LOCAL_POWER * backend.xp.log(local + _LEAST_WEIGHT)
        found = patches.expected(corners, prior._replace(offsets=offsets))
        flat = (places[0] - window[0].start) * patches.width + places[1] - window[1].start
        values = patches.averaged(corners, found)[:, backend.asarray(flat)]
        planes[:, *map(backend.asarray, places)] = values
        self.advance(len(flat))

    def _adapted(self, patches: "_Patches") -> tuple[PatchPrior, Array]:
        """One step of EM. Further ones would learn mostly from the values that were filled in.
        Also the components' weights around each patch of the grid, since edges run on."""
        backend, corners = self.backend, patches.corners(_LEARNING_STRIDE)
        start = patch_prior.first_mixture(backend)
        found = patches.expected(corners, patch_prior.as_prior(backend, start, self.rank))
        filled = patches.averaged(corners, found)[0][patches.pixels(corners)]
        mixture = patch_prior.adapted(backend, start, filled, patches.completeness(corners), found)
        rows, columns = (-(-at // _LEARNING_STRIDE) for at in np.divmod(corners, patches.width))
        shape = patches.height // _LEARNING_STRIDE, patches.width // _LEARNING_STRIDE, N_COMPONENTS
        local = backend.xp.zeros(shape, np.float32)
        local[backend.asarray(rows), backend.asarray(columns)] = found.responsibilities
        for _ in range(2):  # Each product also swaps the two axes.
            local = backend.xp.tensordot(backend.asarray(_blur(local.shape[1])), local, (1, 1))
        return patch_prior.as_prior(backend, mixture, self.rank), local


class _Patches:
    """Those of a window. A patch goes by the flat index of its upper left corner."""

    def __init__(self, backend: Backend, planes: Array, missing: HostArray) -> None:
        padding = [(0, max(SIDE - length, 0)) for length in missing.shape]
        missing = np.pad(missing, padding, "edge")
        self.backend, (self.height, self.width) = backend, missing.shape
        self.known = backend.asarray(~missing.ravel(), np.uint8)
        # Other tiles may be writing into the missing pixels, which so must count for nothing.
        padded = backend.xp.pad(planes, [(0, 0), *padding], "edge")
        self.planes = padded.reshape(len(planes), -1) * self.known
        self.offsets = np.add.outer(np.arange(SIDE) * self.width, np.arange(SIDE)).ravel()
        sums = np.pad(missing.cumsum(0).cumsum(1), ((1, 0), (1, 0)))
        rows = sums[SIDE:] - sums[:-SIDE]
        self.n_missing = np.pad(rows[:, SIDE:] - rows[:, :-SIDE], ((0, 0), (0, SIDE - 1))).ravel()

    def corners(self, stride: int) -> HostArray:
        """A grid that reaches the edges, less the patches of which nothing is known."""
        down, across = (
            np.unique(np.r_[: length - SIDE : stride, length - SIDE])
            for length in (self.height, self.width)
        )
        corners: HostArray = np.add.outer(down * self.width, across).ravel()
        return corners[self.n_missing[corners] < SIZE]

    def incomplete(self, corners: HostArray) -> HostArray:
        return corners[self.n_missing[corners] > 0]

    def completeness(self, corners: HostArray) -> Array:
        return self.backend.asarray((1 - self.n_missing[corners] / SIZE) ** 2, np.float32)

    def pixels(self, corners: HostArray) -> Array:
        return self.backend.asarray(corners)[:, None] + self.backend.asarray(self.offsets)

    def expected(self, corners: HostArray, prior: PatchPrior) -> Expectations:
        pixels = self.pixels(corners)
        patches = self.backend.contiguous(self.planes.take(pixels, axis=1).swapaxes(0, 1))
        return expectations(self.backend, patches, self.known[pixels], prior)

    def averaged(self, corners: HostArray, found: Expectations) -> Array:
        """Flat planes. A patch counts for more at its centre, and the more of it is known. One
        that fits the mixture loosely counts for less, or it would smear what it holds."""
        xp, n_corners = self.backend.xp, len(self.n_missing) - SIDE + 1
        bell = np.exp(-0.5 * ((np.arange(SIDE) - (SIDE - 1) / 2) / _WINDOW_WIDTH) ** 2)
        terms = xp.ones((SIZE, len(self.planes) + 1, len(corners)), np.float32)
        terms[:, :-1] = found.patches.T
        trust = self.completeness(corners) * found.spreads**-_SPREAD_POWER
        terms *= self.backend.asarray(np.outer(bell, bell).reshape(SIZE, 1, 1), np.float32) * trust
        sums = xp.zeros((len(self.planes) + 1, len(self.known)), np.float32)
        layer, places = xp.zeros_like(sums), self.backend.asarray(corners)
        for offset, term in zip(self.offsets.tolist(), terms, strict=True):
            layer[:, places] = term  # No two patches meet here, so no sum needs to be atomic.
            sums[:, offset : offset + n_corners] += layer[:, :n_corners]
        return sums[:-1] / xp.maximum(sums[-1], 1e-30)


def _blur(length: int) -> HostArray:
    """A Gaussian filter as a matrix."""
    lags = np.subtract.outer(np.arange(length), np.arange(length)) / _LOCAL_WIDTH
    taps = np.exp(-0.5 * lags**2) * (np.abs(lags) < 4)
    return np.asarray(taps / taps.sum(axis=1, keepdims=True), np.float32)


def _dilated(mask: HostArray, radius: int) -> HostArray:
    for _ in range(2):
        grown = mask.copy(order="K")
        for shift in range(1, radius + 1):
            grown[shift:] |= mask[:-shift]
            grown[:-shift] |= mask[shift:]
        mask = grown.T
    return mask


def _halved(planes: Array) -> Array:
    """The sums of squares of 2 x 2 along the last two axes."""
    sums = planes[..., ::2, ::2].copy()
    for down, across in ((0, 1), (1, 0), (1, 1)):
        part = planes[..., down::2, across::2]
        sums[..., : part.shape[-2], : part.shape[-1]] += part
    return sums
