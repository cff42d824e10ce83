"""Each block adds to sums of its own, which are then added in order. Where those are too large
for enough blocks, a chunk's responsibilities are stored, and the blocks share out the sums."""

from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.distance.packing import Panels, Unpacked, packed
from gpuml.kernels.distance.packing.cuda import PANEL
from gpuml.kernels.gaussian.em import (
    Components,
    Moments,
    Posterior,
    Rows,
    farthest,
    negligible_share,
)
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("em.cu")
VARIANTS = [
    {"REAL": np.dtype(real), "IS_FULL": is_full}
    for real in (np.float32, np.float64)
    for is_full in (False, True)
]
SET = 8
_WARP = 32
_MOST_SLAB_PANELS = 8
# Constants, not the card's own figures, so that every card adds in the same order.
_BLOCKS_WANTED = 512
_MOST_CELLS = 2**25  # in all blocks' sums, and in stored responsibilities


def posterior(
    backend: Backend, rows: Panels | Unpacked, components: Components, best_only: bool
) -> Posterior:
    xp, panels = backend.xp, packed(backend, rows)
    n_places, dtype = len(panels.sizes), panels.values.dtype
    out = {
        "log_shares": xp.empty((len(components.means), n_places), dtype),
        "log_densities": xp.empty(n_places, dtype),
        "best": xp.empty(n_places, np.int32),
    }
    Kernel(SOURCE, "weigh_rows", REAL=dtype, IS_FULL=components.is_full).launch(
        backend, len(panels.values), PANEL, **_density_arguments(panels, components), **out
    )
    log_shares, log_densities, best = (part[..., : rows.n_rows] for part in out.values())
    return Posterior(log_shares, log_densities, best, np.inf)


def expected_moments(
    backend: Backend, rows: Rows, given: Panels | Unpacked, components: Components
) -> Moments:
    xp, dtype, is_full = backend.xp, rows.X.dtype, components.is_full
    panels = packed(backend, given)
    n_cells = _cell_count(components.means, is_full)
    slab_rows, n_blocks = _slabs(len(rows.X))
    if n_blocks * max(n_cells, len(components.means) * slab_rows) > _MOST_CELLS:
        step = max(_MOST_CELLS // (len(components.means) * PANEL), 1)
        chunks = (slice(at, at + step) for at in range(0, max(len(panels.values), 1), step))
        return reduce(
            Moments.plus, (_in_two_steps(backend, rows, panels, components, c) for c in chunks)
        )
    partials = xp.zeros((n_blocks, n_cells))
    Kernel(SOURCE, "add_expected_moments", REAL=dtype, IS_FULL=is_full).launch(
        backend,
        n_blocks,
        PANEL,
        **_density_arguments(panels, components),
        **_row_arguments(rows),
        negligible=negligible_share(dtype),
        slab_rows=slab_rows,
        scratch=xp.empty((n_blocks, len(components.means), slab_rows), dtype),
        partials=partials,
    )
    return _totals(partials, components.means, is_full)


def shared_moments(
    backend: Backend, rows: Rows, membership: Array, anchors: Array, is_full: bool
) -> Moments:
    xp, has_labels, n_cells = backend.xp, membership.ndim == 1, _cell_count(anchors, is_full)
    slab_rows, n_blocks = _slabs(len(rows.X))
    n_blocks = max(min(n_blocks, _MOST_CELLS // n_cells), 1)
    n_strips = blocks_for(anchors.shape[1], _WARP)
    n_items = len(anchors) * (n_strips * (n_strips + 1) // 2 if is_full else n_strips)
    partials = xp.zeros((n_blocks, n_cells))
    Kernel(SOURCE, "add_given_moments", REAL=rows.X.dtype, IS_FULL=is_full).launch(
        backend,
        (n_blocks, min(blocks_for(n_items, PANEL // _WARP), 2 * _BLOCKS_WANTED // n_blocks)),
        PANEL,
        **_row_arguments(rows),
        n_columns=anchors.shape[1],
        anchors=anchors,
        n_components=len(anchors),
        has_labels=int(has_labels),
        labels=membership if has_labels else xp.empty(0, np.int32),
        shares=anchors if has_labels else membership,
        slab_rows=slab_rows,
        partials=partials,
    )
    return _totals(partials, anchors, is_full)


labelled_moments = shared_moments


def _in_two_steps(
    backend: Backend, rows: Rows, panels: Panels, components: Components, chunk: slice
) -> Moments:
    xp, own = backend.xp, slice(chunk.start * PANEL, chunk.stop * PANEL)
    rows = Rows(rows.X[own], rows.frame, rows.weights[own])
    panels = Panels(panels.values[chunk], panels.sizes[own], len(rows.X))
    log_shares, log_densities, *_ = posterior(backend, panels, components, False)
    shares = xp.exp(log_shares)
    shares = backend.contiguous(shares * (shares >= negligible_share(shares.dtype)))
    moments = shared_moments(backend, rows, shares, components.means, components.is_full)
    return moments._replace(log_likelihood=(log_densities.astype(np.float64) * rows.weights).sum())


def _density_arguments(panels: Panels, components: Components) -> dict[str, Any]:
    n_components, n_columns = components.means.shape
    sizes = {"n_components": n_components, "n_columns": n_columns}
    limit = farthest(panels.values.dtype)
    return {"values": panels.values, "farthest": limit, **sizes, **components._asdict()}


def _row_arguments(rows: Rows) -> dict[str, Any]:
    return {"rows": rows.X, "n_rows": len(rows.X), "weights": rows.weights, **rows.frame._asdict()}


def _slabs(n_rows: int) -> tuple[int, int]:
    """The rows in a slab, and the blocks that share the slabs."""
    slab_rows = PANEL * min(max(blocks_for(n_rows, PANEL * _BLOCKS_WANTED), 1), _MOST_SLAB_PANELS)
    return slab_rows, min(max(blocks_for(n_rows, slab_rows), 1), _BLOCKS_WANTED)


def _cell_count(anchors: Array, is_full: bool) -> int:
    n_components, n_columns = anchors.shape
    return int(1 + n_components * (1 + n_columns + n_columns ** (1 + is_full)))


def _totals(partials: Array, anchors: Array, is_full: bool) -> Moments:
    totals, (n_components, n_columns) = partials.sum(axis=0), anchors.shape
    gaps_at, products_at = 1 + n_components, 1 + n_components * (1 + n_columns)
    products = totals[products_at:].reshape(n_components, *[n_columns] * (1 + is_full))
    gaps = totals[gaps_at:products_at].reshape(anchors.shape)
    return Moments(totals[1:gaps_at], gaps, products, totals[0])
