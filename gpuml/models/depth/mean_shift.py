"""Each part's place in space, as the densest mode of the pixels that vote for it."""

from typing import Any

import numpy as np

from gpuml.runtime.backend import Array

_MAX_PIXELS = 4096
_N_STARTS = 6
_N_STEPS = 12


def locate(
    xp: Any,
    depth: Array,
    probabilities: Array,
    camera: tuple[float, float, float, float],
    bandwidth: float,
) -> tuple[Array, Array]:
    """(parts, 3) positions and (parts,) confidences, from (height, width, parts) probabilities.

    A pixel weighs its probability times the area that it covers, so that distance does not matter.
    """
    (fx, fy, cx, cy), width, n_parts = camera, depth.shape[1], probabilities.shape[2]
    places = xp.flatnonzero(depth.ravel() > 0)
    if len(places) == 0:
        return xp.zeros((n_parts, 3)), xp.zeros(n_parts)
    stride = len(places) // _MAX_PIXELS + 1
    places = places[::stride]
    z, row, column = depth.ravel()[places] / bandwidth, places // width, places % width
    points = xp.stack([(column - cx) / fx * z, (row - cy) / fy * z, z], axis=1)
    centre = points.mean(axis=0)
    points = (points - centre).astype(np.float32)
    areas = (stride / (fx * fy) * z * z).astype(np.float32)
    weights = probabilities[row, column].T * areas

    # Starts are spread over each part's likeliest pixels.
    running = xp.cumsum(weights * weights, axis=1)
    quantiles = running[:, -1:] * ((xp.arange(_N_STARTS) + 0.5) / _N_STARTS)
    modes = points[(running[:, None, :] < quantiles[:, :, None]).sum(axis=2)]
    half_squares = (points * points).sum(axis=1) / 2
    for _ in range(_N_STEPS):
        exponents = modes @ points.T - half_squares - (modes * modes).sum(axis=2, keepdims=True) / 2
        kernel_weights = xp.exp(xp.clip(exponents, -60, 0)) * weights[:, None, :]
        densities = kernel_weights.sum(axis=2)
        modes = kernel_weights @ points / xp.maximum(densities, 1e-30)[:, :, None]
    best = xp.arange(n_parts), densities.argmax(axis=1)
    confidences = xp.minimum(densities[best].astype(np.float64) / (2 * np.pi), 1)
    return (modes[best] + centre) * bandwidth * (confidences > 0)[:, None], confidences
