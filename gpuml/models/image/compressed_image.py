"""An image as quantised factors, and how those are packed."""

import zlib
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml._persistence import Persistent
from gpuml.data.images import arrays as images
from gpuml.kernels.linalg.reconstruct import reconstruct
from gpuml.models.known_answers import resolve_for
from gpuml.runtime.backend import Array, Backend, HostArray, to_host


@documented()
@dataclass(frozen=True, eq=False)
class CompressedImage(Persistent):
    """What `compress_image` returns. `gpuml.save` writes it and `gpuml.load` reads it.

    The colours are the matrix ``(gains * left.T) @ right + mean[:, None]``, where `left` and
    `right` are integers.

    Parameters
    ----------
    shape : tuple of int
        The image's shape.
    dtype : str
        The name of its type.
    psnr : float
        Of `reconstruct()` against the original, in dB, over all channels. The peak is the range
        of the type; for floats it is 1 if they lie between 0 and 1, and otherwise their range.
    mean : ndarray of shape (height,)
        The mean of each row of pixels.
    gains : ndarray of shape (rank,)
        The scale of each component.
    codes : ndarray of uint8
        `left` and `right` side by side, delta-coded and deflated.
    alpha : ndarray of uint8
        The exact alpha channel, deflated, or nothing.

    Attributes
    ----------
    rank : int
        The number of components.
    nbytes : int
        The size of the arrays. A file adds about 1,400 bytes.

    Examples
    --------
    >>> import numpy as np, gpuml
    >>> gpuml.save(gpuml.compress_image(np.eye(8, dtype=np.uint8), rank=3), "image.gpuml")
    >>> gpuml.load("image.gpuml").reconstruct().shape
    (8, 8)
    """

    shape: tuple[int, ...]
    dtype: str
    psnr: float
    mean: HostArray = field(repr=False)
    gains: HostArray = field(repr=False)
    codes: HostArray = field(repr=False)
    alpha: HostArray = field(repr=False)

    @property
    def rank(self) -> int:
        return len(self.gains)

    @property
    def nbytes(self) -> int:
        return sum(array.nbytes for array in (self.mean, self.gains, self.codes, self.alpha))

    def reconstruct(self, device: str | None = None) -> HostArray:
        """Decompress the image.

        Parameters
        ----------
        $device

        Returns
        -------
        image : ndarray
            In its original shape and type.
        """
        backend = resolve_for(self, device, strict=False)
        with backend.activate():
            factors = (backend.asarray(array) for array in (self._codes(), self.gains, self.mean))
            colours = to_host(expand(backend, *factors, dtype=self.dtype))
        image: HostArray = images.from_planes([colours, *self._alpha()], self.shape)
        return image

    def check(self) -> None:
        """Raise if the fields, read from a file, contradict one another."""
        if not (type(self.shape) is tuple and all(type(size) is int for size in self.shape)):
            raise ValueError("its image has no valid shape")
        images.check_layout(self.shape, self.dtype)
        real = real_type(self.dtype)
        if not (
            isinstance(self.psnr, float)
            and self.mean.shape == self.shape[:1]
            and self.gains.ndim == 1
            and self.rank <= min(self.shape[0], self._n_samples())
            and all(a.dtype == real and np.isfinite(a).all() for a in (self.mean, self.gains))
        ):
            raise ValueError("its factors do not fit its image")
        self._codes()
        self._alpha()

    def _n_samples(self) -> int:
        return self.shape[1] * images.colour_channels(self.shape)

    def _codes(self) -> HostArray:
        shape = self.rank, self.shape[0] + self._n_samples()
        folded = _inflate(self.codes, shape, np.uint32)
        steps = (folded >> 1).astype(np.int32) ^ -(folded & 1).astype(np.int32)
        for part, stride in _runs(steps, self.shape):
            for first in range(stride):
                part[:, first::stride] = part[:, first::stride].cumsum(axis=1, dtype=np.int32)
        return steps

    def _alpha(self) -> list[HostArray]:
        if not images.has_alpha(self.shape):
            return []
        return [_inflate(self.alpha, self.shape[:2], self.dtype)]


def real_type(dtype: str) -> Any:
    """The type in which an image's factors are multiplied."""
    return np.float64 if dtype == "float64" else np.float32


def expand(backend: Backend, codes: Array, gains: Array, mean: Array, *, dtype: str) -> Array:
    """The matrix of colours."""
    left = backend.contiguous(codes[:, : len(mean)], gains.dtype) * gains[:, None]
    right = backend.contiguous(codes[:, len(mean) :], gains.dtype)
    return reconstruct(backend, left, right, mean, 0, dtype)


def pack_codes(codes: HostArray, shape: tuple[int, ...]) -> HostArray:
    """Factors change slowly along the image, so their steps are stored, with the sign in bit 0."""
    steps = codes.astype(np.int32)
    for part, stride in _runs(steps, shape):
        part[:, stride:] = part[:, stride:] - part[:, :-stride]
    return deflate(((steps << 1) ^ (steps >> 31)).view(np.uint32), zlib.Z_RLE)


def _runs(codes: HostArray, shape: tuple[int, ...]) -> list[tuple[HostArray, int]]:
    """Each factor, with the distance between its entries for neighbouring pixels."""
    return [(codes[:, : shape[0]], 1), (codes[:, shape[0] :], images.colour_channels(shape))]


def deflate(array: HostArray, strategy: int = zlib.Z_DEFAULT_STRATEGY) -> HostArray:
    """All lowest bytes come first, then the next, since each place has its own statistics."""
    cells = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1, 1)
    packer = zlib.compressobj(strategy=strategy)
    packed = packer.compress(cells.view(np.uint8).T.tobytes()) + packer.flush()
    return np.frombuffer(packed, np.uint8)


def _inflate(packed: HostArray, shape: tuple[int, ...], dtype: Any) -> HostArray:
    stored = np.dtype(dtype).newbyteorder("<")
    count = shape[0] * shape[1]
    unpacker = zlib.decompressobj()
    content = unpacker.decompress(packed.tobytes(), count * stored.itemsize + 1)
    if len(content) != count * stored.itemsize or not unpacker.eof:
        raise ValueError("its packed values do not fit its image")
    cells = np.frombuffer(content, np.uint8).reshape(stored.itemsize, count).T
    return np.frombuffer(cells.tobytes(), stored).reshape(shape).astype(dtype, copy=False)
