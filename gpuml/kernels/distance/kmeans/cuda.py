from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels._cuda.pacing import items_per_launch, paced
from gpuml.kernels.distance.kmeans import Centres
from gpuml.kernels.distance.packing import (
    AffineScaler,
    Panels,
    Unpacked,
    largest_coordinate,
    packed,
)
from gpuml.kernels.distance.packing.cuda import PANEL
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("kmeans.cu")
VARIANTS = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
BLOCK_ROWS = 8
_WARPS, _MOST_BLOCKS = 4, 256


def elkan_bounds(backend: Backend, rows: Unpacked, n_centres: int) -> None:
    """A warp gains nothing by passing over some of its rows."""


def pack_centres(backend: Backend, centres: Array, scaler: AffineScaler, out: Centres) -> None:
    Kernel(SOURCE, "pack_centres", REAL=out.values.dtype).launch(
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
    partials = backend.xp.empty((min(blocks_for(centres.size, 32 * _WARPS), _MOST_BLOCKS), 3))
    Kernel(SOURCE, "move_centres", REAL=means.dtype).launch(
        backend,
        len(partials),
        32 * _WARPS,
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
    values, norms, _ = packed(backend, rows)
    labels = backend.xp.empty(0 if keeps_all else len(norms), np.int32)
    distances = backend.xp.empty((len(centres.norms) if keeps_all else 1, len(norms)), norms.dtype)
    step = items_per_launch(2 * PANEL * centres.values.size, norms.dtype)
    for own in paced(backend, len(values), step):
        Kernel(SOURCE, "assign_rows", REAL=values.dtype).launch(
            backend,
            blocks_for(own.stop - own.start, _WARPS),
            32 * _WARPS,
            values=values,
            row_norms=norms,
            start=own.start,
            stop=own.stop,
            n_columns=values.shape[1],
            centres=centres.values,
            centre_norms=centres.norms,
            n_centres=len(centres.norms),
            cancellation_limit=limit,
            keeps_all=keeps_all,
            labels=labels,
            distances=distances,
            stride=len(norms),
        )
    return labels, distances, np.inf
