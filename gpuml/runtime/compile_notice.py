"""Tells the user, once, why a first call is slow."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from threading import Timer

MESSAGE = "gpuml is compiling kernels for this GPU. They are cached, so later runs start quickly."
_FAMILIES = {
    "dense": "linear models and networks",
    "distance": "distances",
    "gaussian": "Gaussian models",
    "image": "images",
    "linalg": "linear algebra",
    "sparse": "sparse matrices",
    "svm": "support vector machines",
    "trees": "trees",
}
_announced: set[str] = set()


def announce_cpu(module: str) -> None:
    """Name the family of a module whose kernel is being compiled, the first time."""
    folder = module.removeprefix("gpuml.kernels.").partition(".")[0]
    if folder not in _announced:
        hint = "" if _announced else " They are cached; `gpuml compile` does this ahead of time."
        _announced.add(folder)
        message = "gpuml is compiling CPU kernels for %s.%s"
        logging.getLogger("gpuml").warning(message, _FAMILIES.get(folder, folder), hint)


class CompileNotice:
    """Logs `MESSAGE` as soon as the time spent in `compiling` blocks adds up to `seconds`."""

    def __init__(self, seconds: float) -> None:
        self._seconds_left = seconds
        self._unsent = [MESSAGE]

    @contextmanager
    def compiling(self) -> Iterator[None]:
        timer, start = Timer(max(self._seconds_left, 0), self._send), time.monotonic()
        if self._unsent:
            with suppress(RuntimeError):  # No thread can start while the interpreter shuts down.
                timer.start()
        try:
            yield
        finally:
            timer.cancel()
            self._seconds_left -= time.monotonic() - start

    def _send(self) -> None:
        with suppress(IndexError):  # Of several timers, one alone gets the message.
            logging.getLogger("gpuml").warning(self._unsent.pop())


compiling = CompileNotice(seconds=2).compiling
