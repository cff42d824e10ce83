"""An image as quantised factors of low rank. Each column of each colour channel is a sample."""

import math
import zlib
from typing import Any

import numpy as np

from gpuml.data.images import arrays as images
from gpuml.data.streaming.chunks import row_chunks
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.linalg.reconstruct import reconstruct
from gpuml.models.decomposition.initialisation import least_noise_var, solve
from gpuml.models.decomposition.posterior import Settings
from gpuml.models.decomposition.spectrum import decompose, project
from gpuml.models.image.lossless import byte_planes, from_byte_planes
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_ROUNDING_SHARE = 0.04  # of the error that the rank leaves, which costs 0.17 dB
_LEAST_LEVEL_ERROR = 0.002  # a mean squared error that rounding to whole levels removes
_LARGEST_CODE = 2**29


def full_rank(shape: tuple[int, ...]) -> int:
    return min(shape[0], shape[1] * images.colour_channels(shape))


class Factors:
    """The model's fit with the noise held low. It has a closed form, so it needs no iteration."""

    def __init__(self, backend: Backend, image: Array, count: int) -> None:
        self.backend, self.image, self.peak = backend, image, images.peak_of(image)
        self.colours, *self.alpha = images.planes(image)
        self.real = real_type(image.dtype.name)
        self.samples = self.colours.T.astype(self.real, order="C")
        self.spectrum = decompose(ChunkedRows.of_matrix(backend, self.samples), count, seed=0)
        solution = solve(self.spectrum, Settings(count, noise_var=least_noise_var(self.spectrum)))
        self.strengths = solution.weight_norms * solution.score_norms

    def fields(self, rank: int) -> dict[str, Any]:
        """Those of a `CompressedImage`."""
        codes, gains, mean = self._quantised(min(rank, len(self.strengths)))
        return {
            "psnr": self._psnr(codes, gains, mean),
            "mean": to_host(mean),
            "gains": to_host(gains),
            "codes": _pack_codes(to_host(codes), self.image.shape),
            "alpha": _deflate(to_host(self.alpha[0])) if self.alpha else np.zeros(0, np.uint8),
        }

    def _quantised(self, rank: int) -> tuple[Array, Array, Array]:
        """Codes, gains and mean. Both factors of a component are scaled to its singular value, so
        that an error in any entry costs the same, and one step size is best for all."""
        backend, spectrum, strengths = self.backend, self.spectrum, self.strengths[:rank]
        axes = spectrum.axes[:rank]
        factors = backend.xp.zeros((0, sum(self.colours.shape)))
        if rank:
            scores = project(ChunkedRows.of_matrix(backend, self.samples), spectrum.mean, axes)
            lengths = backend.asarray(strengths)[:, None]
            factors = backend.xp.concatenate([lengths * axes, scores.T], axis=1)
        allowed = _ROUNDING_SHARE * spectrum.energy_beyond(rank)
        if self.image.dtype.kind != "f":
            allowed = max(allowed, _LEAST_LEVEL_ERROR * self.colours.size)
        step = math.sqrt(12 * allowed / max(rank * factors.shape[1], 1))
        step = max(step, spectrum.values[0] / _LARGEST_CODE)
        codes = backend.xp.rint(factors / step).astype(np.int32)
        gains = backend.asarray(step * (step / spectrum.values[:rank]), self.real)
        return codes, gains, spectrum.mean.astype(self.real)

    def _psnr(self, codes: Array, gains: Array, mean: Array) -> float:
        restored = expand(self.backend, codes, gains, mean, dtype=self.image.dtype.name)
        error = 0.0
        for rows in row_chunks(self.backend, len(restored), 16 * restored.shape[1]):
            errors = self.backend.xp.subtract(restored[rows], self.colours[rows], dtype=np.float64)
            error += float(errors.ravel() @ errors.ravel())
        return 10 * math.log10(self.peak**2 * self.image.size / error) if error else math.inf


def real_type(dtype: str) -> Any:
    """The type in which an image's factors are multiplied."""
    return np.float64 if dtype == "float64" else np.float32


def expand(backend: Backend, codes: Array, gains: Array, mean: Array, *, dtype: str) -> Array:
    """The matrix of colours."""
    left = backend.contiguous(codes[:, : len(mean)], gains.dtype) * gains[:, None]
    right = backend.contiguous(codes[:, len(mean) :], gains.dtype)
    return reconstruct(backend, left, right, mean, 0, dtype)


def _pack_codes(codes: HostArray, shape: tuple[int, ...]) -> HostArray:
    """Factors change slowly along the image, so their steps are stored, with the sign in bit 0."""
    steps = codes.astype(np.int32)
    for part, stride in _runs(steps, shape):
        part[:, stride:] = part[:, stride:] - part[:, :-stride]
    return _deflate(((steps << 1) ^ (steps >> 31)).view(np.uint32), zlib.Z_RLE)


def _runs(codes: HostArray, shape: tuple[int, ...]) -> list[tuple[HostArray, int]]:
    """Each factor, with the distance between its entries for neighbouring pixels."""
    return [(codes[:, : shape[0]], 1), (codes[:, shape[0] :], images.colour_channels(shape))]


def unpack_codes(packed: HostArray, rank: int, shape: tuple[int, ...]) -> HostArray:
    n_samples = shape[1] * images.colour_channels(shape)
    folded = inflate(packed, (rank, shape[0] + n_samples), np.uint32)
    steps = (folded >> 1).astype(np.int32) ^ -(folded & 1).astype(np.int32)
    for part, stride in _runs(steps, shape):
        for first in range(stride):
            part[:, first::stride] = part[:, first::stride].cumsum(axis=1, dtype=np.int32)
    return steps


def _deflate(array: HostArray, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> HostArray:
    packer = zlib.compressobj(strategy=strategy)
    return np.frombuffer(packer.compress(byte_planes(array)) + packer.flush(), np.uint8)


def inflate(packed: HostArray, shape: tuple[int, ...], dtype: Any) -> HostArray:
    n_bytes, unpacker = math.prod(shape) * np.dtype(dtype).itemsize, zlib.decompressobj()
    content = unpacker.decompress(packed.tobytes(), n_bytes + 1)
    if len(content) != n_bytes or not unpacker.eof:
        raise ValueError("its packed values do not fit its image")
    return from_byte_planes(content, shape, dtype)
