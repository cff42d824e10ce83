"""Filling in an image's missing pixels."""

from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.images import arrays as images
from gpuml.data.validation import as_array
from gpuml.kernels.image.conditional import SIZE
from gpuml.models._base import params
from gpuml.models._base.progress import progress_bar
from gpuml.models.image.filling import Filler, around
from gpuml.models.known_answers import resolve_for
from gpuml.runtime.backend import Array, HostArray, deliver, to_host, where_it_lies

_MARGIN = 48  # Pixels farther from the mask are not looked at.


@documented()
def inpaint_image(
    image: Any,
    mask: Any,
    rank: int | None = None,
    *,
    verbose: bool = False,
    device: str | None = None,
) -> Array:
    """Fill in an image's missing pixels from a mixture of PCAs of its patches.

    The mixture starts from edges of all directions, and adapts to the pixels around the mask. It
    suits scattered losses, scratches, captions and small holes. Edges run on into a large hole, but
    its middle comes back smooth.

    Parameters
    ----------
    image : array-like or PIL.Image.Image
        Of shape (height, width) or (height, width, 1 to 4 channels), and of uint8, uint16,
        float32 or float64. A second or fourth channel is alpha.
    mask : array-like of shape (height, width)
        Not zero where a pixel is missing.
    rank : int or None, default=None
        The most principal axes of each PCA. None means all 63 that a patch of 8 x 8 has.
    $verbose
    $device

    Returns
    -------
    image : array
        A copy with new values at the missing pixels, on the device of `image`.

    Examples
    --------
    >>> import numpy as np, gpuml
    >>> image = np.outer(np.arange(16), np.arange(12)).astype(np.uint8)
    >>> mask = np.zeros(image.shape, bool)
    >>> mask[5, 6] = True
    >>> int(gpuml.inpaint_image(image * ~mask, mask)[5, 6])
    30
    """
    with where_it_lies(image):
        pixels, missing = images.as_image(image), as_array(mask, "mask")
    if missing.shape != pixels.shape[:2] or missing.dtype.kind not in "biuf":
        raise ValueError(
            f"The mask must hold a number for each pixel, in shape {pixels.shape[:2]}, but it has "
            f"shape {missing.shape} and dtype {missing.dtype}."
        )
    count = SIZE if rank is None else params.whole_number("rank", rank, 1)
    backend = resolve_for(inpaint_image, device, None, pixels)
    with backend.activate():
        holes = to_host(missing) != 0
        if holes.all():
            raise ValueError("The mask marks every pixel as missing.")
        result = backend.asarray(pixels).copy()
        cells = result.reshape(*holes.shape, -1)
        backend.xp.copyto(cells, cells.dtype.type(0), where=backend.asarray(holes)[:, :, None])
        images.refuse_non_finite_pixels(result)
        if holes.any():
            box = around(holes, _MARGIN)
            with progress_bar(int(holes.sum()), "pixel", shown=verbose) as advance:
                _fill(Filler(backend, count, advance), cells[box], holes[box])
        return deliver(result, pixels)


def _fill(filler: Filler, cells: Array, holes: HostArray) -> None:
    """In place. No channel leaves the range of its known values."""
    xp, missing = filler.backend.xp, filler.backend.asarray(holes)
    channels, n_colours = cells.transpose(2, 0, 1), images.colour_channels(cells.shape)
    limits = [(float(own.min()), float(own.max())) for own in (c[~missing] for c in channels)]
    # Halves, so that no difference overflows. The colours share a scale.
    spans = [high / 2 - low / 2 for low, high in limits]
    spans[:n_colours] = [max(spans[:n_colours])] * n_colours
    planes = xp.empty(channels.shape, np.float32)
    for plane, channel, (low, _), span in zip(planes, channels, limits, spans, strict=True):
        plane[...] = xp.where(missing, 0, xp.divide(channel, 2, dtype="f8") - low / 2) / (span or 1)
    planes *= 255
    if n_colours == 3:  # The brightness takes the place of red.
        planes[0] = planes[:3].mean(axis=0)
    filler.fill(planes, holes)
    if n_colours == 3:
        planes[0] = 3 * planes[0] - planes[1] - planes[2]
    for plane, channel, (low, high), span in zip(planes, channels, limits, spans, strict=True):
        halves = low / 2 + (plane[missing].astype(np.float64) / 255).clip(0, 1) * span
        values = 2 * halves.clip(low / 2, high / 2)
        channel[missing] = (values if cells.dtype.kind == "f" else xp.rint(values)).astype(
            cells.dtype
        )
