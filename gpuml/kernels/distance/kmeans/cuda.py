from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.distance.kmeans import Centres, Tally
from gpuml.kernels.distance.packing import (
    AffineScaler,
    PanelCache,
    Panels,
    Unpacked,
    largest_coordinate,
    packed,
)
from gpuml.kernels.distance.packing.cuda import PANEL
from gpuml.kernels.linalg.group_sums import GroupSums
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("kmeans.cu")
VARIANTS = [
    {"REAL": np.dtype(real), "SHARERS": count}
    for real in (np.float32, np.float64)
    for count in (1, 2, 4)
]
BLOCK_ROWS = 16
_WARPS, _MOST_SHARERS, _SWEEP_BYTES = 8, 4, 64
# Constants, not the card's own figures, so that every card adds in the same order.
_MOST_BLOCKS = 512
_SHARED_BYTES = 28 * 1024  # With its static share, two blocks fit on any multiprocessor in float32.
_MOVING_THREADS, _MOST_MOVING_BLOCKS = 128, 256
_WORK_LIKE_LAUNCHES = range(2**27, 2**33)  # multiply-adds in a step
_STEPS_PER_CHECK = 4


def elkan_bounds(backend: Backend, rows: Unpacked, n_centres: int) -> None:
    """A warp gains nothing by passing over some of its rows."""


def steps_per_check(work: int) -> int:
    """Where a step takes the card about as long as its launches take the host, the two overlap."""
    return _STEPS_PER_CHECK if work in _WORK_LIKE_LAUNCHES else 1


def pack_centres(backend: Backend, centres: Array, scaler: AffineScaler, out: Centres) -> None:
    Kernel(SOURCE, "pack_centres", REAL=out.values.dtype, SHARERS=1).launch(
        backend,
        len(out.values) * BLOCK_ROWS,
        32,
        centres=centres,
        n_centres=len(centres),
        n_columns=centres.shape[1],
        origin=scaler.centre,
        scale=scaler.scale,
        largest=largest_coordinate(out.values.dtype),
        **out._asdict(),
    )


def move_centres(
    backend: Backend,
    centres: Array,
    weights: Array,
    sums: Array,
    anchor: Array,
    rounding: float,
    means: Array,
) -> Array:
    partials = backend.xp.empty(
        (min(blocks_for(centres.size, _MOVING_THREADS), _MOST_MOVING_BLOCKS), 3)
    )
    Kernel(SOURCE, "move_centres", REAL=means.dtype, SHARERS=1).launch(
        backend,
        len(partials),
        _MOVING_THREADS,
        centres=centres,
        n_cells=centres.size,
        n_columns=len(anchor),
        weights=weights,
        sums=sums,
        anchor=anchor,
        rounding=rounding,
        means=means,
        partials=partials,
    )
    return partials


def assign(
    backend: Backend, rows: Panels | Unpacked, centres: Centres, limit: float, keeps_all: bool
) -> tuple[Array, Array, float]:
    return *_assigned(backend, packed(backend, rows), centres, limit, keeps_all, None)[:2], np.inf


def assign_and_sum(
    backend: Backend,
    rows: PanelCache,
    centres: Centres,
    limit: float,
    weights: Array | None,
    earlier: Tally | None,
) -> tuple[Tally, Array] | None:
    (X, scaler), n_centres = rows.unpacked, len(centres.norms)
    if 8 * n_centres * (1 + X.shape[1]) > _SHARED_BYTES or not len(X):
        return None
    tally = {"rows": X, "n_rows": len(X), "anchor": scaler.centre, "is_kept": True}
    if weights is not None:
        tally |= {"weights": weights, "has_weights": True}
    if earlier is not None:
        tally |= {"earlier": earlier.labels, "has_earlier": True} | _going_on_from(earlier.sums)
    panels = packed(backend, rows.read())
    labels, distances, sums = _assigned(backend, panels, centres, limit, False, tally)
    return Tally(labels[: len(X)], sums), distances[0, : len(X)]


def _going_on_from(sums: GroupSums) -> dict[str, Any]:
    arrays = {"earlier_weights": sums.weights, "earlier_sums": sums.differences}
    return arrays | {"has_earlier_sums": True}


def _assigned(
    backend: Backend,
    panels: Panels,
    centres: Centres,
    limit: float,
    keeps_all: bool,
    tally: dict[str, Any] | None,
) -> tuple[Array, Array, Any]:
    xp, (values, norms, _) = backend.xp, panels
    n_centres, n_columns, sums, nothing = len(centres.norms), values.shape[1], None, xp.empty(0)
    labels = xp.empty(0 if keeps_all else len(norms), np.int32)
    distances = xp.empty((n_centres if keeps_all else 1, len(norms)), norms.dtype)
    n_cells = n_centres * (1 + n_columns) if tally else 0
    sums_bytes = 16 * blocks_for(n_cells, 2)
    n_staged = centres.values.size * (sums_bytes + centres.values.nbytes <= _SHARED_BYTES)
    n_sweeps = blocks_for(n_centres * norms.itemsize, _SWEEP_BYTES)
    n_sharers = min(1 << (n_sweeps - 1).bit_length(), _MOST_SHARERS)
    fields = {"rows": norms, "earlier": labels, "n_rows": 0}
    fields |= dict.fromkeys(("weights", "anchor", "earlier_weights", "earlier_sums"), nothing)
    fields |= dict.fromkeys(("is_kept", "has_weights", "has_earlier", "has_earlier_sums"), False)
    fields |= tally or {}
    step = items_per_launch(2 * PANEL * centres.values.size, norms.dtype)
    for own in paced(backend, len(values), step):
        count, n_teams = own.stop - own.start, _WARPS // n_sharers
        n_panels = n_teams * blocks_for(count, n_teams * _MOST_BLOCKS)
        partials = xp.empty((blocks_for(count, n_panels), n_cells))
        Kernel(SOURCE, "assign_rows", REAL=values.dtype, SHARERS=n_sharers).launch(
            backend,
            len(partials),
            32 * _WARPS,
            sums_bytes + n_staged * norms.itemsize,
            values=values,
            row_norms=norms,
            start=own.start,
            stop=own.stop,
            n_panels=n_panels,
            given={**centres._asdict(), "count": n_centres, "n_columns": n_columns},
            n_staged=n_staged,
            cancellation_limit=limit,
            keeps_all=keeps_all,
            labels=labels,
            distances=distances,
            stride=len(norms),
            tally=fields | {"partials": partials},
        )
        if tally:
            totals = partials.sum(axis=0) if len(partials) > 1 else partials[0]
            differences = totals[n_centres:].reshape(n_centres, n_columns)
            sums = GroupSums(totals[:n_centres], differences, nothing)
            fields |= _going_on_from(sums)
    return labels, distances, sums
