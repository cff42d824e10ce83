"""Warnings that point at the caller's line, however deep in gpuml they arise."""

import os
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep  # noqa: PTH120
_SILENCED: ContextVar[tuple[type[Warning] | str, ...]] = ContextVar("silenced", default=())


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """As `warnings.warn`, from the frame that called the outermost of gpuml's."""
    if any(kind is category or message.startswith(str(kind)) for kind in _SILENCED.get()):
        return
    frame: FrameType | None = sys._getframe()
    depth = outermost = 0
    while frame is not None:
        depth += 1
        if frame.f_code.co_filename.startswith(_PACKAGE):
            outermost = depth
        frame = frame.f_back
    warnings.warn(message, category, stacklevel=outermost + 1)


@contextmanager
def silenced(kind: type[Warning] | str) -> Iterator[None]:
    """Drop gpuml's warnings of a category, or with an opening. Unlike `catch_warnings`, this leaves
    other threads alone."""
    token = _SILENCED.set((*_SILENCED.get(), kind))
    try:
        yield
    finally:
        _SILENCED.reset(token)
