"""Cuts long work into launches that each take a fraction of a second on the slowest card.

Ctrl-C is heard only between launches, and a card that drives a display ends any that takes seconds.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from gpuml.runtime.backend import Backend

# Multiply-adds by item size: an estimated half second on a T4, where float64 is 32 times slower.
_MOST_COST = {4: 2**40, 8: 2**35}


def items_per_launch(cost: int, dtype: Any) -> int:
    """How many items of `cost` multiply-adds in `dtype` one launch may take: at least one."""
    return max(_MOST_COST[np.dtype(dtype).itemsize] // max(cost, 1), 1)


def paced(backend: Backend, count: int, step: int) -> Iterator[slice]:
    """Slices of `range(count)`. Each but the first waits for the work of the one before it."""
    for start in range(0, count, step):
        if start:
            backend.synchronize()
        yield slice(start, min(start + step, count))
