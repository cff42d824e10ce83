"""Random numbers: the stream that a program can seed, and OpenCV's fixed one."""

import sys
from collections.abc import Iterator

import numpy as np

_MULTIPLIER, _LOW_BITS = 4164903690, 2**32 - 1

_UNSEEDED = _stream = np.random.default_rng(0)


def setRNGSeed(seed: int) -> None:
    """Stands in for `cv2.setRNGSeed`, which has no effect on this module from then on."""
    global _stream
    _stream = np.random.default_rng(int(seed) % 2**32)


def next_seed() -> int:
    """From the program's own cv2 if it has one, so that `cv2.setRNGSeed` works as before."""
    fill = getattr(sys.modules.get("cv2"), "randu", None)
    if fill is not None and _stream is _UNSEEDED:
        return int(fill(np.zeros((1, 1), np.int32), 0, 2**30).item())
    return int(_stream.integers(2**63))


def fixed_draws() -> Iterator[int]:
    """The 32-bit numbers that OpenCV takes where no seed applies: multiply-with-carry."""
    state = 2**64 - 1
    while True:
        state = (state & _LOW_BITS) * _MULTIPLIER + (state >> 32)
        yield state & _LOW_BITS
