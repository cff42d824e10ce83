"""Image compression. Each column of each colour channel is a sample."""

import math
from bisect import bisect_left, bisect_right
from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml._warnings import warn
from gpuml.data.images import arrays as images
from gpuml.data.streaming.chunks import row_chunks
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.models._base import params
from gpuml.models.decomposition.initialisation import least_noise_var, solve
from gpuml.models.decomposition.noise import with_noise_held
from gpuml.models.decomposition.posterior import Settings
from gpuml.models.decomposition.spectrum import decompose, project
from gpuml.models.image import compressed_image as packing
from gpuml.models.image.compressed_image import CompressedImage
from gpuml.models.known_answers import resolve_for
from gpuml.runtime.backend import Array, Backend, HostArray, to_host, where_it_lies

_ROUNDING_SHARE = 0.04  # of the error that the rank leaves, which costs 0.17 dB
_LEAST_LEVEL_ERROR = 0.002  # a mean squared error that rounding to whole levels removes
_LARGEST_CODE = 2**29
_FEW_BYTES, _POOR_PSNR = 4096, 25.0


@documented()
def compress_image(
    image: Any,
    rank: int | None = None,
    *,
    psnr: float | None = None,
    max_bytes: int | None = None,
    device: str | None = None,
) -> CompressedImage:
    """Compress an image to a few quantised principal components.

    Each column of each colour channel is a sample, and alpha is kept exactly. By default the rank
    is the one that `VariationalPCA` finds, lowered until the result takes at most half the bytes of
    lossless coding (or 4 KiB). It warns if that leaves under 25 dB.

    Parameters
    ----------
    image : array-like or PIL.Image.Image
        Of shape (height, width) or (height, width, 1 to 4 channels), and of uint8, uint16,
        float32 or float64. A second or fourth channel is alpha.
    rank : int or None, default=None
        The number of components. An image that has fewer is given fewer.
    psnr : float or None, default=None
        Instead of `rank`, the quality to reach with the fewest components, in dB.
    max_bytes : int or None, default=None
        Instead of either, a further limit on the default's `nbytes`. The rows' means and alpha
        are kept even if they exceed it.
    $device

    Returns
    -------
    compressed : CompressedImage
        `gpuml.save` writes it, and its `reconstruct` method gives the image back.

    Examples
    --------
    >>> import numpy as np, gpuml
    >>> image = np.outer(np.arange(16), np.arange(12)).astype(np.uint8)
    >>> gpuml.compress_image(image, psnr=40).rank
    1
    """
    given = {"a rank": rank, "a target PSNR": psnr, "max_bytes": max_bytes}
    if len(names := [name for name, value in given.items() if value is not None]) > 1:
        raise ValueError(f"Give {names[0]} or {names[1]}, not both.")
    with where_it_lies(image):
        pixels = images.as_image(image)
    count = full_rank(pixels.shape)
    if rank is not None:
        count = params.whole_number("rank", rank, 1, count)
    if psnr is not None:
        psnr = params.real_number("psnr", psnr, 0)
    if max_bytes is not None:
        max_bytes = params.whole_number("max_bytes", max_bytes, 0)
    backend = resolve_for(compress_image, device, None, pixels)
    with backend.activate():
        factors = _Factors(backend, backend.asarray(pixels), count)
        if psnr is not None:
            rank = factors.rank_reaching(psnr)
        return (
            factors.smaller_than_lossless(max_bytes) if rank is None else factors.compressed(rank)
        )


def full_rank(shape: tuple[int, ...]) -> int:
    return min(shape[0], shape[1] * images.colour_channels(shape))


def _lossless_bytes(image: HostArray) -> int:
    """About a PNG's size: the differences between neighbouring rows, deflated."""
    return len(packing.deflate(np.diff(image.view(f"u{image.itemsize}"), axis=0)))


