"""The file of a compressed image. A zip's 1,400 bytes of headers would be more than many take.

A fixed header, the coded colours, the coded alpha, and the CRC-32 of all that, little-endian.
"""

import os
import struct
import zlib
from pathlib import Path
from typing import Any

from gpuml._persistence import FORMAT_VERSION, refuse_newer, saved_name
from gpuml.files.atomic import replacing
from gpuml.files.damage import reported

MAGIC = b"\x89GPI"
# magic, version, kind, channels (0 for a plain matrix), height, width, PSNR, bytes of colours
_HEADER, _CHECKSUM = struct.Struct("<4sBBBIIdI"), struct.Struct("<I")
_KINDS = [
    (method, dtype)
    for method in ("patches", "lossless")
    for dtype in ("uint8", "uint16", "float32", "float64")
]
OVERHEAD_BYTES = _HEADER.size + _CHECKSUM.size


def can_hold(model: Any) -> bool:
    is_image = saved_name(type(model)) == "CompressedImage"
    return is_image and (model.method, model.dtype) in _KINDS


def save(image: Any, path: str | os.PathLike[str]) -> None:
    kind, sizes = (
        _KINDS.index((image.method, image.dtype)),
        (sum(image.shape[2:]), *image.shape[:2]),
    )
    header = _HEADER.pack(MAGIC, FORMAT_VERSION, kind, *sizes, image.psnr, len(image.codes))
    content = b"".join([header, image.codes.tobytes(), image.alpha.tobytes()])
    with replacing(path) as stream:
        stream.writelines([content, _CHECKSUM.pack(zlib.crc32(content))])


def load(path: str | os.PathLike[str]) -> Any:
    from gpuml.models.image.compressed_image import from_bytes

    whole = Path(path).read_bytes()
    content, checksum = whole[: -_CHECKSUM.size], whole[-_CHECKSUM.size :]
    with reported(os.fspath(path)):
        if len(whole) < OVERHEAD_BYTES or checksum != _CHECKSUM.pack(zlib.crc32(content)):
            raise ValueError("it is damaged or cut short")
        _, version, kind, n_channels, height, width, psnr, n_codes = _HEADER.unpack_from(content)
        refuse_newer(version)
        shape = (height, width, n_channels) if n_channels else (height, width)
        (method, dtype), end = _KINDS[kind], _HEADER.size + n_codes
        image = from_bytes(method, shape, dtype, psnr, content[_HEADER.size : end], content[end:])
        image.check()
    return image
