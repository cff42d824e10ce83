"""The search for a node's best pair of offsets, which is nearly all of a depth forest's fit."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for, most_shared_bytes, multiprocessor_count
from gpuml.kernels.trees.grow import ENTROPY, BinnedTable
from gpuml.kernels.trees.grow.cuda_large_nodes import Launch
from gpuml.kernels.trees.grow.cuda_nodes import CHOICE_WORDS, defines_for

SOURCE = Path(__file__).with_name("probes.cu")
VARIANTS = [defines_for(ENTROPY, False, False, True, probes=True)]
_WARP, _MOST_WARPS, _OWN_BINS, _PIXEL_BYTES = 32, 32, 8, 24  # as in the kernel
_MOST_CHANNELS = _PIXEL_BYTES // 4  # Their sums take the place of the pixels.
_MOST_CELL_BYTES, _STATIC_BYTES = 32 * 1024, 2048  # The probes need the rest as a cache.
_FEWEST_WARPS, _RESIDENT_THREADS = 4, 640
_BLOCKS_PER_MULTIPROCESSOR = 64  # Nodes differ much in size, and their shares even out the load.


def searching(
    source: BinnedTable, given: dict[str, Any], *, are_large: bool
) -> tuple[Launch, dict[str, Any]]:
    """The launch, and the `Shares` that it fills. `given` has the problem, the frontier and the
    nodes. Large nodes are few, so their blocks have the most threads."""
    backend, n_nodes = source.backend, given["frontier"]["n_listed"]
    n_blocks = _BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count(backend)
    n_shares = min(blocks_for(source.values.shape[1], _WARP), blocks_for(n_blocks, n_nodes))
    choices = backend.xp.empty((n_nodes, n_shares, CHOICE_WORDS), np.int64)
    shares = {"choices": choices, "count": n_shares}

    n_parts = blocks_for(source.n_bins, _OWN_BINS)
    n_threads = _WARP * (_MOST_WARPS if are_large else max(n_parts, _FEWEST_WARPS))
    channel_bytes = 4 * _WARP * _OWN_BINS * n_parts
    room = most_shared_bytes(backend) // blocks_for(_RESIDENT_THREADS, n_threads)
    room = min(room - _PIXEL_BYTES * n_threads - _STATIC_BYTES, _MOST_CELL_BYTES)
    n_channels = min(max(room // channel_bytes, 1), _MOST_CHANNELS)
    launch = partial(
        Kernel(SOURCE, "search_probes", **VARIANTS[0]).launch,
        backend,
        n_nodes * n_shares,
        n_threads,
        _PIXEL_BYTES * n_threads + n_channels * channel_bytes,
        **{name: given[name] for name in ("problem", "frontier", "nodes")},
        shares=shares,
        n_channels=n_channels,
    )
    return launch, shares
