"""From a Pillow image or a TIFF file to upright grey or RGB pixels, with any alpha last."""

from typing import IO, Any, NamedTuple

import numpy as np
from PIL import Image

from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

_EIGHT_BIT_MODES = ("L", "LA", "RGB", "RGBA", "CMYK")
_LOSSY = ("JPEG", "MPO", "JPEG2000", "AVIF")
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


class ImageFile(NamedTuple):
    pixels: HostArray
    """Upright."""
    notes: list[str]
    """On what else the file held."""
    orientation: int = 1
    """The EXIF value by which the stored pixels were turned."""
    is_lossy: bool = False


def decode_picture(picture: Any, name: str) -> ImageFile:
    """`name` stands for the image in errors."""
    if picture.format == "TIFF" and picture.tile:  # It is not loaded, so the file is what counts.
        picture.fp.seek(0)
        return decode_tiff(picture.fp, name)
    limits.refuse_above(limits.MAX_IMAGE_PIXELS, picture.width * picture.height, "pixels")
    # A camera's MPO file is a JPEG with previews attached.
    _refuse_frames(1 if picture.format == "MPO" else getattr(picture, "n_frames", 1), name)
    if picture.mode in _EIGHT_BIT_MODES and _is_stored_deeper(picture):
        raise ValueError(
            f"{name} has 16-bit colour or alpha, of which Pillow would keep 8 bits; give its "
            "pixels as an array, or as a TIFF or .npy file."
        )
    is_lossy = picture.format in _LOSSY or (picture.format == "WEBP" and _is_lossy_webp(picture.fp))
    notes = _notes(picture.mode, "icc_profile" in picture.info)
    picture.load()
    orientation = picture.getexif().get(_ORIENTATION)
    if picture.mode.startswith("I"):
        pixels = _as_uint16(np.asarray(picture), name)
        if "transparency" in picture.info:
            pixels = np.dstack(
                [pixels, np.uint16(65_535) * (pixels != picture.info["transparency"])]
            )
    elif picture.mode == "F":
        pixels = np.asarray(picture)
    else:
        colours = "L" if picture.mode in ("1", "L", "LA") else "RGB"
        pixels = np.asarray(picture.convert(colours + "A" * picture.has_transparency_data))
    return _upright(pixels, notes, orientation, is_lossy)


