"""Warnings that point at the caller's line, however deep in gpuml they arise."""

import os
import sys
import warnings
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + os.sep  # noqa: PTH120


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    """As `warnings.warn`, from the frame that called the outermost of gpuml's."""
    frame: FrameType | None = sys._getframe()
    depth = outermost = 0
    while frame is not None:
        depth += 1
        if frame.f_code.co_filename.startswith(_PACKAGE):
            outermost = depth
        frame = frame.f_back
    warnings.warn(message, category, stacklevel=outermost + 1)
