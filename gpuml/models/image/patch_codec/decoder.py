"""From stored patches to pixels. The encoder takes the same steps, to measure what it reaches."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from gpuml.kernels.image import entropy
from gpuml.kernels.linalg.reconstruct import reconstruct
from gpuml.models.image.patch_codec import deblocking, layout, mixture, transform
from gpuml.models.image.patch_codec.layout import Contents, Window
from gpuml.models.image.patch_codec.transform import n_superblocks
from gpuml.runtime.backend import Array, Backend, HostArray, to_host
from gpuml.runtime.blas import serial_blas, side_by_side
from gpuml.runtime.threads import run_tasks

Result = TypeVar("Result")


class Canvas:
    """The planes of an image, on which tiles are drawn and from which regions are finished.
    Their values are shares of the colours' range, about its middle."""

    def __init__(
        self, backend: Backend, shape: tuple[int, ...], limits: HostArray, colour_axes: HostArray
    ) -> None:
        backend.require_memory(4 * len(colour_axes) * shape[0] * shape[1], "the image's planes")
        self.backend, self.mixture = backend, mixture.stored()[0].on(backend)
        self.dtype, (self.low, self.high) = np.dtype(limits.dtype.name), limits.tolist()
        self.axes = backend.contiguous(mixture.orthonormal(colour_axes), np.float32)
        self.planes = backend.xp.empty((len(colour_axes), *shape[:2]), np.float32)
        self.regions = layout.regions(shape)
        self.parts = [(p, tile) for tile in layout.tiles(shape) for p in range(len(colour_axes))]
        """A plane and a tile for each stream."""

    def each(self, work: Callable[[Backend, int], Result], count: int) -> list[Result]:
        """Pieces of work side by side, each with a backend that starts no further threads."""
        alone = replace(self.backend, n_threads=1)
        with serial_blas():
            return side_by_side(self.backend, lambda index: work(alone, index), count)

    def draw(self, part: int, labels: HostArray, values: Array, step: float) -> None:
        plane, tile = self.parts[part]
        pixels = transform.to_pixels(self.backend, self.mixture, values, labels)
        pixels *= np.float32(step)
        size = layout.size_of(tile)
        self.planes[plane][tile] = transform.from_superblocks(self.backend, pixels, *size)

    def finish(self, backend: Backend, region: Window, artefacts: Array, strengths: Array) -> Array:
        """The region's colours, as (channels, height, width) in the image's type."""
        xp, weights = backend.xp, strengths * np.float32(deblocking.STRENGTH_UNIT)
        planes = self.planes[:, *region] - artefacts * weights[:, None, None]
        middle = xp.full(len(planes), 0.5, np.float32)
        shares = reconstruct(backend, self.axes, planes.reshape(len(planes), -1), middle, 0, "f4")
        is_float = self.dtype.kind == "f"
        colours = shares.clip(0, 1).astype(np.float64 if is_float else np.float32, copy=False)
        colours *= self.high - self.low
        colours += self.low
        colours = xp.minimum(colours, self.high) if is_float else xp.rint(colours)
        return colours.astype(self.dtype).reshape(planes.shape)


def decode(backend: Backend, contents: Contents, shape: tuple[int, ...]) -> HostArray:
    """The colours, as (height, width, channels)."""
    canvas = Canvas(backend, shape, contents.limits, contents.colour_axes)
    colours = np.empty((*shape[:2], len(canvas.planes)), canvas.dtype)
    strengths = backend.asarray(contents.strengths)

    def read(part: int) -> None:
        n_down, n_across = map(n_superblocks, layout.size_of(canvas.parts[part][1]))
        stream = contents.streams[part]
        labels, values = entropy.decode(mixture.stored()[1], stream, n_down * n_across, n_across)
        canvas.draw(part, labels, backend.asarray(values), contents.step)

    def finish(alone: Backend, index: int) -> None:
        region = canvas.regions[index]
        artefacts = deblocking.artefacts(alone, canvas.planes, region, contents.step)
        finished = to_host(canvas.finish(alone, region, artefacts, strengths[index]))
        for channel, plane in enumerate(finished):
            colours[*region, channel] = plane

    on_host_threads(backend, read, len(canvas.parts))
    canvas.each(finish, len(canvas.regions))
    return colours


def on_host_threads(backend: Backend, work: Callable[[int], Any], count: int) -> list[Any]:
    """For work that is mostly entropy coding, and so gains from threads on any device."""

    def on_the_device(index: int) -> Any:
        with backend.activate():
            result = work(index)
            backend.synchronize()  # Each thread may have a stream of its own.
            return result

    backend.synchronize()
    with serial_blas():
        return run_tasks(on_the_device, range(count), backend.n_threads)
