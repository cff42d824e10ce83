"""The forms in which grow.cu is compiled, and the shapes of its blocks."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpuml.kernels.trees.grow import (
    ENTROPY,
    GINI,
    SQUARED_ERROR,
)


def defines_for(
    criterion: int,
    has_categories: bool,
    has_surrogates: bool,
    cells_in_shared: bool,
    has_probes: bool = False,
) -> dict[str, Any]:
    is_regression = criterion == SQUARED_ERROR
    needs_registers = has_surrogates or (has_probes and not cells_in_shared)
    return {
        "CRITERION": criterion,
        "CELL": np.dtype(np.uint64 if is_regression else np.uint32),
        "TARGET": np.dtype(np.float64 if is_regression else np.uint16),
        "MAX_THREADS": 256 if needs_registers else 512,
        "HAS_CATEGORIES": has_categories or has_surrogates,
        "HAS_SURROGATES": has_surrogates,
        "HAS_PROBES": has_probes,
        "CELLS_IN_SHARED": cells_in_shared,
    }


SOURCE = Path(__file__).with_name("grow.cu")
VARIANTS = [
    defines_for(criterion, *extras, cells_in_shared)
    for criterion in (GINI, ENTROPY, SQUARED_ERROR)
    for extras in ((False, False), (True, False), (True, True))
    for cells_in_shared in (True, False)
    if cells_in_shared or criterion != SQUARED_ERROR
] + [defines_for(ENTROPY, False, False, in_shared, has_probes=True) for in_shared in (True, False)]


class BlockShape(NamedTuple):
    most_rows: int
    threads: int
    cell_bytes: int
    """Room for histograms. Less room lets more blocks share a multiprocessor."""


MAX_SLOTS = 8
"""The histograms that a block fills at once."""
SHARED_CELL_BYTES = 40 * 1024  # The kernel's own arrays take the rest of the default 48 KB.
BLOCK_SHAPES = (
    BlockShape(256, 32, 9 * 1024),
    BlockShape(8192, 128, 36 * 1024),
    BlockShape(2**30, 512, SHARED_CELL_BYTES),
)
