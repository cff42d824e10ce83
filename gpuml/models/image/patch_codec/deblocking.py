"""Removes blocking and ringing: shrinks the DCT of patches on shifted grids (Nosratinia, 2001).

What is small in every shifted patch is mostly quantisation error. The shrinkage is smooth, so that
machines which round differently still agree.
"""

from functools import cache

import numpy as np

from gpuml.models.image.patch_codec.layout import Window, size_of
from gpuml.models.image.patch_codec.mixture import cosine_waves
from gpuml.runtime.backend import Array, Backend, HostArray

STRENGTH_UNIT = 1 / 128
_MARGIN = 32  # the largest side
_GRIDS = ((4, 1, 3), (4, 3, 1), (8, 2, 5), (8, 5, 2), (16, 7, 9), (32, 14, 18))
"""A patch's side, and the shifts down and across."""
_THRESHOLD = 0.55  # in steps


def artefacts(backend: Backend, planes: Array, region: Window, step: float) -> Array:
    """An estimate of the error in a region of float32 (planes, height, width)."""
    xp, (height, width) = backend.xp, size_of(region)
    around = _with_margin(backend, planes, region) * np.float32(1 / (_THRESHOLD * step))
    total = xp.zeros((len(planes), height, width), np.float32)
    for side, down, across in _GRIDS:
        waves = backend.asarray(_waves(side))
        top, left = _MARGIN - down, _MARGIN - across
        n_rows, n_columns = (n + -n % side for n in (height + down, width + across))
        patches = around[:, top : top + n_rows, left : left + n_columns]
        spectra = (waves @ patches.reshape(len(planes), -1, side, n_columns)).reshape(-1, side)
        spectra = spectra @ waves.T
        spectra.reshape(-1, side, n_columns // side, side)[:, 0, :, 0] = 0  # Means are kept.
        shrinkage = xp.square(spectra)
        shrinkage *= shrinkage
        shrinkage += 1
        spectra /= shrinkage
        removed = (waves.T @ (spectra @ waves).reshape(-1, side, n_columns)).reshape(patches.shape)
        total += removed[:, down : down + height, across : across + width]
    return total * np.float32(_THRESHOLD * step / len(_GRIDS))


@cache
def _waves(side: int) -> HostArray:
    return cosine_waves(side).astype(np.float32)


def _with_margin(backend: Backend, planes: Array, region: Window) -> Array:
    """Past the image's edge, the last pixel repeats."""
    inside, beyond = [slice(None)], [(0, 0)]
    for part, length in zip(region, planes.shape[1:], strict=True):
        start, stop = part.start - _MARGIN, part.stop + _MARGIN
        inside.append(slice(max(start, 0), stop))
        beyond.append((max(-start, 0), max(stop - length, 0)))
    return backend.xp.pad(planes[tuple(inside)], beyond, "edge")
