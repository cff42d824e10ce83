"""Depth comparisons between two points near a pixel. Twin: depth_features.cuh.

Images are uint16, with 0 for no reading. A probe lies `offset / depth` pixels from its pixel. It
reads FAR where there is no reading or no image, and a response is one probe less the other.
"""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.intrinsics import Pointer, choose, wide
from gpuml.kernels._cpu.jit import inlined

FAR = 2**16 - 1


@inlined
def probe_place(x: Any, y: Any, across: Any, down: Any, reach: Any, width: int, height: int) -> Any:
    """The probe's index in its image, or -1. `x` and `y` are the pixel's centre, `reach` is one
    over its depth, and all five are float32."""
    column, row = x + across * reach, y + down * reach
    is_inside = (
        (column >= 0) & (column < np.float32(width)) & (row >= 0) & (row < np.float32(height))
    )
    return choose(
        is_inside, np.int32(np.int32(row) * np.int32(width) + np.int32(column)), np.int32(-1)
    )


@inlined
def probe_depth(image: Pointer, place: int) -> Any:
    """One less than the depth, which turns 0 into FAR and cancels in a response."""
    place = wide(place)
    return (wide(image[place & ~(place >> 63)]) - 1 | place >> 63) & FAR
