"""What the patch model stores, and how an image is divided for it. Both are part of the format."""

import struct
from itertools import product
from typing import NamedTuple

import numpy as np

from gpuml.data.images.arrays import colour_channels
from gpuml.kernels.image.quadtree import SUPERBLOCK_SIDE
from gpuml.runtime.backend import HostArray

Window = tuple[slice, slice]

SMALLEST_STEP, LARGEST_STEP = 2.0**-20, 64.0
_TILE_SIDE, _REGION_SIDE = 1024, 256
_OPENING = struct.Struct("<Hf")


class Contents(NamedTuple):
    rank: int
    """The most scores that a patch keeps."""
    step: float
    """Of the quantiser, as a share of the range."""
    limits: HostArray
    """The least and the greatest colour value, in the image's type."""
    colour_axes: HostArray
    """int8 (planes, channels): the colours' principal axes, to be made orthonormal."""
    strengths: HostArray
    """uint8 (regions, planes): of the deblocking filter."""
    streams: list[bytes]
    """For each tile, and in it for each plane."""


def tiles(shape: tuple[int, ...]) -> list[Window]:
    """The parts that are coded apart."""
    return _windows(shape, _TILE_SIDE)


def regions(shape: tuple[int, ...]) -> list[Window]:
    """The parts that are filtered alike."""
    return _windows(shape, _REGION_SIDE)


def _windows(shape: tuple[int, ...], side: int) -> list[Window]:
    """About `side` squared pixels each, however thin the image."""
    longest = side * side // min(max(min(shape[:2]), SUPERBLOCK_SIDE), side)

    def cuts(length: int) -> list[slice]:
        count = -(-length // longest)
        each = -(-length // (count * SUPERBLOCK_SIDE)) * SUPERBLOCK_SIDE
        return [slice(at, min(at + each, length)) for at in range(0, length, each)]

    return list(product(cuts(shape[0]), cuts(shape[1])))


def size_of(window: Window) -> tuple[int, int]:
    return window[0].stop - window[0].start, window[1].stop - window[1].start


def pack(contents: Contents) -> bytes:
    rank, step, limits, axes, strengths, streams = contents
    lengths = np.array([len(stream) for stream in streams[:-1]], "<u4")
    arrays = limits.astype(limits.dtype.newbyteorder("<")), axes, strengths, lengths
    return b"".join([_OPENING.pack(rank, step), *(array.tobytes() for array in arrays), *streams])


def unpack(content: bytes, shape: tuple[int, ...], dtype: str) -> Contents:
    n_planes = colour_channels(shape)
    fields = np.dtype(
        [
            ("opening", f"V{_OPENING.size}"),
            ("limits", np.dtype(dtype).newbyteorder("<"), (2,)),
            ("axes", "i1", (n_planes, n_planes)),
            ("strengths", "u1", (len(regions(shape)), n_planes)),
            ("lengths", "<u4", (len(tiles(shape)) * n_planes - 1,)),
        ]
    )
    if len(content) < fields.itemsize:
        raise ValueError("its patches are cut short")
    head, (rank, step) = np.frombuffer(content, fields, 1)[0], _OPENING.unpack_from(content)
    starts = np.cumsum([fields.itemsize, *head["lengths"].tolist()]).tolist()
    low, high = head["limits"].tolist()
    if not (
        starts[-1] <= len(content)
        and SMALLEST_STEP <= step <= LARGEST_STEP
        and 0 < high - low < np.inf
    ):
        raise ValueError("its patches do not fit its image")
    streams = [content[a:b] for a, b in zip(starts, [*starts[1:], None], strict=True)]
    return Contents(rank, step, head["limits"], head["axes"], head["strengths"], streams)
