"""Random draws as hashes, so that they depend on no order of work. Twin: hashing.cuh."""

from typing import Any

import numpy as np

from gpuml.kernels._cpu.jit import inlined
from gpuml.runtime.backend import HostArray

FOR_TREE, FOR_CHILD, FOR_CANDIDATE, FOR_BOOTSTRAP, FOR_SHUFFLE = range(5)


@inlined
def draw(key: Any, purpose: int, counter: Any) -> Any:
    """64 random bits, by the output function of SplitMix64. `counter` may be an array."""
    position = np.uint64(purpose << 56) + np.uint64(counter) + np.uint64(1)
    bits = np.uint64(key) + position * np.uint64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def draws(key: int, purpose: int, start: int, stop: int) -> HostArray:
    """The draws for counters `start` to `stop`, as uint64."""
    result: HostArray = draw(key, purpose, np.arange(start, stop, dtype=np.uint64))
    return result
