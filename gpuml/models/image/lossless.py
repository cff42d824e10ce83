"""Exact coding, for alpha and for drawings: PNG's filters, with LZMA where that packs better.

The first byte names the filter and the packer. A filter takes no differences, vertical ones, or
those differenced again along the row; or it gives a palette and its indices.
"""

import lzma
import math
import zlib
from typing import Any

import numpy as np

from gpuml.runtime.backend import Array, HostArray, to_host

_PALETTE, _N_FILTERS = 3, 4
_LZMA: dict[str, Any] = {
    "format": lzma.FORMAT_RAW,
    "filters": [{"id": lzma.FILTER_LZMA2, "preset": 6, "dict_size": 2**21, "pb": 0}],
}
_RAW_DEFLATE = -15
_N_BANDS, _BAND_BYTES = 8, 2**14
_PIECE_BYTES = 2**19  # Ctrl-C is heard between pieces.


def estimate(image: Array) -> int:
    """About a PNG's size."""
    return _estimates(image)[0][0]


def pack(image: Array) -> bytes:
    """Of (height, width) or (height, width, channels)."""
    pixels = to_host(image)
    filtered = ((kind, _filtered(pixels, kind)) for _, kind in _estimates(pixels))
    kind, content = next(pair for pair in filtered if pair[1])
    packers: list[Any] = [lzma.LZMACompressor(**_LZMA)]
    if len(content) <= 2 * _PIECE_BYTES:  # Deflate wins only where there is little to learn from.
        packers.append(zlib.compressobj(9, wbits=_RAW_DEFLATE, memLevel=9))
    results, starts = [], range(0, len(content), _PIECE_BYTES)
    for index, packer in enumerate(packers):
        pieces = [packer.compress(content[at : at + _PIECE_BYTES]) for at in starts]
        results.append(b"".join([bytes([index * _N_FILTERS + kind]), *pieces, packer.flush()]))
    return min(results, key=len)


def unpack(packed: bytes, shape: tuple[int, ...], dtype: str) -> HostArray:
    size = np.dtype(dtype).itemsize
    try:
        index, kind = divmod(packed[0], _N_FILTERS)
        unpacker: Any = (lzma.LZMADecompressor(**_LZMA), zlib.decompressobj(_RAW_DEFLATE))[index]
        content = unpacker.decompress(packed[1:], 2 * math.prod(shape) * size + 2)
        if not unpacker.eof:
            raise EOFError
        if kind == _PALETTE:
            return _from_palette(content, shape, dtype)
        cells = from_byte_planes(content, shape, f"u{size}")
    except (lzma.LZMAError, zlib.error, EOFError, IndexError, ValueError):
        raise ValueError("its packed values do not fit its image") from None
    for axis in range(kind):
        cells.cumsum(axis, cells.dtype, out=cells)
    return cells.view(dtype)


def byte_planes(array: HostArray) -> bytes:
    """All lowest bytes come first, then the next, since each place has its own statistics."""
    cells = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1, 1)
    return cells.view(np.uint8).T.tobytes()


def from_byte_planes(content: bytes, shape: tuple[int, ...], dtype: Any) -> HostArray:
    stored = np.dtype(dtype).newbyteorder("<")
    cells = np.frombuffer(content, np.uint8).reshape(stored.itemsize, math.prod(shape)).T.copy()
    return np.asarray(cells.view(stored).reshape(shape), dtype)


def _estimates(image: Array) -> list[tuple[int, int]]:
    """Each filter after the size that some bands of rows promise for it, from the least up."""
    height = max(_BAND_BYTES // image[0].nbytes, 4)
    stride = max(len(image) // _N_BANDS, height)
    sample = np.concatenate([to_host(image[at:][:height]) for at in range(0, len(image), stride)])
    return sorted(
        (len(zlib.compress(content, 4)) * len(image) // len(sample), kind)
        for kind in range(_N_FILTERS)
        if (content := _filtered(sample, kind))
    )


def _filtered(image: HostArray, kind: int) -> bytes:
    """Nothing, if the filter does not apply."""
    if kind == _PALETTE:
        return _to_palette(image)
    cells = np.ascontiguousarray(image).view(f"u{image.itemsize}")
    for axis in range(kind):
        cells = np.diff(cells, axis=axis, prepend=cells.dtype.type(0))
    return byte_planes(cells)


def _index_shifts(n_colours: int) -> HostArray:
    """Where the indices lie within a byte."""
    n_bits = next(n for n in (1, 2, 4, 8) if n_colours <= 2**n)
    return np.arange(0, 8, n_bits, dtype=np.uint8)


def _to_palette(image: HostArray) -> bytes:
    """The number of colours less one, the colours, and each row's indices in whole bytes."""
    cells = np.ascontiguousarray(image, image.dtype.newbyteorder("<"))
    pixels = cells.reshape(*image.shape[:2], -1).view(np.uint8)
    if (size := pixels.shape[2]) > 8:
        return b""
    key_size = 1 << (size - 1).bit_length()
    keys = np.pad(pixels, ((0, 0), (0, 0), (0, key_size - size))).view(f"<u{key_size}")[:, :, 0]
    if len(colours := np.unique(keys)) > 256:
        return b""
    shifts, indices = _index_shifts(len(colours)), colours.searchsorted(keys).astype(np.uint8)
    indices = np.pad(indices, ((0, 0), (0, -image.shape[1] % len(shifts))))
    packed = (indices.reshape(-1, len(shifts)) << shifts).sum(axis=1, dtype=np.uint8)
    palette = colours.view(np.uint8).reshape(-1, key_size)[:, :size]
    return b"".join([bytes([len(colours) - 1]), palette.tobytes(), packed.tobytes()])


def _from_palette(content: bytes, shape: tuple[int, ...], dtype: str) -> HostArray:
    n_colours, stored = content[0] + 1, np.dtype(dtype).newbyteorder("<")
    palette = np.frombuffer(content, stored, n_colours * math.prod(shape[2:]), 1)
    packed, shifts = (
        np.frombuffer(content, np.uint8, -1, 1 + palette.nbytes),
        _index_shifts(n_colours),
    )
    indices = packed.reshape(shape[0], -(-shape[1] // len(shifts)), 1) >> shifts
    indices &= 2 ** (8 // len(shifts)) - 1
    colours = palette.astype(dtype).reshape(n_colours, *shape[2:])
    return np.asarray(colours[indices.reshape(shape[0], -1)[:, : shape[1]]])