def decode_tiff(stream: IO[bytes], name: str) -> ImageFile:
    """tifffile gives the samples as they are stored, and the tags say what they mean."""
    import tifffile

    with tifffile.TiffFile(stream, name="image.tif") as tiff:
        pages: list[Any] = [page.aspage() for page in tiff.pages]
        if not pages:
            raise ValueError(f"{name} is truncated, or holds no image.")
        page, *others = [one for one in pages if not (one.is_reduced or one.is_mask)] or pages[:1]
        _refuse_frames(page.imagedepth + len(others), name)
        limits.refuse_above(limits.MAX_IMAGE_PIXELS, page.imagewidth * page.imagelength, "pixels")
        limits.refuse_above(4, page.samplesperpixel, "channels")
        stored = page.asarray().reshape(page.shaped)[:, 0]
        colour_map, orientation = page.colormap, page.tags.valueof(_ORIENTATION)
    pixels = np.moveaxis(stored, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    space = getattr(page.photometric, "name", "unknown")
    codec = getattr(page.compression, "name", "")
    space = "RGB" if space == "YCBCR" and "JPEG" in codec else space  # Its decoder converts.
    mode = {"SEPARATED": "CMYK", "CIELAB": "LAB"}.get(space, space)
    is_unsigned, top = pixels.dtype.kind in "bu", 2 ** int(np.max(page.bitspersample)) - 1
    if mode == "PALETTE" and pixels.shape[2] == 1:
        is_deep = colour_map.max() > 255  # Some programs store 8 bits where 16 belong.
        pixels = (colour_map.T >> 8 * is_deep).astype(np.uint8)[pixels[:, :, 0].astype(np.intp)]
    elif mode in ("CMYK", "LAB") and (top, pixels.shape[2]) == (255, len(mode)):
        size, content = pixels.shape[1::-1], pixels.tobytes()
        pixels = np.asarray(Image.frombytes(mode, size, content).convert("RGB"))
    elif mode in ("MINISBLACK", "RGB") or (mode == "MINISWHITE" and is_unsigned):
        if top < 255:
            pixels, top = np.rint(pixels * (255 / top)).astype(np.uint8), 255
        if mode == "MINISWHITE":
            pixels[:, :, 0] = top - pixels[:, :, 0]
        if pixels.dtype.kind == "f":
            pixels, top = pixels.astype(np.result_type(pixels.dtype, np.float32)), 1
        elif pixels.dtype != np.uint8:
            pixels = _as_uint16(pixels, name)
        if tifffile.EXTRASAMPLE.ASSOCALPHA in page.extrasamples:  # premultiplied colours
            alpha = np.where(pixels[:, :, -1:] > 0, pixels[:, :, -1:] / top, 1)
            colours = pixels[:, :, :-1] / alpha
            pixels[:, :, :-1] = np.rint(colours).clip(0, top) if is_unsigned else colours
    else:
        raise ValueError(f"{name} has {page.dtype} samples of the kind {mode}; save it as RGB.")
    notes = _notes(mode, "InterColorProfile" in page.tags)
    if pixels.shape[2] in (2, 4) and not any(page.extrasamples):
        notes.append("The image's last channel is not alpha. It is kept, and is saved as alpha.")
    is_lossy = "JPEG" in codec or codec == "WEBP"
    return _upright(
        pixels[:, :, 0] if pixels.shape[2] == 1 else pixels, notes, orientation, is_lossy
    )


def reoriented(pixels: HostArray, old: int, new: int) -> HostArray:
    """Pixels that were turned by one EXIF value, as another would have turned them."""
    is_transposed, down, across = _TURNS[old]
    stored = pixels[::down, ::across].swapaxes(0, int(is_transposed))
    is_transposed, down, across = _TURNS[new]
    return stored.swapaxes(0, int(is_transposed))[::down, ::across]


def _upright(pixels: HostArray, notes: list[str], orientation: Any, is_lossy: bool) -> ImageFile:
    orientation = int(orientation) if orientation in _TURNS else 1
    pixels = np.ascontiguousarray(reoriented(pixels, 1, orientation))
    return ImageFile(pixels, notes, orientation, is_lossy)


def _refuse_frames(count: int, name: str) -> None:
    if count > 1:
        raise ValueError(f"{name} has {count} frames; save one of them as an image.")


def _as_uint16(values: HostArray, name: str) -> HostArray:
    if values.min() < 0 or values.max() > 65_535:
        raise ValueError(f"{name} has integers outside 0 to 65,535.")
    return values.astype(np.uint16)


def _is_stored_deeper(picture: Any) -> bool:
    """What Pillow itself has read from the header. It gives no warning when it drops bits."""
    if max(getattr(picture, "tag_v2", {}).get(_BITS_PER_SAMPLE, (8,))) > 8:
        return True
    return any(
        ";16B" in str(tile.args) or (tile.codec_name.startswith("ppm") and tile.args[-1] > 255)
        for tile in getattr(picture, "tile", ())
    )


def _is_lossy_webp(stream: IO[bytes] | None) -> bool:
    """WebP is either, and Pillow does not tell: the name of the pixels' chunk does."""
    if stream is None:
        return True
    stream.seek(12)
    while (name := stream.read(4)) not in (b"VP8L", b"VP8 ", b""):
        stream.seek((int.from_bytes(stream.read(4), "little") + 1) // 2 * 2, 1)
    return name != b"VP8L"


def _notes(mode: str, has_profile: bool) -> list[str]:
    converted = [f"The image is converted from {mode} to RGB."] * (mode in ("CMYK", "LAB"))
    return converted + ["The image's colour profile is not kept."] * has_profile
