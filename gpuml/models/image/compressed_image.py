"""A compressed image, by whichever method."""

from dataclasses import dataclass, field

import numpy as np

from gpuml._docstrings import documented
from gpuml._persistence import Persistent
from gpuml.data.images import arrays as images
from gpuml.models.image import lossless, whole_image
from gpuml.models.image.patch_codec import decoder, layout
from gpuml.models.known_answers import resolve_for
from gpuml.runtime.backend import HostArray, to_host


@documented()
@dataclass(frozen=True, eq=False)
class CompressedImage(Persistent):
    """What `compress_image` returns. `gpuml.save` writes it and `gpuml.load` reads it.

    Parameters
    ----------
    shape : tuple of int
        The image's shape.
    dtype : str
        The name of its type.
    psnr : float
        Of `reconstruct()` against the original, in dB, over all channels. The peak is the range
        of the type; for floats it is 1 if they lie between 0 and 1, and otherwise their range.
    mean : ndarray
        For the whole-image model, the mean of each row of pixels. Otherwise empty.
    gains : ndarray
        For the whole-image model, the scale of each component. Otherwise empty.
    codes : ndarray of uint8
        The coded colours.
    alpha : ndarray of uint8
        The exact alpha channel, coded, or nothing.
    method : {"whole", "patches", "lossless"}, default="whole"
        The whole-image model that `rank` asks for, the patch model, or exact coding.

    Attributes
    ----------
    rank : int
        The number of components: for the patch model, the most that any patch uses, and for
        exact coding, the full rank.
    nbytes : int
        The size of the arrays. A file adds 31 bytes, or about 1,400 for the whole-image model.

    Examples
    --------
    >>> import numpy as np, gpuml
    >>> gpuml.save(gpuml.compress_image(np.eye(8, dtype=np.uint8)), "image.gpuml")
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
    method: str = "whole"

    @property
    def rank(self) -> int:
        if self.method == "patches":
            return self._patches().rank
        return len(self.gains) if self.method == "whole" else whole_image.full_rank(self.shape)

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
            if self.method == "whole":
                factors = map(backend.asarray, (self._factors(), self.gains, self.mean))
                colours = to_host(whole_image.expand(backend, *factors, dtype=self.dtype))
            elif self.method == "patches":
                colours = decoder.decode(backend, self._patches(), self.shape)
            else:
                colours = self._exact_colours()
        image: HostArray = images.from_planes([colours, *self._alpha()], self.shape)
        return image

    def check(self) -> None:
        """Raise if the fields, read from a file, contradict one another."""
        if not (type(self.shape) is tuple and all(type(size) is int for size in self.shape)):
            raise ValueError("its image has no valid shape")
        images.check_layout(self.shape, self.dtype)
        readers = {
            "whole": self._factors,
            "patches": self._patches,
            "lossless": self._exact_colours,
        }
        if self.method not in readers or not isinstance(self.psnr, float):
            raise ValueError("its image has no valid method or PSNR")
        readers[self.method]()
        self._alpha()

    def _factors(self) -> HostArray:
        real = whole_image.real_type(self.dtype)
        if not (
            self.mean.shape == self.shape[:1]
            and self.gains.ndim == 1
            and self.rank <= whole_image.full_rank(self.shape)
            and all(a.dtype == real and np.isfinite(a).all() for a in (self.mean, self.gains))
        ):
            raise ValueError("its factors do not fit its image")
        return whole_image.unpack_codes(self.codes, self.rank, self.shape)

    def _patches(self) -> layout.Contents:
        return layout.unpack(self.codes.tobytes(), self.shape, self.dtype)

    def _exact_colours(self) -> HostArray:
        shape = *self.shape[:2], images.colour_channels(self.shape)
        return lossless.unpack(self.codes.tobytes(), shape, self.dtype)

    def _alpha(self) -> list[HostArray]:
        if not images.has_alpha(self.shape):
            return []
        if self.method == "whole":
            return [whole_image.inflate(self.alpha, self.shape[:2], self.dtype)]
        return [lossless.unpack(self.alpha.tobytes(), self.shape[:2], self.dtype)]


def from_bytes(
    method: str, shape: tuple[int, ...], dtype: str, psnr: float, codes: bytes, alpha: bytes
) -> CompressedImage:
    """For the methods that have no factors."""
    colours, opacities = np.frombuffer(codes, np.uint8), np.frombuffer(alpha, np.uint8)
    return CompressedImage(shape, dtype, psnr, np.zeros(0), np.zeros(0), colours, opacities, method)
