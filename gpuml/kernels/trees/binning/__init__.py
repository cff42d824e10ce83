"""Values to byte codes."""

from typing import NamedTuple

from gpuml.runtime.backend import Array, Backend

N_BINS = 256
MISSING_BIN = 255
NO_EDGE = 2**63 - 1


class Codes(NamedTuple):
    by_row: Array
    """uint8 (rows, columns)"""
    by_column: Array
    """uint8 (columns, rows): the same codes, for nodes that hold a large share of the rows."""
    mixed: Array
    """uint8 (columns, N_BINS): 1 where a bin holds a value other than its edge."""
    has_missing: Array
    """uint8 (columns,)"""


def edges_of(backend: Backend, sample: Array, max_bins: int = N_BINS) -> tuple[Array, Array]:
    """Edges as `encode_bins` takes them, from C-contiguous floats (columns, rows), which may be
    reordered. Also says of each column whether its values fit `max_bins`, and with NaN the codes.

    Those that fit are the edges. Otherwise `max_bins` bins, or at most MISSING_BIN, share the
    values evenly, counting at most one bin's worth of each, which leaves the other bins to the
    rarer ones. A column with no values has the edge 0. The bodies agree exactly.
    """
    found: tuple[Array, Array] = backend.body(__name__).edges_of(backend, sample, max_bins)
    return found


def encode_bins(
    backend: Backend, X: Array, edges: Array, n_edges: Array, columns: Array, codes: Codes
) -> None:
    """Fill in `codes` for the listed columns (int32) of X.

    X is float32 or float64 (rows, columns), and must be C-contiguous on a GPU. `edges` is int64
    (columns, N_BINS): for each column `n_edges` (int32, at least 1) rising ranks, and after them
    NO_EDGE. A value's code is the index of the first edge that is not below it, or of
    the last edge. NaN takes MISSING_BIN. Flags are only ever set. The bodies agree exactly.
    """
    backend.body(__name__).encode_bins(backend, X, edges, n_edges, columns, codes)
