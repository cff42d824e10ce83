"""Each block adds to sums of its own, which are then added in order. A mixture that is too large
for `cuda_fused` has a chunk's responsibilities stored, and the blocks share out the sums."""

from collections.abc import Iterator
from functools import reduce
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.distance.packing import PanelCache, Panels, Unpacked, packed
from gpuml.kernels.distance.packing.cuda import PANEL
from gpuml.kernels.gaussian.em import (
    Components,
    Moments,
    Posterior,
    Rows,
    largest_distance,
    negligible_responsibility,
)
from gpuml.kernels.gaussian.em.cuda_fused import fused_moments, plan_for
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("em.cu")
VARIANTS = [
    {"REAL": np.dtype(real), "IS_FULL": is_full}
    for real in (np.float32, np.float64)
    for is_full in (False, True)
]
BLOCK_ROWS = 8
_WARP = 32
_MOST_SLAB_PANELS = 8
# Constants, not the card's own figures, so that every card adds in the same order.
_BLOCKS_WANTED = 512
_MOST_CELLS = 2**25  # in all blocks' sums, and in stored responsibilities


def posterior(
    backend: Backend, rows: Panels | Unpacked, components: Components, best_only: bool
) -> Posterior:
    panels = packed(backend, rows)
    logs, densities, best = (
        own[..., : rows.n_rows] for own in _e_step(backend, panels, components, 0)
    )
    return Posterior(logs, densities, best, np.inf)


def _e_step(
    backend: Backend, panels: Panels, components: Components, negligible: float
) -> tuple[Array, Array, Array]:
    """As `Posterior`, for all places. With a `negligible` responsibility they are no logarithms."""
    xp, (values, norms, _) = backend.xp, panels
    logs = xp.empty((len(components.means), len(norms)), norms.dtype)
    densities, best = xp.empty_like(norms), xp.empty(len(norms), np.int32)
    step = items_per_launch(PANEL * components.whiteners.size, norms.dtype)
    for own in paced(backend, len(values), step):
        Kernel(SOURCE, "posterior", REAL=norms.dtype, IS_FULL=components.is_full).launch(
            backend,
            own.stop - own.start,
            PANEL,
            values=values,
            start=own.start * PANEL,
            components=_struct_of(components),
            negligible=negligible,
            responsibilities=logs,
            stride=len(norms),
            log_densities=densities,
            best=best,
        )
    return logs, densities, best


def expected_moments(
    backend: Backend, rows: Rows, cache: PanelCache, components: Components
) -> Moments:
    plan = plan_for(*components.means.shape, rows.X.itemsize, components.is_full)
    if plan and len(rows.X):
        return fused_moments(backend, rows, components, _struct_of(components), plan)
    panels = packed(backend, cache.read())
    step = max(_MOST_CELLS // (len(components.means) * PANEL), 1)
    chunks = paced(backend, max(len(panels.values), 1), step)
    parts = (_in_two_steps(backend, rows, panels, components, chunk) for chunk in chunks)
    return reduce(Moments.plus, parts)


def weighted_moments(
    backend: Backend, rows: Rows, membership: Array, anchors: Array, is_full: bool
) -> Moments:
    xp, has_labels, n_cells = backend.xp, membership.ndim == 1, _cell_count(anchors, is_full)
    slab_rows, n_blocks = _slabs(len(rows.X))
    n_blocks = max(min(n_blocks, _MOST_CELLS // n_cells), 1)
    n_strips = blocks_for(anchors.shape[1], _WARP)
    n_items = len(anchors) * (n_strips * (n_strips + 1) // 2 if is_full else n_strips)
    partials = xp.zeros((n_blocks, n_cells))
    for source in _sources(backend, rows, anchors, slab_rows, partials):
        Kernel(SOURCE, "add_given_moments", REAL=rows.X.dtype, IS_FULL=is_full).launch(
            backend,
            (n_blocks, min(blocks_for(n_items, PANEL // _WARP), 2 * _BLOCKS_WANTED // n_blocks)),
            PANEL,
            source=source,
            has_labels=has_labels,
            labels=membership if has_labels else xp.empty(0, np.int32),
            responsibilities=anchors if has_labels else membership,
            stride=membership.shape[-1],
            partials=partials,
        )
    return _totals(partials, anchors, is_full)


labelled_moments = weighted_moments


def _in_two_steps(
    backend: Backend, rows: Rows, panels: Panels, components: Components, chunk: slice
) -> Moments:
    own = slice(chunk.start * PANEL, chunk.stop * PANEL)
    rows = Rows(rows.X[own], rows.scaler, rows.weights[own])
    panels = Panels(panels.values[chunk], panels.norms[own], len(rows.X))
    negligible = negligible_responsibility(rows.X.dtype)
    weights, log_densities, _ = _e_step(backend, panels, components, negligible)
    moments = weighted_moments(backend, rows, weights, components.means, components.is_full)
    terms = backend.xp.multiply(log_densities[: len(rows.X)], rows.weights, dtype=np.float64)
    return moments._replace(log_likelihood=terms.sum())


def _struct_of(components: Components) -> dict[str, Any]:
    (count, n_columns), largest = components.means.shape, largest_distance(components.means.dtype)
    return {**components._asdict(), "count": count, "n_columns": n_columns, "largest": largest}


def _sources(
    backend: Backend, rows: Rows, anchors: Array, slab_rows: int, partials: Array
) -> Iterator[dict[str, Any]]:
    """One for each launch. Every block takes the same slabs however the rows are cut."""
    n_rounds = items_per_launch(2 * slab_rows * partials.size, rows.X.dtype)
    source = {"rows": rows.X, "weights": rows.weights, "anchors": anchors, **rows.scaler._asdict()}
    source |= {"n_components": len(anchors), "n_columns": anchors.shape[1], "slab_rows": slab_rows}
    for own in paced(backend, len(rows.X), n_rounds * slab_rows * len(partials)):
        yield source | {"start": own.start, "stop": own.stop}


def _slabs(n_rows: int) -> tuple[int, int]:
    """The rows in a slab, and the blocks that share the slabs."""
    slab_rows = PANEL * min(max(blocks_for(n_rows, PANEL * _BLOCKS_WANTED), 1), _MOST_SLAB_PANELS)
    return slab_rows, min(max(blocks_for(n_rows, slab_rows), 1), _BLOCKS_WANTED)


def _cell_count(anchors: Array, is_full: bool) -> int:
    n_components, n_columns = anchors.shape
    return int(1 + n_components * (1 + n_columns + n_columns ** (1 + is_full)))


def _totals(partials: Array, anchors: Array, is_full: bool) -> Moments:
    totals, (n_components, n_columns) = partials.sum(axis=0), anchors.shape
    first, second = 1 + n_components, 1 + n_components * (1 + n_columns)
    products = totals[second:].reshape(n_components, *[n_columns] * (1 + is_full))
    return Moments(
        totals[1:first], totals[first:second].reshape(anchors.shape), products, totals[0]
    )
