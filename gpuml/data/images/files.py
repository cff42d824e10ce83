"""Image files: TIFF through tifffile, `.npy` through NumPy, and the rest through Pillow."""

import io
import struct
import warnings
from pathlib import Path
from typing import BinaryIO

import numpy as np
import tifffile
from PIL import Image, UnidentifiedImageError

from gpuml.data.images import arrays as images
from gpuml.data.images.decoding import ImageFile, decode_picture, decode_tiff
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

_FORMATS = {".png": "PNG", ".tif": "TIFF", ".tiff": "TIFF", ".jpg": "JPEG", ".jpeg": "JPEG"}
_FORMATS |= {".bmp": "BMP", ".npy": "NPY"}
_TIFF_SIGNATURES = (b"II*\0", b"II+\0", b"MM\0*", b"MM\0+")  # either byte order, and BigTIFF
_JPEG_QUALITY = 95


def read_image(path: Path) -> ImageFile:
    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Ours is the limit.
        try:
            if path.suffix.lower() == ".npy":
                return ImageFile(np.asarray(np.load(path, mmap_mode="r")), [])
            content = stream if stream.seekable() else io.BytesIO(stream.read())
            is_tiff = content.read(4) in _TIFF_SIGNATURES
            content.seek(0)
            return (
                decode_tiff(content, "it") if is_tiff else decode_picture(Image.open(content), "it")
            )
        except UnidentifiedImageError:
            raise ValueError(f"{path} is not an image of a kind that Pillow reads.") from None
        except Image.DecompressionBombError:
            limit = limits.MAX_IMAGE_PIXELS
            raise ValueError(f"Too many pixels in {path}: the limit is {limit:,}.") from None
        except (
            OSError,
            ValueError,
            SyntaxError,
            EOFError,
            RuntimeError,
            IndexError,
            struct.error,
        ) as error:
            raise ValueError(f"{path} cannot be read: {str(error).rstrip('.')}.") from None


def format_of(path: Path) -> str:
    """The format that an output's name asks for."""
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{path} must end in one of {', '.join(_FORMATS)}.")
    return _FORMATS[path.suffix.lower()]


def check_format_holds(path: Path, shape: tuple[int, ...], dtype: str) -> None:
    able = ["NPY", "TIFF"]
    if dtype == "uint8":
        able += ["PNG"] + ["JPEG", "BMP"] * (not images.has_alpha(shape))
    elif dtype == "uint16" and np.prod(shape[2:]) == 1:
        able.append("PNG")
    if format_of(path) not in able:
        suffixes = ", ".join(suffix for suffix, name in _FORMATS.items() if name in able)
        raise ValueError(
            f"{path} cannot hold a {dtype} image of shape {shape} without loss. Use {suffixes}."
        )


def write_image(image: HostArray, path: Path, stream: BinaryIO) -> None:
    """In the format that `path` names, which `check_format_holds` has accepted."""
    name, pixels = format_of(path), image[:, :, 0] if image.shape[2:] == (1,) else image
    if name == "NPY":
        np.save(stream, image)
    elif name == "TIFF":
        tifffile.imwrite(
            content := io.BytesIO(),  # It seeks, which a pipe cannot.
            pixels,
            photometric="rgb" if images.colour_channels(image.shape) == 3 else "minisblack",
            extrasamples=["unassalpha"] * images.has_alpha(image.shape),
            metadata=None,
        )
        stream.write(content.getbuffer())
    else:
        Image.fromarray(pixels).save(stream, name, quality=_JPEG_QUALITY)  # Only JPEG has one.


def read_mask(path: Path) -> ImageFile:
    """True where a picture is not black. In a lossy file it takes half the brightest value, so
    that ripples do not count."""
    mask = (file := read_image(path)).pixels
    images.check_layout(mask.shape, "uint8")
    if images.has_alpha(mask.shape):
        if np.ptp(mask[:, :, -1]):
            raise ValueError(
                f"{path} has transparency, which could mean either thing. Paint the missing "
                "pixels white on black."
            )
        mask = mask[:, :, :-1]
    mask = mask.reshape(*mask.shape[:2], -1)
    is_set = mask > mask.max() / 2 if file.is_lossy else mask != 0
    return file._replace(pixels=np.asarray(is_set.any(axis=2)))