class _Factors:
    """The model's fit with the noise held low. It has a closed form, so it needs no iteration."""

    def __init__(self, backend: Backend, image: Array, count: int) -> None:
        images.refuse_non_finite_pixels(image)
        self.backend, self.image, self.peak = backend, image, images.peak_of(image)
        self.colours, *self.alpha = images.planes(image)
        self.real = packing.real_type(image.dtype.name)
        self.samples = self.colours.T.astype(self.real, order="C")
        self.spectrum = decompose(ChunkedRows.of_matrix(backend, self.samples), count, seed=0)
        solution = solve(self.spectrum, Settings(count, noise_var=least_noise_var(self.spectrum)))
        self.strengths = solution.weight_norms * solution.score_norms
        self.factors = backend.xp.zeros((0, sum(self.colours.shape)))

    def smaller_than_lossless(self, max_bytes: int | None) -> CompressedImage:
        """At the rank that the model finds, or the highest that fits. A smooth picture has almost
        no noise, so by itself the model would keep about as many numbers as there are pixels."""
        if not len(self.strengths):
            return self.compressed(0)
        settings = with_noise_held(self.spectrum, Settings(len(self.spectrum.values)))
        result = self.compressed(len(solve(self.spectrum, settings).prior_var))
        limit = max(_lossless_bytes(to_host(self.image)) // 2, _FEW_BYTES) + len(result.alpha) // 2
        limit = limit if max_bytes is None else min(limit, max_bytes)
        if result.nbytes > limit:
            rank = bisect_right(
                range(1, result.rank), limit, key=lambda r: self.compressed(r).nbytes
            )
            result = self.compressed(rank)
            if result.psnr < _POOR_PSNR:
                warn(
                    f"In {limit:,} bytes this image keeps only {result.psnr:.1f} dB. Give a "
                    "rank or a PSNR, or use a lossless format."
                )
        return result

    def rank_reaching(self, psnr: float) -> int:
        def reaches(rank: int) -> bool:
            return self._psnr(*self._quantised(rank)) >= psnr

        # Doubling first keeps the trials near the answer, which is mostly far below full rank.
        most, low, high = len(self.strengths), 0, 1
        while not reaches(high := min(high, most)):
            if high == most:
                best = self._psnr(*self._quantised(most))
                raise ValueError(f"{psnr:g} dB is out of reach: full rank gives {best:.1f} dB.")
            low, high = high + 1, 2 * high
        return bisect_left(range(high), True, low, key=reaches)

    def compressed(self, rank: int) -> CompressedImage:
        codes, gains, mean = self._quantised(min(rank, len(self.strengths)))
        shape = tuple(self.image.shape)
        return CompressedImage(
            shape=shape,
            dtype=self.image.dtype.name,
            psnr=self._psnr(codes, gains, mean),
            mean=to_host(mean),
            gains=to_host(gains),
            codes=packing.pack_codes(to_host(codes), shape),
            alpha=packing.deflate(to_host(self.alpha[0])) if self.alpha else np.zeros(0, np.uint8),
        )

    def _quantised(self, rank: int) -> tuple[Array, Array, Array]:
        """Codes, gains and mean. Both factors of a component are scaled to its singular value, so
        that an error in any entry costs the same, and one step size is best for all."""
        backend, spectrum, strengths = self.backend, self.spectrum, self.strengths[:rank]
        if rank > len(self.factors):
            axes = spectrum.axes[len(self.factors) : rank]
            scores = project(ChunkedRows.of_matrix(backend, self.samples), spectrum.mean, axes)
            lengths = backend.asarray(strengths[len(self.factors) :])
            more = backend.xp.concatenate([lengths[:, None] * axes, scores.T], axis=1)
            self.factors = backend.xp.concatenate([self.factors, more])
        allowed = _ROUNDING_SHARE * spectrum.energy_beyond(rank)
        if self.image.dtype.kind != "f":
            allowed = max(allowed, _LEAST_LEVEL_ERROR * self.colours.size)
        step = math.sqrt(12 * allowed / max(rank * self.factors.shape[1], 1))
        step = max(step, spectrum.values[0] / _LARGEST_CODE)
        codes = backend.xp.rint(self.factors[:rank] / step).astype(np.int32)
        gains = backend.asarray(step * (step / spectrum.values[:rank]), self.real)
        return codes, gains, spectrum.mean.astype(self.real)

    def _psnr(self, codes: Array, gains: Array, mean: Array) -> float:
        restored = packing.expand(self.backend, codes, gains, mean, dtype=self.image.dtype.name)
        error = 0.0
        for rows in row_chunks(self.backend, len(restored), 16 * restored.shape[1]):
            errors = self.backend.xp.subtract(restored[rows], self.colours[rows], dtype=np.float64)
            error += float(errors.ravel() @ errors.ravel())
        return 10 * math.log10(self.peak**2 * self.image.size / error) if error else math.inf
