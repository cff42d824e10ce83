from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.trees.binning import MISSING_BIN, N_BINS, NO_EDGE, Codes
from gpuml.kernels.trees.float_keys import to_ranks
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("binning.cu")
VARIANTS = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
_TILE = 32


def edges_of(backend: Backend, sample: Array, max_bins: int) -> tuple[Array, Array]:
    xp = backend.xp
    ranks = to_ranks(xp, sample)
    ranks.sort(axis=1)
    n_columns, n_sampled = ranks.shape
    present = ranks != np.iinfo(ranks.dtype).max

    def leads_its_run(length: int) -> Array:
        leads = present.copy()
        leads[:, length:] &= ranks[:, length:] != ranks[:, :-length]
        return leads

    is_new = leads_its_run(1)
    n_distinct = is_new.sum(axis=1)
    has_few = (n_distinct + ~present[:, -1] <= N_BINS) & (n_distinct <= max_bins)
    n_shared = min(max_bins, MISSING_BIN)
    counted = xp.where(has_few[:, None], is_new, leads_its_run(-(-n_sampled // n_shared)))
    running = xp.cumsum(counted.ravel(), dtype=np.int64)
    n_counted = counted.sum(axis=1)[:, None]
    before = running[n_sampled - 1 :: n_sampled][:, None] - n_counted
    n_bins = xp.where(has_few, xp.maximum(n_distinct, 1), n_shared)[:, None]
    bins = xp.minimum(xp.arange(1, N_BINS + 1)[None, :], n_bins)
    places = xp.searchsorted(running, before + (bins * n_counted + n_bins - 1) // n_bins)
    edges = ranks.ravel()[places].astype(np.int64)
    edges = xp.where(n_counted == 0, 0, edges)
    is_repeat = xp.zeros((n_columns, N_BINS), bool)
    is_repeat[:, 1:] = edges[:, 1:] == edges[:, :-1]
    return xp.sort(xp.where(is_repeat, NO_EDGE, edges), axis=1), has_few


def encode_bins(
    backend: Backend, X: Array, edges: Array, n_edges: Array, columns: Array, codes: Codes
) -> None:
    # Atomics need whole words.
    mixed, has_missing = codes.mixed.astype(np.uint32), codes.has_missing.astype(np.uint32)
    column_tiles = blocks_for(len(columns), _TILE)
    row_blocks = blocks_for(8 * multiprocessor_count(backend), column_tiles)
    Kernel(SOURCE, "encode_bins", REAL=X.dtype).launch(
        backend,
        (column_tiles, min(row_blocks, blocks_for(len(X), _TILE))),
        256,
        values=X,
        n_rows=len(X),
        n_columns=X.shape[1],
        edges=edges,
        n_edges=n_edges,
        columns=columns,
        n_listed=len(columns),
        by_row=codes.by_row,
        by_column=codes.by_column,
        mixed=mixed,
        has_missing=has_missing,
    )
    codes.mixed[...] = mixed
    codes.has_missing[...] = has_missing
