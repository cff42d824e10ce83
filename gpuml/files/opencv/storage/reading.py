"""What the three parsers share.

The libraries take microseconds for each entry, and a forest has millions. So long lists are
extracted from the text, and the library parses the rest. A list that is not laid out as OpenCV
writes it stays in the text.
"""

import base64
import binascii
import secrets
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from gpuml.files.opencv.storage.scanning import PLACEHOLDER, split_numbers
from gpuml.runtime import limits
from gpuml.runtime.backend import HostArray

LISTS_OF_ITEMS = (
    *("nodes", "decision_functions", "support_vectors", "uncompressed_support_vectors", "covs"),
    *("count", "sum", "productsum", "avg", "inv_eigen_values", "cov_rotate_mats"),
)
"""The keys whose lists may come as `Items`."""
SHORT_TEXT = 64
Span = tuple[int, int, int]
"""A start, a stop, and the length of the bracket at either end."""

_WORDS = {"true": 1.0, "false": 0.0, ".inf": np.inf, "-.inf": -np.inf, ".nan": np.nan}
_BINARY_HEADER = 24
_BINARY_TYPES = {"u": "u1", "c": "i1", "w": "<u2", "s": "<i2", "i": "<i4", "f": "<f4", "d": "<f8"}


class BadSyntax(ValueError):
    """Its message names a line."""


def scalar(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return _WORDS.get(text.lower(), text)


def numbers(text: str, span: slice = slice(None), *, has_commas: bool = True) -> HostArray | None:
    """The numbers between commas, or between spaces. None if there is anything else."""
    template, values = split_numbers(text, span, has_commas=has_commas) or ("", None)
    return values if values is not None and template.strip() == PLACEHOLDER * len(values) else None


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


class Extracted(dict[str, Any]):
    """Values taken out of a text, by the words that took their places. Keeping the text's line
    breaks is slow, but lets an error name the right line."""

    def __init__(self, *, keeps_lines: bool = False) -> None:
        self._prefix, self._keeps_lines = f"x{secrets.token_hex(6)}_", keeps_lines

    def without(
        self,
        text: str,
        spans: Iterable[Span],
        read: Callable[[str, slice], Any],
        form: str = "{}",
    ) -> str:
        """With a word, put into `form`, for each span in which `read` finds something."""
        pieces, done = [], 0
        for start, stop, margin in spans:
            if (value := read(text, slice(start + margin, stop - margin))) is not None:
                self[word := f"{self._prefix}{len(self)}"] = value
                refuse_many(len(self))
                breaks = "\n" * text.count("\n", start, stop) if self._keeps_lines else ""
                pieces += [text[done:start], form.format(word), breaks]
                done = stop
        return "".join([*pieces, text[done:]])


def long_brackets(text: str) -> Iterator[Span]:
    """The innermost pairs of square brackets that hold more than a few numbers."""
    stop = 0
    while (start := text.find("[", stop)) >= 0 and (stop := text.find("]", start) + 1):
        if stop - (start := text.rfind("[", start, stop)) > SHORT_TEXT:
            yield start, stop, 1
