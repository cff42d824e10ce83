"""Image files, read and written by Pillow, and `.npy` files for what Pillow cannot hold."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from gpuml.data.images import arrays as images
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

_TIFF = rb"II[*+]\x00|MM\x00[*+]"  # either byte order, and BigTIFF
# suffix: (Pillow's format, a regular expression for the start of such a file)
_FORMATS = {
    ".png": ("PNG", b"\x89PNG"),
    ".tif": ("TIFF", _TIFF),
    ".tiff": ("TIFF", _TIFF),
    ".jpg": ("JPEG", b"\xff\xd8"),
    ".jpeg": ("JPEG", b"\xff\xd8"),
    ".bmp": ("BMP", b"BM"),
    ".npy": ("NPY", b"\x93NUMPY"),
}
_EIGHT_BIT_MODES = ("L", "LA", "RGB", "RGBA", "CMYK")
_BITS_PER_SAMPLE = 258  # a TIFF tag
_ORIENTATION = 274  # an EXIF tag
# Its values: whether the stored pixels are transposed, and then the steps along rows and columns.
_TURNS = {
    1: (False, 1, 1),
    2: (False, 1, -1),
    3: (False, -1, -1),
    4: (False, -1, 1),
    5: (True, 1, 1),
    6: (True, 1, -1),
    7: (True, -1, -1),
    8: (True, -1, 1),
}
_JPEG_QUALITY = 95
_LOSSY = ("JPEG", "MPO", "JPEG2000", "AVIF")


def read_image(path: Path) -> tuple[HostArray, list[str]]:
    """The pixels, upright, and notes on what else the file held."""
    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Ours is the limit.
        try:
            if path.suffix.lower() == ".npy":
                return np.asarray(np.load(path, mmap_mode="r")), []
            with Image.open(stream) as picture:
                return pixels_of(picture, "it"), _notes(picture)
        except UnidentifiedImageError:
            raise ValueError(f"{path} is not an image of a kind that Pillow reads.") from None
        except Image.DecompressionBombError:
            limit = limits.MAX_IMAGE_PIXELS
            raise ValueError(f"Too many pixels in {path}: the limit is {limit:,}.") from None
        except (OSError, ValueError, SyntaxError, EOFError) as error:
            raise ValueError(f"{path} cannot be read: {str(error).rstrip('.')}.") from None


def pixels_of(picture: Any, name: str) -> HostArray:
    """A Pillow image as grey or RGB values, with alpha if it has transparency."""
    limits.refuse_above(limits.MAX_IMAGE_PIXELS, picture.width * picture.height, "pixels")
    # A camera's MPO file is a JPEG with previews attached.
    if getattr(picture, "n_frames", 1) > 1 and picture.format != "MPO":
        raise ValueError(f"{name} has {picture.n_frames} frames; save one of them as an image.")
    if picture.mode in _EIGHT_BIT_MODES and _is_stored_deeper(picture):
        raise ValueError(
            f"{name} has 16-bit colour or alpha, of which Pillow would keep 8 bits; give its "
            "pixels as an array, or as a .npy file."
        )
    picture = ImageOps.exif_transpose(picture)
    if picture.mode.startswith("I"):
        values = np.asarray(picture)
        if values.min() < 0 or values.max() > 65_535:
            raise ValueError(f"{name} has integers outside 0 to 65,535.")
        if "transparency" in picture.info:
            values = np.dstack([values, 65_535 * (values != picture.info["transparency"])])
        return values.astype(np.uint16)
    if picture.mode != "F":
        colours = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        picture = picture.convert(colours + "A" * picture.has_transparency_data)
    return np.asarray(picture)


def _is_stored_deeper(picture: Any) -> bool:
    """What Pillow itself has read from the header. It gives no warning when it drops bits."""
    if max(getattr(picture, "tag_v2", {}).get(_BITS_PER_SAMPLE, (8,))) > 8:
        return True
    return any(
        ";16B" in str(tile.args) or (tile.codec_name.startswith("ppm") and tile.args[-1] > 255)
        for tile in getattr(picture, "tile", ())
    )


def _notes(picture: Any) -> list[str]:
    notes = []
    if picture.mode in ("CMYK", "LAB"):
        notes.append(f"The image is converted from {picture.mode} to RGB.")
    if picture.info.get("icc_profile"):
        notes.append("The image's colour profile is not kept.")
    return notes


def signature_for(path: Path) -> bytes:
    """A pattern for the start of a file of the format that the name asks for."""
    if path.suffix.lower() not in _FORMATS:
        raise ValueError(f"{path} must end in one of {', '.join(_FORMATS)}.")
    return _FORMATS[path.suffix.lower()][1]


def check_format_holds(path: Path, shape: tuple[int, ...], dtype: str) -> None:
    is_grey = np.prod(shape[2:]) == 1
    able = ["NPY"]
    if dtype == "uint8":
        able += ["TIFF", "PNG"] + ["JPEG", "BMP"] * (not images.has_alpha(shape))
    elif is_grey:
        able += {"uint16": ["TIFF", "PNG"], "float32": ["TIFF"]}.get(dtype, [])
    if _FORMATS[path.suffix.lower()][0] not in able:
        suffixes = ", ".join(suffix for suffix, (name, _) in _FORMATS.items() if name in able)
        raise ValueError(
            f"{path} cannot hold a {dtype} image of shape {shape} without loss. Use {suffixes}."
        )


def write_image(image: HostArray, path: Path, stream: BinaryIO) -> None:
    """In the format that `path` names, which `check_format_holds` has accepted."""
    name = _FORMATS[path.suffix.lower()][0]
    if name == "NPY":
        np.save(stream, image)
    else:
        picture = Image.fromarray(image[:, :, 0] if image.shape[2:] == (1,) else image)
        picture.save(stream, name, **({"quality": _JPEG_QUALITY} if name == "JPEG" else {}))


def read_mask(path: Path) -> HostArray:
    """True where a picture is not black. In a lossy file it takes half the brightest value, so
    that ripples do not count."""
    mask, _ = read_image(path)
    images.check_layout(mask.shape, "uint8")
    if images.has_alpha(mask.shape):
        if np.ptp(mask[:, :, -1]):
            raise ValueError(
                f"{path} has transparency, which could mean either thing. Paint the missing "
                "pixels white on black."
            )
        mask = mask[:, :, :-1]
    mask = mask.reshape(*mask.shape[:2], -1)
    return np.asarray((mask > mask.max() / 2 if _is_lossy(path) else mask != 0).any(axis=2))


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    """A file that `read_image` has accepted, for its header."""
    with path.open("rb") as stream, warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        with Image.open(stream) as picture:
            yield picture


def _is_lossy(path: Path) -> bool:
    if path.suffix.lower() == ".npy":
        return False
    with _opened(path) as picture:
        if picture.format != "WEBP":
            return picture.format in _LOSSY or "jpeg" in str(picture.info.get("compression"))
    # WebP is either, and Pillow does not tell: the name of the pixels' chunk does.
    content, at = path.read_bytes(), 12
    while (name := content[at : at + 4]) not in (b"VP8L", b"VP8 ", b""):
        at += 8 + (int.from_bytes(content[at + 4 : at + 8], "little") + 1) // 2 * 2
    return name != b"VP8L"


def orientation_of(path: Path) -> int:
    """The EXIF value by which `read_image` turns a file. 1 leaves it as it is stored."""
    if path.suffix.lower() == ".npy":
        return 1
    with _opened(path) as picture:
        value = picture.getexif().get(_ORIENTATION)
    return int(value) if value in _TURNS else 1


def reoriented(pixels: HostArray, old: int, new: int) -> HostArray:
    """Pixels that were turned by one EXIF value, as another would have turned them."""
    is_transposed, down, across = _TURNS[old]
    stored = pixels[::down, ::across].swapaxes(0, int(is_transposed))
    is_transposed, down, across = _TURNS[new]
    return stored.swapaxes(0, int(is_transposed))[::down, ::across]
