"""The E-step alone, on rows that are packed in passing."""

import math

import numpy as np

from gpuml.kernels._cpu import packs, simd
from gpuml.kernels._cpu.intrinsics import advance, pointer
from gpuml.kernels._cpu.jit import kernel, read_only
from gpuml.kernels.distance.packing import Size, Unpacked
from gpuml.kernels.distance.packing.cpu import PACKING_TERMS, over_panels
from gpuml.kernels.distance.packing.cpu_transpose import (
    IN_ORDER,
    aligned_start,
    on_stack,
    pack_panel,
    room_for,
)
from gpuml.kernels.gaussian.em import Components, Posterior, farthest
from gpuml.kernels.gaussian.em.cpu_density import exponential, log_joints, lone_log_joints, peak_of
from gpuml.runtime.backend import Backend, HostArray

_WIDE = 32  # Below this a lone row gains nothing by lanes of its own, and has no room for them.


def posterior(
    backend: Backend, rows: Unpacked, components: Components, best_only: bool
) -> Posterior:
    X, n_components = read_only(rows.X), len(components.means)
    (n_rows, n_columns), dtype, width = X.shape, X.dtype, packs.PACK_BYTES // X.itemsize
    n_panels, best = -(-n_rows // width), np.empty(n_rows, np.int32)
    inputs = X, *rows.frame, *components, farthest(dtype), best_only
    shared = None if best_only else np.empty((n_components + 1, n_panels * width), dtype)

    def work(span: tuple[int, int]) -> float:
        logs = np.empty((n_components, width), dtype) if shared is None else shared
        return _posterior(*inputs, *span, room_for(X, 2), logs, best)

    terms = width * (2 * components.whiteners.size + 32 * n_components + PACKING_TERMS * n_columns)
    reach = over_panels(backend, work, n_panels, terms)
    if shared is None:
        return Posterior(None, None, best, reach)
    return Posterior(shared[:-1, :n_rows], shared[-1, :n_rows], best, reach)


@kernel
def _posterior(
    X: HostArray,
    centre: HostArray,
    scale: HostArray,
    means: HostArray,
    whiteners: HostArray,
    offsets: HostArray,
    farthest: float,
    best_only: bool,
    start: int,
    stop: int,
    room: HostArray,
    logs: HostArray,
    labels: HostArray,
) -> float:
    """`logs` takes the log shares and below them the log densities, or is room for one panel's."""
    (n_components, n_columns), zero, reach = means.shape, packs.zeros(X), 0.0
    width, stride, panel = simd.lane_count(zero), logs.shape[1], aligned_start(room)
    gaps, spilled = advance(panel, n_columns * width), on_stack(panel)
    components = Components(pointer(means), pointer(whiteners), pointer(offsets))
    shape, size = (n_components, n_columns, whiteners.ndim > 2), Size.SQUARES.value
    for first in range(start * width, stop * width, width):
        count = min(width, len(X) - first)
        joints = advance(pointer(logs), 0 if best_only else first)
        reach += pack_panel(X, IN_ORDER, first, pointer(centre), pointer(scale), size, panel, gaps)
        if len(X) == 1 and shape[2] and n_columns >= _WIDE:
            lone_log_joints(panel, components, shape, farthest, gaps, joints, stride)
        else:
            log_joints(panel, components, shape, farthest, gaps, joints, stride)
        (peak, best), total = peak_of(joints, stride, n_components), zero
        simd.store(spilled, 0, best)
        for lane in range(count):
            pointer(labels)[first + lane] = np.int32(spilled[lane])
        if best_only:
            continue
        for at in range(0, n_components * stride, stride):
            total = total + exponential(packs.load(joints, at, zero) - peak)
        simd.store(spilled, 0, total)
        for lane in range(count):
            spilled[lane] = math.log(spilled[lane])
        log_total = packs.load(spilled, 0, zero)
        simd.store(joints, n_components * stride, peak + log_total)
        for at in range(0, n_components * stride, stride):
            relative = packs.load(joints, at, zero) - peak
            simd.store(joints, at, relative - log_total)
    return reach
