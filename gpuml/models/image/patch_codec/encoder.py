"""Finds the coarsest quantiser that keeps the error within a bound, and codes the patches."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuml.kernels.image import entropy
from gpuml.kernels.image.quadtree import SUPERBLOCK_CELLS, SUPERBLOCK_SIZE
from gpuml.kernels.image.trellis import quantise
from gpuml.kernels.linalg.covariance import scatter
from gpuml.kernels.linalg.eigh import largest_eigenpairs
from gpuml.models.image.patch_codec import deblocking, layout, mixture, transform
from gpuml.models.image.patch_codec.decoder import Canvas, on_host_threads
from gpuml.models.image.patch_codec.layout import LARGEST_STEP, SMALLEST_STEP, Window
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_SAMPLED_SUPERBLOCKS, _SAMPLED_SIDE = 192, 256
_TOLERANCE = 0.006  # of the logarithm of the error: 0.026 dB
_MOST_TRIALS = 5  # once a step is known to be fine enough
_DROPPED_BELOW, _ERROR_IF_KEPT = 1.3, 0.33  # a rough model of the quantiser, in steps


class Trial(NamedTuple):
    step: float
    error: float
    """The mean squared error of the colours, with their range as the unit."""
    strengths: HostArray


class _Analysis(NamedTuple):
    """Of one plane of one tile."""

    labels: HostArray
    scores: Array | None
    """None if they are computed anew for each use, to save memory."""
    sampled_scores: Array


class Encoder:
    """For colours (height, width, channels) that lie between two different `limits`."""

    def __init__(self, backend: Backend, colours: Array, limits: HostArray) -> None:
        self.backend, self.colours, self.limits = backend, colours, limits
        self.colour_axes = self._principal_colours()
        self.canvas = Canvas(backend, colours.shape, limits, self.colour_axes)
        n_padded = math.prod(map(transform.n_superblocks, colours.shape[:2])) * SUPERBLOCK_SIZE
        self.keeps_scores = 4 * colours.shape[2] * n_padded <= backend.memory_budget()
        self.analyses: list[_Analysis] = []

    def within(self, error: float) -> Trial | None:
        """A step whose error is just under the bound, or None if even the finest one fails."""
        self.analyse(self._rough_step(error))
        expected_error = self._sampled_error()
        aim, fine, coarse = error * math.exp(-_TOLERANCE / 2), None, 2 * LARGEST_STEP
        step = _solved(expected_error, aim)
        for count in range(1, 64):
            trial = self.trial(step)
            fine, coarse = (trial, coarse) if trial.error <= error else (fine, trial.step)
            if fine and (
                fine.error >= error * math.exp(-_TOLERANCE)
                or fine.step == LARGEST_STEP
                or count >= _MOST_TRIALS
            ):
                break
            if coarse == SMALLEST_STEP:
                break
            # The sample tells how the error grows with the step, and the trial where it stands.
            change = min(max(aim / max(trial.error, 1e-30), 1 / 16), 4)
            step = _solved(expected_error, expected_error(trial.step) * change)
            if fine and not fine.step < step < coarse:
                step = math.sqrt(fine.step * min(coarse, 4 * fine.step))
            elif not fine:
                step = min(step, coarse * (1 - 0.001 * 2 ** min(count, 9)))
        return fine

    def analyse(self, step: float) -> None:
        """Choose the patches and their components for a step near this one."""
        model = self.canvas.mixture

        def analysed(alone: Backend, part: int) -> _Analysis:
            pixels = self._pixels(part)
            labels = transform.choose_labels(alone, model, pixels, step)
            scores = transform.to_scores(alone, model, pixels, labels)
            sample = self._sampled(part, scores, SUPERBLOCK_SIZE)
            return _Analysis(labels, scores if self.keeps_scores else None, sample)

        self.analyses.clear()
        self.analyses += self.canvas.each(analysed, len(self.canvas.parts))

    def trial(self, step: float) -> Trial:
        """Decode at a step, with the filter's strengths fitted by least squares."""
        canvas, xp = self.canvas, self.backend.xp
        step = float(np.float32(min(max(step, SMALLEST_STEP), LARGEST_STEP)))

        def draw(alone: Backend, part: int) -> None:
            canvas.draw(part, self.analyses[part].labels, self._quantised(alone, part, step), step)

        def measure(alone: Backend, index: int) -> tuple[Array, Array]:
            region = canvas.regions[index]
            artefacts = deblocking.artefacts(alone, canvas.planes, region, step)
            errors = canvas.planes[:, *region] - self._planes(region, canvas.axes)
            best = (errors * artefacts).sum((1, 2)) / (xp.square(artefacts).sum((1, 2)) + 1e-30)
            strengths = xp.rint(best / deblocking.STRENGTH_UNIT).clip(0, 255).astype(np.uint8)
            restored = canvas.finish(alone, region, artefacts, strengths)
            errors = xp.subtract(restored, self.colours[region].transpose(2, 0, 1), dtype="f8")
            errors /= canvas.high - canvas.low
            return xp.square(errors, out=errors).sum(), strengths

        canvas.each(draw, len(canvas.parts))
        errors, strengths = zip(*canvas.each(measure, len(canvas.regions)), strict=True)
        error = float(xp.stack(errors).sum()) / self.colours.size
        return Trial(step, error, to_host(xp.stack(strengths)))

    def packed(self, trial: Trial) -> bytes:
        def write(part: int) -> tuple[bytes, int]:
            labels = self.analyses[part].labels
            values = to_host(self._quantised(self.backend, part, trial.step))
            n_across = transform.n_superblocks(layout.size_of(self.canvas.parts[part][1])[1])
            stream, _ = entropy.encode(mixture.stored()[1], labels, values, n_across)
            return stream, transform.most_scores(values, labels)

        streams, ranks = zip(*on_host_threads(self.backend, write, len(self.analyses)), strict=True)
        settings = max(ranks), trial.step, self.limits, self.colour_axes, trial.strengths
        return layout.pack(layout.Contents(*settings, list(streams)))

    def _quantised(self, backend: Backend, part: int, step: float) -> Array:
        labels, scores, _ = self.analyses[part]
        if scores is None:
            scores = transform.to_scores(backend, self.canvas.mixture, self._pixels(part), labels)
        return quantise(backend, scores, backend.asarray(labels), step)

    def _shares(self, colours: Array) -> Array:
        low, high = self.limits.tolist()
        real = np.float64 if colours.dtype.kind == "f" else np.float32
        shares = self.backend.xp.subtract(colours, low + (high - low) / 2, dtype=real)
        shares /= high - low
        return shares.astype(np.float32, copy=False)

    def _planes(self, window: Window, axes: Array) -> Array:
        shares = self._shares(self.colours[window])
        return (axes @ shares.reshape(-1, shares.shape[2]).T).reshape(-1, *shares.shape[:2])

    def _pixels(self, part: int) -> Array:
        plane, tile = self.canvas.parts[part]
        own = self._planes(tile, self.canvas.axes[plane : plane + 1])[0]
        return transform.to_superblocks(self.backend, own)

    def _principal_colours(self) -> HostArray:
        """Of the differences between nearby pixels, since detail takes most of the bits."""
        backend, (height, width, n_channels) = self.backend, self.colours.shape
        down, across = (-(-length // _SAMPLED_SIDE) for length in (height, width))
        far = self.colours[min(2, height - 1) :: down, min(2, width - 1) :: across]
        near = self.colours[::down, ::across][: len(far), : far.shape[1]]
        changes = backend.contiguous(self._shares(far) - self._shares(near)).reshape(-1, n_channels)
        products, _ = scatter(backend, changes, backend.xp.zeros(n_channels, np.float32))
        axes = to_host(largest_eigenpairs(backend, products, n_channels)[1])
        largest = np.take_along_axis(axes, np.abs(axes).argmax(axis=1)[:, None], axis=1)
        rounded: HostArray = np.rint(127 * axes / largest).astype(np.int8)
        return rounded

    def _sampled(self, part: int, flat: Array, size: int) -> Array:
        """The entries of some superblocks, which each have `size`: the same share of any part."""
        blocks, stride = flat.reshape(-1, size), self.colours.size // SUPERBLOCK_SIZE
        count = -(-len(blocks) // max(stride // _SAMPLED_SUPERBLOCKS, 1))
        chosen = np.random.default_rng(part).permutation(len(blocks))[:count]
        return blocks[chosen]

    def _rough_step(self, error: float) -> float:
        """By reverse water-filling, on the DCT of some patches."""
        xp, cosines = self.backend.xp, self.canvas.mixture.cosines[1]

        def energies(_: Backend, part: int) -> Array:
            patches = self._sampled(part, self._pixels(part), SUPERBLOCK_SIZE)
            return xp.square(patches.reshape(-1, len(cosines)) @ cosines.T)

        squares = xp.concatenate(self.canvas.each(energies, len(self.canvas.parts)))
        rising = np.sort(to_host(squares), axis=None)
        dropped = np.r_[0, rising.cumsum(dtype=np.float64)]

        def expected_error(step: float) -> float:
            count = rising.searchsorted(np.float32(_DROPPED_BELOW * step) ** 2)
            kept = _ERROR_IF_KEPT * step**2 * (len(rising) - count)
            return float(dropped[count] + kept) / len(rising)

        return _solved(expected_error, error)

    def _sampled_error(self) -> Callable[[float], float]:
        """The error of some patches' scores as a function of the step, which is quick to find."""
        backend, xp, parts = self.backend, self.backend.xp, list(enumerate(self.analyses))
        scores = xp.concatenate([own.sampled_scores.ravel() for _, own in parts])
        sampled = [self._sampled(part, own.labels, SUPERBLOCK_CELLS) for part, own in parts]
        labels = backend.asarray(np.concatenate(sampled).ravel())

        def expected_error(step: float) -> float:
            values = quantise(backend, scores, labels, step).astype(np.float32)
            return float(xp.square(values * np.float32(step) - scores).mean())

        return expected_error


def _solved(error_at: Callable[[float], float], error: float) -> float:
    """The step at which a rising function gives `error`, by the secant method on logarithms."""
    low, high = math.log(SMALLEST_STEP), math.log(LARGEST_STEP)
    at, slope, earlier = min(max(math.log(4 * error + 1e-300) / 2, low), high), 1.5, None
    for _ in range(12):
        excess = math.log((error_at(math.exp(at)) + 1e-300) / (error + 1e-300))
        if earlier:
            slope = min(max((excess - earlier[1]) / (at - earlier[0]), 0.2), 4)
        earlier, at = (at, excess), min(max(at - min(max(excess / slope, -2), 2), low), high)
        if abs(excess) < _TOLERANCE or at == earlier[0]:
            break
    return math.exp(at)
