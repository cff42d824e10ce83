"""Random numbers: the stream that a program can seed, and OpenCV's fixed one."""

import sys
from math import isqrt
from typing import Any

import numpy as np

from gpuml.runtime.backend import HostArray

_MULTIPLIER, _LOW_BITS = 4164903690, 2**32 - 1

_UNSEEDED = _stream = np.random.default_rng(0)


def setRNGSeed(seed: int) -> None:
    """Seed the forests, `EM` and the shuffles of `TrainData`, without cv2.

    Until it is called they follow `cv2.setRNGSeed`, if the program has imported cv2.
    Without either, every run gives the same numbers.

    Parameters
    ----------
    seed : int
        The seed.

    Examples
    --------
    >>> import gpuml.opencv as ml
    >>> ml.setRNGSeed(42)
    """
    global _stream
    _stream = np.random.default_rng(int(seed) % 2**32)


def next_seed() -> int:
    """From the program's own cv2 if it has one, so that `cv2.setRNGSeed` works as before."""
    fill = getattr(sys.modules.get("cv2"), "randu", None)
    if fill is not None and _stream is _UNSEEDED:
        return int(fill(np.zeros((1, 1), np.int32), 0, 2**30).item())
    return int(_stream.integers(2**63))


def fixed_draws(count: int) -> HostArray:
    """The first 32-bit numbers that OpenCV takes where no seed applies: multiply-with-carry.

    From the second on, a step multiplies the state modulo a prime, so runs can go side by side.
    """
    first, modulus = _step(2**64 - 1), (_MULTIPLIER << 32) - 1
    length = isqrt(count) // 2 + 1
    leap, starts = pow(_MULTIPLIER, length, modulus), [_step(first)]
    for _ in range(count // length):
        starts.append(starts[-1] * leap % modulus)
    states = [np.array(starts, np.uint64)]
    for _ in range(length - 1):
        states.append(_step(states[-1]))
    return np.append(np.uint64(first), np.column_stack(states))[:count] & _LOW_BITS


def _step(state: Any) -> Any:
    return (state & _LOW_BITS) * _MULTIPLIER + (state >> 32)
