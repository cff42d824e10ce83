"""Interpolation, for missing pixels of which a model of low rank can know little.

The model places a line by its known pixels alone, and has no notion of which lines lie beside it.
The geometry of the mask is worked out on the host, and the pixels stay on the device.
"""

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray

_SPARSE = 3  # A line is mostly missing if the usual line has this many times its known pixels.
_LEAST_SCRATCH, _SCRATCH_SHARE, _SCRATCH_ASPECT = 8, 1 / 8, 4
_MOST_SEPARATION, _ROUNDS = 0.8, 12


def beyond_the_model(missing: HostArray) -> HostArray:
    """The missing pixels that their neighbours predict better than the model does."""
    if _separation(~missing) > _MOST_SEPARATION:
        return missing
    lengths = [after - before - 1 for before, after in (_ends(missing, axis) for axis in (0, 1))]
    chosen = np.zeros_like(missing)
    # Scattered losses make runs too, but hardly ever one this long.
    unlikely = 2 * np.log(missing.size) / -np.log(missing.mean())
    for axis in (0, 1):
        counts = (~missing).sum(axis=axis, keepdims=True)
        chosen |= _SPARSE * counts < np.median(counts[counts > 0])
        is_long = lengths[axis] >= max(
            _LEAST_SCRATCH, min(unlikely, _SCRATCH_SHARE * missing.shape[axis])
        )
        chosen |= is_long & (lengths[axis] >= _SCRATCH_ASPECT * lengths[1 - axis])
    chosen &= missing
    return chosen


def interpolate(backend: Backend, image: Array, missing: HostArray, chosen: HostArray) -> None:
    """Set the chosen pixels from the nearest known ones in their row and their column."""
    places = np.nonzero(chosen)
    cells = image if image.ndim == 3 else image[:, :, None]
    sums, totals = backend.xp.zeros((len(places[0]), cells.shape[2])), np.zeros(len(places[0]))
    for axis, size in enumerate(missing.shape):
        ends = [end[places] for end in _ends(missing, axis)]
        distances = [np.abs(end - places[axis]).astype(np.float64) for end in ends]
        exist = [(end >= 0) & (end < size) for end in ends]
        for side in (0, 1):
            # Linear along each axis, and the shorter span counts for more.
            span = distances[side] + np.where(exist[1 - side], distances[1 - side], distances[side])
            weights = exist[side] / (distances[side] * span)
            source = list(places)
            source[axis] = ends[side].clip(0, size - 1)
            values = cells[tuple(backend.asarray(index) for index in source)]
            sums += backend.asarray(weights)[:, None] * values
            totals += weights
    sums /= backend.asarray(np.where(totals > 0, totals, 1))[:, None]
    rounded = sums if image.dtype.kind == "f" else backend.xp.rint(sums)
    cells[tuple(backend.asarray(index) for index in places)] = rounded.astype(image.dtype)
    if not totals.all():  # Where two wholly missing lines cross, the new values are all there is.
        crossings = np.zeros_like(chosen)
        crossings[places] = totals == 0
        interpolate(backend, image, crossings, crossings)


def _ends(missing: HostArray, axis: int) -> tuple[HostArray, HostArray]:
    """The places of the known pixels before and after each pixel: -1 and the size if none."""
    size = missing.shape[axis]
    index = np.expand_dims(np.arange(size, dtype=np.int32), 1 - axis)
    before = np.maximum.accumulate(np.where(missing, -1, index), axis)
    after = np.minimum.accumulate(np.flip(np.where(missing, size, index), axis), axis)
    return before, np.flip(after, axis)


def _separation(known: HostArray) -> float:
    """1 if the known pixels fall into groups that share no row or column, as on a checkerboard,
    and nearly 1 if few pixels join them: the second singular value of the normalised mask."""
    links = known.astype(np.float32)
    rows, columns = (np.sqrt(links.sum(axis=axis)) for axis in (1, 0))
    links /= np.maximum(rows, 1)[:, None]
    links /= np.maximum(columns, 1)
    first = columns / np.linalg.norm(columns)
    vector, square = np.random.default_rng(0).standard_normal(len(first), np.float32), 0.0
    for _ in range(_ROUNDS):
        vector = links @ vector @ links - first * (first @ vector)
        square = float(np.linalg.norm(vector))
        vector /= square or 1
    return float(np.sqrt(square))
