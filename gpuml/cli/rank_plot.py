"""The picture that `gpuml compress --plot` draws."""

import io
from typing import Any

import numpy as np

import gpuml
from gpuml.data.images import arrays as images
from gpuml.runtime.backend import HostArray

_PANEL_INCHES = 4.0
_RANK_DIVISORS = (16, 4)


def rank_picture(image: HostArray, result: Any) -> bytes:
    """A PNG of the image at lower ranks, at the result's, and as it was."""
    from matplotlib.figure import Figure

    ranks = {max(result.rank // divisor, 1) for divisor in _RANK_DIVISORS}
    lower = [gpuml.compress_image(image, rank) for rank in sorted(ranks) if rank < result.rank]
    panels = [
        (f"Rank {item.rank}: {item.psnr:.1f} dB, {item.nbytes:,} bytes", item.reconstruct())
        for item in (*lower, result)
    ]
    panels.append((f"Original: {image.nbytes:,} bytes", image))
    height = _PANEL_INCHES * min(max(image.shape[0] / image.shape[1], 0.25), 2) + 0.4
    figure = Figure(figsize=(_PANEL_INCHES * len(panels), height), layout="constrained")
    # Deep images seldom fill their type's range, and would look black against it.
    low, high = (0.0, 255.0) if image.dtype == np.uint8 else _range(images.planes(image)[0])
    for axes, (title, pixels) in zip(figure.subplots(1, len(panels)), panels, strict=True):
        axes.imshow(_displayable(pixels, low, high))
        axes.set_title(title)
        axes.set_axis_off()
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130)
    return picture.getvalue()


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
