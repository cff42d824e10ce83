"""Images as arrays: (height, width), or (height, width, channels) with any alpha last."""

import math
from typing import Any

import numpy as np

from gpuml._warnings import warn
from gpuml.data.validation import as_array
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, namespace_of

DTYPES = ("uint8", "uint16", "float32", "float64")


def as_image(image: Any) -> Array:
    """An array or a Pillow image as an array of one of DTYPES, on its own device."""
    if hasattr(image, "getexif"):
        from gpuml.data.images.decoding import decode_picture

        image, notes, *_ = decode_picture(image, "The image")
        for note in notes:
            warn(note)
    pixels = as_array(image, "image")
    check_layout(pixels.shape, pixels.dtype.name)
    return pixels


def check_layout(shape: tuple[int, ...], dtype: str) -> None:
    if len(shape) not in (2, 3) or min(shape) < 1 or math.prod(shape[2:]) > 4:
        raise ValueError(
            "An image must be an array of shape (height, width) or (height, width, channels), with "
            f"1 to 4 channels, but the shape is {shape}."
        )
    if dtype not in DTYPES:
        raise ValueError(f"An image must be of {', '.join(DTYPES)}, not {dtype}. Use astype.")
    limits.refuse_above(limits.MAX_IMAGE_PIXELS, shape[0] * shape[1], "pixels")


def colour_channels(shape: tuple[int, ...]) -> int:
    return 3 if math.prod(shape[2:]) > 2 else 1


def has_alpha(shape: tuple[int, ...]) -> bool:
    return math.prod(shape[2:]) in (2, 4)


def planes(image: Array) -> list[Array]:
    """The colours as one matrix (height, width x channels), and then any alpha."""
    if not has_alpha(image.shape):
        return [image.reshape(len(image), -1)]
    return [image[:, :, :-1].reshape(len(image), -1), image[:, :, -1]]


def from_planes(parts: list[Array], shape: tuple[int, ...]) -> Array:
    if len(parts) == 1:
        return parts[0].reshape(shape)
    return namespace_of(parts[0]).concatenate([p.reshape(*shape[:2], -1) for p in parts], axis=2)


def refuse_non_finite_pixels(image: Array) -> None:
    if image.dtype.kind == "f" and (bad := ~namespace_of(image).isfinite(image)).any():
        row, column = np.unravel_index(int(bad.argmax()), image.shape)[:2]
        raise ValueError(f"The image has NaN or infinity in row {row}, column {column}.")


def peak_of(image: Array) -> float:
    """The range that PSNR is measured against: the type's, or for floats 1 if they lie between
    0 and 1, and otherwise their own."""
    if image.dtype.kind != "f":
        return float(np.iinfo(image.dtype).max)
    low, high = float(image.min()), float(image.max())
    return 1.0 if 0 <= low <= high <= 1 or low == high else high - low
