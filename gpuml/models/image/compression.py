"""Image compression: the choice of method, and of the quality within a size."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml._warnings import warn
from gpuml.data.images import arrays as images
from gpuml.models._base import params
from gpuml.models.image import lossless, whole_image
from gpuml.models.image.compressed_image import CompressedImage, from_bytes
from gpuml.models.image.patch_codec.encoder import Encoder, Trial
from gpuml.models.image.patch_codec.layout import LARGEST_STEP
from gpuml.models.known_answers import resolve_for
from gpuml.runtime.backend import Array, Backend, to_host, where_it_lies

_USUAL_ERROR = 1e-4  # 40 dB, with the colours' own range as the peak
_TAIL, _MOST_SPAN, _SAMPLED_SIDE = 0.001, 2, 256
_POOR_PSNR = 25.0
_MARGIN = 1 - 1e-4  # for the few pixels that another machine rounds the other way
_WORTH_TRYING = 1.5  # LZMA seldom beats the estimate of a PNG's size by more than this factor.
_SIZE_TRIALS, _NEAR_ENOUGH = 12, 0.98


@documented()
def compress_image(
    image: Any,
    rank: int | None = None,
    *,
    psnr: float | None = None,
    max_bytes: int | None = None,
    device: str | None = None,
) -> CompressedImage:
    """Compress an image to the quantised principal components of its patches.

    Patches of 4 to 32 pixels a side each take the best of a mixture of PCAs, and their scores are
    entropy-coded. An image that is smaller when coded exactly, as drawings often are, is kept
    exactly, and so is alpha. With no setting, the root mean square error is a hundredth of the
    range between the darkest and the brightest value: 40 dB for an image that fills its type. It is
    less where outliers, such as hot pixels, more than double that range.

    Parameters
    ----------
    image : array-like or PIL.Image.Image
        Of shape (height, width) or (height, width, 1 to 4 channels), and of uint8, uint16,
        float32 or float64. A second or fourth channel is alpha.
    rank : int or None, default=None
        Use one PCA of the whole image instead, with this many components or as many as it has.
        Each column of each colour channel is then a sample. Photographs come out far larger.
    psnr : float or None, default=None
        Instead of `rank`, the quality to reach, in dB.
    max_bytes : int or None, default=None
        Instead of either, a limit on `nbytes`, to which the default quality gives way. It warns
        if that leaves under 25 dB, or if even the coarsest result and its alpha take more.
    $device

    Returns
    -------
    compressed : CompressedImage
        `gpuml.save` writes it, and its `reconstruct` method gives the image back.

    Examples
    --------
    >>> import numpy as np, gpuml
    >>> image = np.outer(np.arange(16), np.arange(12)).astype(np.uint8)
    >>> gpuml.compress_image(image, psnr=40).psnr >= 40
    True
    """
    given = {"a rank": rank, "a target PSNR": psnr, "max_bytes": max_bytes}
    if len(names := [name for name, value in given.items() if value is not None]) > 1:
        raise ValueError(f"Give {names[0]} or {names[1]}, not both.")
    with where_it_lies(image):
        pixels = images.as_image(image)
    count = whole_image.full_rank(pixels.shape)
    if rank is not None:
        count = params.whole_number("rank", rank, 1, count)
    if psnr is not None:
        psnr = params.real_number("psnr", psnr, 0)
    if max_bytes is not None:
        max_bytes = params.whole_number("max_bytes", max_bytes, 0)
    backend = resolve_for(compress_image, device, None, pixels)
    with backend.activate():
        pixels = backend.asarray(pixels)
        images.refuse_non_finite_pixels(pixels)
        if rank is not None:
            fields = whole_image.Factors(backend, pixels, count).fields(rank)
            return CompressedImage(tuple(pixels.shape), pixels.dtype.name, **fields)
        compressor = _Compressor(backend, pixels)
        return compressor.reaching(psnr) if max_bytes is None else compressor.within(max_bytes)


class _Compressor:
    """Errors are mean squares over the colours, with their range as the unit."""

    def __init__(self, backend: Backend, image: Array) -> None:
        self.backend, self.image = backend, image
        cells, n_colours = image.reshape(*image.shape[:2], -1), images.colour_channels(image.shape)
        self.colours = cells[:, :, :n_colours]
        self.alpha = lossless.pack(cells[:, :, -1]) if images.has_alpha(image.shape) else b""
        low, high = float(self.colours.min()), float(self.colours.max())
        self.limits, self.range = np.array([low, high], image.dtype.name), high - low
        self.trial: Trial | None = None

    def reaching(self, psnr: float | None) -> CompressedImage:
        if not 0 < self.range < math.inf:
            return self._exact
        if psnr is None:
            error = _USUAL_ERROR * self._used_share() ** 2
        else:
            error = 10 ** min((self._psnr(1) - psnr) / 10, 0) * _MARGIN
        is_whole = self.image.dtype.kind != "f"
        if is_whole and error * self.range**2 * self.colours.size < 1:  # No level may be off.
            return self._exact
        self.trial = self._encoder.within(error)
        if self.trial is None:
            return self._exact
        lossy = self._lossy(self.trial)
        if lossless.estimate(self.colours) > _WORTH_TRYING * len(lossy.codes):
            return lossy
        return min(self._exact, lossy, key=lambda result: result.nbytes)

    def within(self, max_bytes: int) -> CompressedImage:
        result = self.reaching(None)
        if result.nbytes <= max_bytes:
            return result
        if self.trial is not None:
            lossy = self._coarsened(self.trial.step, result.nbytes, max_bytes)
            result = min(result, lossy, key=lambda result: result.nbytes)
        if result.nbytes > max_bytes or result.psnr < _POOR_PSNR:
            kept = "is exact" if result.psnr == math.inf else f"keeps only {result.psnr:.1f} dB"
            warn(
                f"With a limit of {max_bytes:,} bytes this image takes {result.nbytes:,} and "
                f"{kept}. Give a PSNR, or use a lossless format."
            )
        return result

    def _used_share(self) -> float:
        """Of the range. Hot pixels or a marker for no data must not make all else count as flat."""
        down, across = (-(-length // _SAMPLED_SIDE) for length in self.colours.shape[:2])
        sample, (low, high) = to_host(self.colours[::down, ::across]), self.limits
        inner = sample[(low < sample) & (sample < high)].astype(np.float64)
        span = float(np.ptp(np.quantile(inner, [_TAIL, 1 - _TAIL]))) if len(inner) else 0
        return min(_MOST_SPAN * span / self.range, 1) or 1

    def _coarsened(self, fine: float, n_bytes: int, max_bytes: int) -> CompressedImage:
        """The finest step that fits. Size falls about as the step rises."""
        step, coarse, best = fine, 2 * LARGEST_STEP, None
        for count in range(_SIZE_TRIALS):
            step *= n_bytes / max(max_bytes * (1 + _NEAR_ENOUGH) / 2, 1)
            if not fine < step < coarse or count > _SIZE_TRIALS // 2:
                step = math.sqrt(fine * coarse)
            self._encoder.analyse(step)
            result = self._lossy(self._encoder.trial(step))
            if (n_bytes := result.nbytes) > max_bytes:
                fine = step
            else:
                coarse, best = step, result
            if _NEAR_ENOUGH * max_bytes <= n_bytes <= max_bytes or fine >= LARGEST_STEP:
                break
        return best or result

    @cached_property
    def _encoder(self) -> Encoder:
        return Encoder(self.backend, self.colours, self.limits)

    @cached_property
    def _exact(self) -> CompressedImage:
        vars(self).pop("_encoder", None)  # Its planes make room.
        return self._result("lossless", math.inf, lossless.pack(self.colours))

    def _lossy(self, trial: Trial) -> CompressedImage:
        return self._result("patches", self._psnr(trial.error), self._encoder.packed(trial))

    def _result(self, method: str, psnr: float, codes: bytes) -> CompressedImage:
        shape, dtype = tuple(self.image.shape), self.image.dtype.name
        return from_bytes(method, shape, dtype, psnr, codes, self.alpha)

    def _psnr(self, error: float) -> float:
        """Over all channels, among which alpha has no error."""
        if not error:
            return math.inf
        peak = 20 * (math.log10(images.peak_of(self.image)) - math.log10(self.range))
        return peak - 10 * math.log10(error * self.colours.size / self.image.size)
