from pathlib import Path

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.distance.kmeans import Centres
from gpuml.kernels.distance.packing import Frame, Panels, Unpacked, largest_coordinate, packed
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("kmeans.cu")
VARIANTS = [{"REAL": np.dtype(real)} for real in (np.float32, np.float64)]
SET = 8
_WARPS, _MOST_BLOCKS = 4, 256


def bounds_for(backend: Backend, rows: Unpacked, n_centres: int) -> None:
    """A warp gains nothing by passing over some of its rows."""


def place(backend: Backend, centres: Array, frame: Frame, placed: Centres) -> None:
    Kernel(SOURCE, "place_centres", REAL=placed.sets.dtype).launch(
        backend,
        len(placed.sets) * SET,
        32,
        centres=centres,
        n_centres=len(centres),
        n_columns=centres.shape[1],
        origin=frame.centre,
        scale=frame.scale,
        largest=largest_coordinate(placed.sets.dtype),
        **placed._asdict(),
    )


def move(
    backend: Backend,
    centres: Array,
    weights: Array,
    gaps: Array,
    anchor: Array,
    rounding: float,
    means: Array,
) -> Array:
    parts = backend.xp.empty((min(blocks_for(centres.size, 32 * _WARPS), _MOST_BLOCKS), 3))
    Kernel(SOURCE, "move_centres", REAL=means.dtype).launch(
        backend,
        len(parts),
        32 * _WARPS,
        centres=centres,
        n_cells=centres.size,
        n_columns=len(anchor),
        weights=weights,
        gaps=gaps,
        anchor=anchor,
        rounding=rounding,
        means=means,
        parts=parts,
    )
    return parts


def measure(
    backend: Backend, rows: Panels | Unpacked, centres: Centres, share: float, keeps_all: bool
) -> tuple[Array, Array, float]:
    (values, row_sizes, _), (sets, centre_sizes) = packed(backend, rows), centres
    labels = backend.xp.empty(0 if keeps_all else len(row_sizes), np.int32)
    shape = len(centre_sizes) if keeps_all else 1, len(row_sizes)
    distances = backend.xp.empty(shape, values.dtype)
    Kernel(SOURCE, "measure_centres", REAL=values.dtype).launch(
        backend,
        blocks_for(len(values), _WARPS),
        32 * _WARPS,
        values=values,
        n_panels=len(values),
        n_columns=values.shape[1],
        sets=sets,
        n_centres=len(centre_sizes),
        row_sizes=row_sizes,
        centre_sizes=centre_sizes,
        safe_share=share,
        keeps_all=int(keeps_all),
        labels=labels,
        distances=distances,
    )
    return labels, distances, np.inf
