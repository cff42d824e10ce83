"""The pictures that `gpuml compress --plot` and `gpuml demo --plot` draw."""

import math
from typing import Any

import numpy as np

import gpuml
from gpuml.cli.plots import png_of
from gpuml.data.images import arrays as images
from gpuml.runtime.backend import HostArray

_PANEL_INCHES, _DPI = 4.5, 130
_PSNR_OFFSETS, _RANK_FACTORS = (-10, -5, 5), (1 / 16, 1 / 4, 2)
_PSNR_FOR_EXACT = 40.0


def rate_distortion_picture(image: HostArray, result: Any) -> bytes:
    """A PNG of the image, the result, and the curve of quality against size that it lies on."""
    title = f"{_quality(result)}, {result.nbytes:,} bytes"
    pictures = {f"Original: {image.nbytes:,} bytes": image, title: result.reconstruct()}
    figure, axes = _beside_one_another(pictures, n_further=1)
    curve = sorted((item.nbytes, item.psnr) for item in (*_neighbours(image, result), result))
    axes.plot(*zip(*curve, strict=True), marker=".", color="C0")  # It leaves out infinite values.
    if math.isfinite(result.psnr):
        axes.plot(result.nbytes, result.psnr, "o", color="C1", label="This result")
    else:
        axes.axvline(result.nbytes, color="C1", label="This result, which is exact")
    axes.set(title="Rate and distortion", xlabel="Bytes", ylabel="PSNR, dB", xlim=(0, None))
    axes.locator_params(axis="x", nbins=5)
    axes.grid(alpha=0.3)
    axes.legend(loc="lower right")
    return png_of(figure, _DPI)


def comparison_picture(pictures: dict[str, HostArray]) -> bytes:
    """A PNG of some images of one type in a row, under their titles."""
    return png_of(_beside_one_another(pictures)[0], _DPI)


def _neighbours(image: HostArray, result: Any) -> list[Any]:
    from gpuml.models.image.whole_image import full_rank

    if result.method == "whole":
        most = full_rank(image.shape)
        ranks = {min(max(int(result.rank * factor), 1), most) for factor in _RANK_FACTORS}
        return [gpuml.compress_image(image, rank) for rank in ranks - {result.rank}]
    centre = result.psnr if math.isfinite(result.psnr) else _PSNR_FOR_EXACT
    return [gpuml.compress_image(image, psnr=max(centre + offset, 1)) for offset in _PSNR_OFFSETS]


def _quality(result: Any) -> str:
    return f"Compressed: {result.psnr:.1f} dB" if math.isfinite(result.psnr) else "Exact"


def _beside_one_another(pictures: dict[str, HostArray], n_further: int = 0) -> tuple[Any, Any]:
    """A figure, and its last axes."""
    from matplotlib.figure import Figure

    first, count = next(iter(pictures.values())), len(pictures) + n_further
    height = _PANEL_INCHES * min(max(first.shape[0] / first.shape[1], 0.6), 2) + 0.4
    figure = Figure(figsize=(_PANEL_INCHES * count, height), layout="constrained")
    # Deep images seldom fill their type's range, and would look black against it.
    low, high = (0.0, 255.0) if first.dtype == np.uint8 else _range(images.planes(first)[0])
    panels = figure.subplots(1, count)
    for axes, (title, pixels) in zip(panels, pictures.items(), strict=False):
        axes.imshow(_displayable(pixels, low, high))
        axes.set_title(title)
        axes.set_axis_off()
    return figure, panels[-1]


def _range(values: HostArray) -> tuple[float, float]:
    low, high = float(values.min()), float(values.max())
    return low, high if high > low else low + 1


def _displayable(image: HostArray, low: float, high: float) -> HostArray:
    """As 8-bit RGB or RGBA."""
    colours, *alpha = images.planes(image)
    shades = ((colours - np.float32(low)) / (high - low)).reshape(*image.shape[:2], -1)
    opacity = [plane / np.float32(images.peak_of(plane)) for plane in alpha]
    layers = np.dstack([np.broadcast_to(shades, (*image.shape[:2], 3)), *opacity])
    shown: HostArray = np.rint(255 * layers.clip(0, 1)).astype(np.uint8)
    return shown
