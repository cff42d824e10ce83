"""Replays a fixed series of launches as a CUDA graph, which costs the host one launch."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from gpuml.runtime.backend import Backend


def _captured(cupy: Any, launch: Callable[[], None]) -> Any:
    """The graph of `launch`, which may not allocate, read back, call cuBLAS or load a kernel. None
    if another thread broke the capture by waiting for the whole device, which loses nothing: a
    capture runs no kernel."""
    with suppress(RuntimeError), cupy.cuda.Stream(non_blocking=True) as stream:
        # Any other mode would forbid other threads to allocate meanwhile.
        stream.begin_capture(cupy.cuda.runtime.streamCaptureModeRelaxed)
        try:
            launch()
        finally:
            graph = stream.end_capture()
        return graph
    return None


class Replay:
    """Runs the same launches again and again: directly at first, which loads the kernels, and then
    as a graph. It does not keep them, as that would tie its owner's arrays into a cycle."""

    def __init__(self, backend: Backend) -> None:
        self._cupy, self._has_run = backend.xp, False
        self._graph: Any = None
        self._queued: Any = None

    def run(self, launch: Callable[[], None]) -> None:
        if self._has_run and self._graph is None:
            self._graph = _captured(self._cupy, launch)
        if self._graph is None:
            launch()
        else:
            self._graph.launch()
        self._has_run = True

    def end_batch(self) -> None:
        """Wait for the batch before this one. The card stays busy, and Ctrl-C is heard in time."""
        earlier, self._queued = self._queued, self._cupy.cuda.get_current_stream().record()
        if earlier is not None:
            earlier.synchronize()
