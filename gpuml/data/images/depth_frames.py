"""Depth images as users bring them, checked and turned into the uint16 that kernels read."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuml.data.validation import as_array
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, namespace_of, to_host

_PIXELS_AT_ONCE = 2**20
_STEPS_TO_USUAL_DEPTH = 2**12  # which leaves room for readings sixteen times as deep
_WRONG_UNIT = 8  # times the usual depth, or that part of it
_LARGEST = 2**16 - 1


@dataclass(frozen=True)
class DepthFrames:
    """(images, height, width) depths in any unit, and an optional mask of the foreground."""

    depth: Array
    mask: Array | None
    is_single: bool

    @classmethod
    def of(cls, depth: Any, mask: Any) -> "DepthFrames":
        depth = as_array(depth, "depth")
        if depth.ndim not in (2, 3) or 0 in depth.shape[-2:] or depth.dtype.kind not in "iuf":
            raise ValueError(
                "depth must hold numbers in the shape (images, height, width) or (height, width), "
                f"not {depth.dtype} in the shape {depth.shape}."
            )
        if depth.ndim == 3 and depth.shape[2] == 1 < depth.shape[1]:
            raise ValueError(
                f"depth has the shape {depth.shape}. Drop its channel axis: depth[..., 0]."
            )
        limits.refuse_above(limits.MAX_DEPTH_IMAGE_SIDE, max(depth.shape[-2:]), "pixels on a side")
        frames = cls(depth[None] if depth.ndim == 2 else depth, None, depth.ndim == 2)
        return (
            frames
            if mask is None
            else cls(frames.depth, frames.alike(mask, "mask"), frames.is_single)
        )

    def alike(self, maps: Any, name: str) -> Array:
        """Another array with a value for each pixel."""
        maps = as_array(maps, name)
        if maps.shape != self.depth.shape[self.is_single :] or maps.dtype.kind not in "biuf":
            raise ValueError(
                f"{name} must hold numbers in depth's shape, {self.depth.shape[self.is_single :]}, "
                f"not {maps.dtype} in the shape {maps.shape}."
            )
        return maps[None] if self.is_single else maps

    def batches(self) -> Iterator[slice]:
        n_images, height, width = self.depth.shape
        step = max(_PIXELS_AT_ONCE // (height * width), 1)
        return (slice(start, min(start + step, n_images)) for start in range(0, n_images, step))

    def usual_depth(self, backend: Backend, images: slice | None = None) -> float:
        """About the median reading, which outliers do not move; 0 if there is none."""
        if images is None:
            medians = [
                median for part in self.batches() if (median := self.usual_depth(backend, part))
            ]
            return float(np.median(medians or [0]))
        readings = self._readings(backend, images).ravel()
        readings = readings[readings > 0]
        some = backend.xp.sort(readings[:: len(readings) // 1000 + 1])
        return float(some[len(some) // 2]) if len(some) else 0.0

    def unit_for(self, usual_depth: float) -> float:
        """The depth that one step of uint16 stands for."""
        return 1.0 if self.depth.dtype == np.uint16 else usual_depth / _STEPS_TO_USUAL_DEPTH or 1.0

    def refuse_other_unit(self, backend: Backend, images: slice, trained_depth: float) -> None:
        usual = self.usual_depth(backend, images)
        if usual and not 1 / _WRONG_UNIT < usual / trained_depth < _WRONG_UNIT:
            raise ValueError(
                f"Depths are about {usual:.4g}, and were {trained_depth:.4g} in training. Use "
                "the unit that the model was trained on, or mask the background."
            )

    def in_units(self, backend: Backend, unit: float, images: slice | None = None) -> Array:
        """Some or all images as C-contiguous uint16 on the device, with 0 for no reading."""
        xp = backend.xp
        if self.depth.dtype == np.uint16 and self.mask is None and unit == 1:
            return backend.contiguous(self.depth[images or slice(None)])
        if images is None:
            result = xp.empty(self.depth.shape, np.uint16)
            for part in self.batches():
                result[part] = self.in_units(backend, unit, part)
            return result
        readings = self._readings(backend, images)
        steps = xp.minimum(xp.rint(readings.astype(np.float64) / unit), _LARGEST)
        return backend.contiguous(xp.maximum(steps, readings > 0), np.uint16)

    def _readings(self, backend: Backend, images: slice) -> Array:
        depth = backend.asarray(self.depth[images])
        if depth.dtype.kind == "u" and self.mask is None:
            return depth
        xp = namespace_of(depth)
        is_read = depth == depth
        if self.mask is not None:
            is_read &= backend.asarray(self.mask[images]) != 0
        readings = xp.where(is_read, depth, 0)
        is_wrong = (readings < 0) | xp.isinf(readings)
        if is_wrong.any():
            image, row, column = np.argwhere(to_host(is_wrong))[0]
            raise ValueError(
                f"depth is negative or infinite in image {images.start + image}, row {row}, column "
                f"{column}. Use 0 or NaN for no reading."
            )
        return readings
