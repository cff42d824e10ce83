"""Image compression. Each column of each colour channel is a sample."""

import math
from bisect import bisect_left
from typing import Any

import numpy as np

from gpuml.data.images import arrays as images
from gpuml.data.streaming.chunks import row_chunks
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.models._base import params
from gpuml.models.decomposition.initialisation import least_noise_var, solve
from gpuml.models.decomposition.null_directions import with_noise_held
from gpuml.models.decomposition.posterior import Settings
from gpuml.models.decomposition.spectrum import decompose, project
from gpuml.models.image import compressed_image as packing
from gpuml.models.image.compressed_image import CompressedImage
from gpuml.runtime.backend import Array, Backend, resolve, to_host

_ROUNDING_SHARE = 0.04  # of the error that the rank leaves, which costs 0.17 dB
_LEAST_LEVEL_ERROR = 0.002  # a mean squared error that rounding to whole levels removes
_LARGEST_CODE = 2**29


def compress_image(
    image: Any, rank: int | None = None, *, psnr: float | None = None, device: str | None = None
) -> CompressedImage:
    """Compress to `rank` components, or to the fewest that reach `psnr` dB, or with neither to
    those that the model can tell from noise. An image that has fewer is given fewer.

    `image` is (height, width) or (height, width, channels), of uint8, uint16, float32 or float64.
    """
    if rank is not None and psnr is not None:
        raise ValueError("Give a rank or a target PSNR, not both.")
    pixels = images.as_image(image)
    count = full_rank(pixels.shape)
    if rank is not None:
        count = params.whole_number("rank", rank, 1, count)
    if psnr is not None:
        psnr = params.real_number("psnr", psnr, 0)
    backend = resolve(device, None, pixels)
    with backend.activate():
        factors = _Factors(backend, backend.asarray(pixels), count)
        if psnr is not None:
            rank = factors.rank_reaching(psnr)
        return factors.compressed(factors.supported_rank() if rank is None else rank)


def full_rank(shape: tuple[int, ...]) -> int:
    return min(shape[0], shape[1] * images.colour_channels(shape))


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

    def supported_rank(self) -> int:
        if not len(self.strengths):
            return 0
        settings = with_noise_held(self.spectrum, Settings(len(self.spectrum.values)))
        return len(solve(self.spectrum, settings).prior_var)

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
            misses = self.backend.xp.subtract(restored[rows], self.colours[rows], dtype=np.float64)
            error += float(misses.ravel() @ misses.ravel())
        return 10 * math.log10(self.peak**2 * self.image.size / error) if error else math.inf
