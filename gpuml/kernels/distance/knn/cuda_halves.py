"""Rows in float16 for the tensor cores, with offsets that keep the lower bound of `bounds.py`.

Coordinates are clipped to float16's range, which can only shorten a distance. Rounding them then
moves a row v to v' by a residual r(v), which is measured. By the triangle inequality, and since
2ab <= ea^2 + b^2 / e for any e > 0, a distance d has

    |q' - x'|^2 <= (d + r(q) + r(x))^2 <= (1 + e) d^2 + 2 (1 + 1 / e) (r(q)^2 + r(x)^2).

So the threshold grows by the share e, and each offset gives up its own row's term. The residuals
enter squared: near neighbours stay apart even where they lie far from the centre.

For the inner product, 2 |q.x - q'.x'| <= e (|q'|^2 + |x'|^2) + (1 + 1 / e) (r(q)^2 + r(x)^2), which
is least where e is the usual share of a residual. A row that may have been clipped has no bound.

Products of float16 values are exact in float32. Cards cut each addend to the bits of the largest,
which costs F at most 5(D + 4)us. Three times the plain bound leaves room for twice that.
"""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.distance.knn.bounds import ErrorBound, Metric
from gpuml.kernels.distance.packing import ZERO_LENGTH_SQUARED
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("halves.cu")
VARIANTS = [{"INPUT": np.dtype(given)} for given in (np.float32, np.float64)]
TILE = 16
GROUP = 4 * TILE
"""Rows are filled up to a multiple of this, with copies of the last."""
SLACK = 2.0**-9
"""e in the bound on distances."""
LARGEST = 2.0**14  # Queries are doubled.
_USUAL_RESIDUAL = 2.0**-12  # over a row's length
_THREADS, _WARP = 256, 32


class Halves(NamedTuple):
    words: Array
    """uint32 (tiles, steps, lanes, 4): TILE rows by TILE columns at a time, as the lanes of a warp
    hold them (see tensor_cores.cuh). Queries are one operand a, times -2, and rows are two b."""
    offsets: Array


class Errors(NamedTuple):
    """What an offset gives up of the squared norm, outright, and of the squared residual."""

    relative: float
    absolute: float
    per_residual: float

    @classmethod
    def of(cls, bound: ErrorBound) -> "Errors":
        relative, absolute = (3 * error for error in bound.errors())
        if bound.metric == Metric.INNER_PRODUCT:
            per_residual = (1 + 1 / _USUAL_RESIDUAL) * (1 + relative)
            return cls(relative + _USUAL_RESIDUAL * (1 + relative), absolute, per_residual)
        return cls(relative, absolute, 2 * (1 + 1 / SLACK) * (1 + relative))

    @property
    def usual_share(self) -> float:
        """All three, over the squared norm."""
        return self.relative + self.per_residual * _USUAL_RESIDUAL**2


def pack_halves(
    backend: Backend, rows: Array, bound: ErrorBound, n_steps: int, order: Array | None
) -> Halves:
    """Rows in an int32 `order`, or queries if there is none."""
    xp, n_places = backend.xp, GROUP * blocks_for(len(rows), GROUP)
    words = xp.empty((n_places // TILE, n_steps, _WARP, 4), np.uint32)
    offsets = xp.empty(n_places, np.float32)
    Kernel(SOURCE, "pack_halves", INPUT=rows.dtype).launch(
        backend,
        n_places * _WARP // _THREADS,
        _THREADS,
        rows=rows,
        n_rows=len(rows),
        n_columns=rows.shape[1],
        order=xp.empty(0, np.int32) if order is None else order,
        has_order=order is not None,
        scaling={
            **bound.scaler._asdict(),
            "largest": LARGEST,
            "zero_length_squared": ZERO_LENGTH_SQUARED,
            "normalises": bound.metric == Metric.COSINE,
            "is_inner_product": bound.metric == Metric.INNER_PRODUCT,
        },
        errors=Errors.of(bound)._asdict(),
        are_queries=order is None,
        n_steps=n_steps,
        words=words,
        offsets=offsets,
    )
    return Halves(words, offsets)
