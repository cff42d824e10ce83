"""OpenCV's XML, YAML and JSON model files, without OpenCV. `Stored` says what each kind holds.

A node is a dict, a list, a number or a string. A 1-D array is a list of numbers, and a 2-D array is
a matrix, which may also be given as a dict of rows, cols, dt and data.

Every fault of a file, and every model that the format cannot hold, is a ValueError.
"""

import os
from typing import Any

from gpuml.files.opencv.stored import Stored

__all__ = ["Stored", "from_node", "read", "to_node", "write"]


def read(path: str | os.PathLike[str], node_name: str | None = None) -> Stored:
    """The model in the top-level node of that name, or else the file's first model."""
    raise NotImplementedError


def write(path: str | os.PathLike[str], stored: Stored, node_name: str | None = None) -> None:
    """Write XML or JSON if the name says so, and otherwise YAML; a further .gz compresses it.
    If anything fails, a file already there is kept."""
    raise NotImplementedError


def from_node(node: dict[str, Any]) -> Stored:
    """The model in a node. Its keys tell the kind."""
    raise NotImplementedError


def to_node(stored: Stored) -> dict[str, Any]:
    """The node that `write` would put in a file."""
    raise NotImplementedError
