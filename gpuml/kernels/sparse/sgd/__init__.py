"""Stochastic descent on the hinge loss, in time that follows the stored cells.

The weights are held as shrink * (v - drift * centres), so that decay and centring change only two
numbers. Their sum over the steps is held lazily too, as in Xu's averaged SGD (2011). Both are
written out when `shrink` has become too small to divide by, and at the end.
"""

from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Array, Backend

LEAST_SHRINK = 2.0**-10
_CELLS_IN_A_CALL = 2**26  # so that Ctrl-C is answered, and no launch runs for long


def descend(
    backend: Backend,
    rows: SparseRows,
    signs: Array,
    centres: Array,
    scale: float,
    state: Array,
    picks: Array,
    rates: Array,
    alpha: float,
) -> None:
    """As `gpuml.kernels.svm.sgd.descend`. The centres are subtracted after the products, so they
    must not be far greater than the columns' spread."""
    if len(picks) == 0:
        return
    write_outs = min(float(rates.max()) * alpha, 1)  # for each step, at most
    count = max(1, int(_CELLS_IN_A_CALL / (1 + rows.cells_per_row + write_outs * rows.n_columns)))
    body, centres = backend.body(__name__), centres * scale
    for start in range(0, len(picks), count):
        span = slice(start, start + count)
        body.descend(backend, rows, signs, centres, scale, state, picks[span], rates[span], alpha)
