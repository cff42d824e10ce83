"""What the three parsers share.

The libraries take microseconds for each entry, and a forest has millions. So long lists are lifted
out of the text by patterns, and the library parses the rest. A list that is not laid out as OpenCV
writes it stays in the text.
"""

import base64
import binascii
import re
import secrets
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuml import limits
from gpuml.backend import HostArray

NUMBER = r"[-+.\deE]++"
_WORDS = {"true": 1.0, "false": 0.0, ".inf": np.inf, "-.inf": -np.inf, ".nan": np.nan}
_BINARY_HEADER = 24
_BINARY_TYPES = {"u": "u1", "c": "i1", "w": "<u2", "s": "<i2", "i": "<i4", "f": "<f4", "d": "<f8"}


def scalar(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return _WORDS.get(text.lower(), text)


def numbers(text: str) -> HostArray | None:
    """The numbers between spaces, or None if there is anything else."""
    try:
        # Older NumPy stops quietly at a fault, and the closing 0 then is absent.
        values = np.fromstring(f"{text} nan 0", sep=" ")
    except (ValueError, DeprecationWarning):
        return None
    return values[:-2] if len(values) > 1 and np.isnan(values[-2]) else None


def binary(text: str) -> HostArray | str:
    """A base64 block of one number type. Any other is no part of a model, and is only named."""
    try:
        content = base64.b64decode("".join(text.split()), validate=True)
        dtype = _BINARY_TYPES[content[:_BINARY_HEADER].decode().strip("0123456789 \0")]
        return np.frombuffer(content, dtype, offset=_BINARY_HEADER)
    except (KeyError, ValueError, binascii.Error):
        return "an unreadable base64 block"


def refuse_many(n_entries: int) -> None:
    limits.refuse_above(limits.MAX_OPENCV_ENTRIES, n_entries, "entries")


def refuse_deep(depth: int) -> None:
    limits.refuse_above(limits.MAX_HEADER_NESTING, depth, "levels of nesting")


@dataclass
class NodeColumns:
    """Tree nodes in the file's order. A cell is a number, its text, or None if the key is absent.
    Only a node's first split is kept, since OpenCV follows no other."""

    value: list[Any]
    norm_class_idx: list[Any]
    Tn: list[Any]
    var: list[Any]
    le: list[Any]
    listed: list[Any]
    """The categories under "in"."""
    unlisted: list[Any]
    """Those under "not_in"."""

    @staticmethod
    def matching(pattern: re.Pattern[str], block: str) -> "NodeColumns | None":
        """For a pattern of one node with a group for each column, if nodes are all there is."""
        parts, stride = pattern.split(block), pattern.groups + 1
        if len(parts) == 1 or "".join(parts[::stride]).strip():
            return None
        return NodeColumns(*(parts[start::stride] for start in range(1, stride)))


class Lifted(dict[str, Any]):
    """Values taken out of a text, by the words that took their places."""

    def __init__(self) -> None:
        self._prefix = f"x{secrets.token_hex(6)}_"

    def word_for(self, value: Any, text: str) -> str:
        """It keeps the text's line breaks, so that errors name the right line."""
        word = f"{self._prefix}{len(self)}"
        self[word] = value
        refuse_many(len(self))
        return word + "\n" * text.count("\n")
