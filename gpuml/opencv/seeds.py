"""The module's one stream of random numbers. Like OpenCV's, it starts alike in every process."""

import numpy as np

_stream = np.random.default_rng(0)


def setRNGSeed(seed: int) -> None:
    """Stands in for `cv2.setRNGSeed`."""
    global _stream
    _stream = np.random.default_rng(int(seed) % 2**32)


def stream() -> np.random.Generator:
    return _stream


def next_seed() -> int:
    return int(_stream.integers(2**63))
