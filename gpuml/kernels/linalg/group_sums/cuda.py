from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.linalg.group_sums import GroupSums
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("group_sums.cu")
VARIANTS = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_WARP = 32
# Constants, not the card's own figures, so that every card adds in the same order.
_WARPS_WANTED = 4096
_PARTIAL_CELLS = 2**22
_FEWEST_ROWS = 128


def sum_groups(
    backend: Backend,
    X: Array,
    groups: Array,
    n_groups: int,
    weights: Array,
    anchor: Array,
    earlier: Array,
) -> GroupSums:
    xp, (n_rows, n_columns) = backend.xp, X.shape
    n_strips = blocks_for(n_columns, _WARP)
    warps_per_strip = min(blocks_for(_WARPS_WANTED, n_strips), blocks_for(n_rows, _FEWEST_ROWS))
    n_slabs = max(min(warps_per_strip, _PARTIAL_CELLS // (n_groups * n_columns)), 1)
    n_residues = max(min(warps_per_strip // n_slabs, n_groups), 1)
    sums_end = n_groups * (1 + n_columns)
    partials = xp.zeros((n_slabs, sums_end + n_residues * n_columns))
    Kernel(SOURCE, "sum_groups", REAL=X.dtype).launch(
        backend,
        (n_strips, n_slabs, n_residues),
        _WARP,
        rows=X,
        n_rows=n_rows,
        n_columns=n_columns,
        groups=groups,
        n_groups=n_groups,
        earlier=earlier,
        has_earlier=len(earlier) > 0,
        weights=weights,
        has_weights=len(weights) > 0,
        anchor=anchor,
        partials=partials,
    )
    totals = partials.sum(axis=0) if n_slabs > 1 else partials[0]
    squares = totals[sums_end:].reshape(n_residues, n_columns)
    sums = totals[n_groups:sums_end].reshape(n_groups, n_columns)
    return GroupSums(totals[:n_groups], sums, squares.sum(axis=0) if n_residues > 1 else squares[0])
