"""Filling in an image's missing pixels."""

from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml._warnings import warn
from gpuml.data.images import arrays as images
from gpuml.data.validation import as_array
from gpuml.kernels.linalg.reconstruct import reconstruct
from gpuml.models._base import params
from gpuml.models._base.progress import progress_bar
from gpuml.models.decomposition.missing import IncompleteData, fit_incomplete
from gpuml.models.decomposition.posterior import Settings
from gpuml.models.image import interpolation
from gpuml.models.image.compressed_image import real_type
from gpuml.models.known_answers import resolve_for
from gpuml.runtime.backend import Array, Backend, HostArray, deliver, to_host, where_it_lies

_USUAL_RANK = 256
_MAX_ITER, _TOL = 1000, 5e-5


@documented()
def inpaint_image(
    image: Any,
    mask: Any,
    rank: int | None = None,
    *,
    verbose: bool = False,
    device: str | None = None,
) -> Array:
    """Fill in an image's missing pixels by variational PCA.

    It suits scattered losses and thin scratches. Pixels that a model of low rank cannot place, such
    as whole missing lines, are interpolated.

    Parameters
    ----------
    image : array-like or PIL.Image.Image
        Of shape (height, width) or (height, width, 1 to 4 channels), and of uint8, uint16,
        float32 or float64. A second or fourth channel is alpha.
    mask : array-like of shape (height, width)
        Not zero where a pixel is missing.
    rank : int or None, default=None
        The most components; the model uses as many as the known pixels support. None means 256.
    $verbose
    $device

    Returns
    -------
    image : array
        A copy with new values at the missing pixels, on the device of `image`.

    Examples
    --------
    >>> import numpy as np, gpuml
    >>> image = np.outer(np.arange(16), np.arange(12)).astype(np.uint8)
    >>> mask = np.zeros(image.shape, bool)
    >>> mask[5, 6] = True
    >>> int(gpuml.inpaint_image(image * ~mask, mask)[5, 6])
    30
    """
    with where_it_lies(image):
        pixels, missing = images.as_image(image), as_array(mask, "mask")
    if missing.shape != pixels.shape[:2] or missing.dtype.kind not in "biuf":
        raise ValueError(
            f"The mask must hold a number for each pixel, in shape {pixels.shape[:2]}, but it has "
            f"shape {missing.shape} and dtype {missing.dtype}."
        )
    count = _USUAL_RANK if rank is None else params.whole_number("rank", rank, 1)
    backend = resolve_for(inpaint_image, device, None, pixels)
    with backend.activate(), progress_bar(None, "iteration", shown=verbose) as advance:
        xp, missing = backend.xp, backend.asarray(missing) != 0
        if missing.all():
            raise ValueError("The mask marks every pixel as missing.")
        where = missing if pixels.ndim == 2 else missing[:, :, None]
        known = xp.where(where, pixels.dtype.type(0), backend.asarray(pixels))
        images.refuse_non_finite_pixels(known)
        if not missing.any():
            return deliver(known, pixels)
        holes = to_host(missing)
        chosen, filled = interpolation.beyond_the_model(holes), known
        if (holes & ~chosen).any():
            parts = [
                _estimate(backend, plane, missing, count, advance) for plane in images.planes(known)
            ]
            filled = xp.where(where, images.from_planes(parts, pixels.shape), known)
        if chosen.any():
            interpolation.interpolate(backend, filled, holes, chosen)
        return deliver(filled, pixels)


def _estimate(backend: Backend, plane: Array, missing: Array, count: int, advance: Any) -> Array:
    """The model's value for every cell of a plane (height, width x channels)."""
    xp, (height, width), real = backend.xp, missing.shape, real_type(plane.dtype.name)
    rows, columns = (np.flatnonzero(~to_host(missing.all(axis=axis))) for axis in (1, 0))
    cells = xp.where(
        missing[:, :, None], real(np.nan), plane.reshape(height, width, -1).astype(real)
    )
    cells = cells[backend.asarray(rows)][:, backend.asarray(columns)]
    samples = backend.contiguous(cells.reshape(len(rows), -1).T)
    settings = Settings(min(count, *samples.shape), max_iter=_MAX_ITER, tol=_TOL)
    fit, _ = fit_incomplete(backend, IncompleteData(backend, samples), settings, advance)
    if not fit.converged:
        from sklearn.exceptions import ConvergenceWarning

        message = f"The filling was still changing after {_MAX_ITER} iterations. Try a lower rank."
        warn(message, ConvergenceWarning)
    q = fit.posterior
    scores = q.scores.reshape(len(columns), cells.shape[2], len(q.weights))
    factors = (
        _scattered(backend, q.weights.T, rows, height).T,
        _scattered(backend, scores, columns, width).reshape(plane.shape[1], len(q.weights)).T,
        _scattered(backend, q.mean, rows, height),
    )
    left, right, mean = (backend.contiguous(factor, real) for factor in factors)
    return reconstruct(backend, left, right, mean, 0, plane.dtype)


def _scattered(backend: Backend, values: Array, places: HostArray, length: int) -> Array:
    """`values` at `places` along the first axis. Lines that are missing from end to end get zeros,
    and are left to their neighbours."""
    scattered = backend.xp.zeros((length, *values.shape[1:]))
    scattered[backend.asarray(places)] = values
    return scattered
