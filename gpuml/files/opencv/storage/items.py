"""A long list of maps or lists, such as a tree's nodes, as a few layouts and all their numbers."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from itertools import accumulate, count, pairwise
from typing import Any

import numpy as np

from gpuml.files.opencv.storage.reading import scalar
from gpuml.files.opencv.storage.scanning import PLACEHOLDER, split_numbers
from gpuml.runtime.backend import HostArray

_RUN = re.compile(f"({PLACEHOLDER}+)")
_FIRST_RUN = 2  # The parsers take true and false for 1 and 0.


@dataclass
class Items:
    """Item i is `layouts[which[i]]`. If it was extracted from a text, a layout's numbers are
    positions among the values, counted from the item's start."""

    layouts: list[Any]
    which: HostArray
    extracted: tuple[HostArray, HostArray] | None = None
    """The starts and the values."""

    @staticmethod
    def of(plain: list[Any]) -> "Items":
        return Items(plain, np.arange(len(plain)))

    def __len__(self) -> int:
        return len(self.which)

    def columns(self, cells: list[list[Any]]) -> HostArray:
        """From rows with a number or None of each layout, rows with one or NaN of each item."""
        table = np.array(cells, float).reshape(len(cells), len(self.layouts))
        if self.extracted is None:
            return table
        starts, values = self.extracted
        offsets = np.where(np.isnan(table), len(values), table).astype(np.int64)
        return np.append(values, np.nan).take(offsets.take(self.which, 1) + starts, mode="clip")

    def lists(self, pick: Callable[[Any], Any]) -> tuple[HostArray, HostArray]:
        """How many numbers `pick` finds in each item, and all of them."""
        cells = [np.asarray(pick(layout), float).ravel() for layout in self.layouts]
        sizes, joined = np.array([*map(len, cells)]), np.concatenate(cells)
        if self.extracted is None:
            return sizes, joined
        (starts, values), counts = self.extracted, sizes[self.which]
        if len(cells) == 1:
            return counts, values.reshape(len(self), -1).take(joined.astype(np.int64), 1).ravel()
        places = ranges((np.cumsum(sizes) - sizes)[self.which], counts)
        return counts, values[np.repeat(starts, counts) + joined.astype(np.int64)[places]]


def ranges(starts: HostArray, counts: HostArray) -> HostArray:
    """The joined runs of `counts` whole numbers from `starts`."""
    ends = np.cumsum(counts)
    joined: HostArray = np.repeat(starts - ends + counts, counts) + np.arange(counts.sum())
    return joined


class Layouts(dict[str, Any]):
    """By an item's text without its numbers. Each is parsed once, by `parse_list`, which takes
    such texts with the comma or the white space that followed them."""

    def __init__(self, parse_list: Callable[[list[str]], Any], *, has_commas: bool = True) -> None:
        self._parse_list, self._has_commas = parse_list, has_commas

    def items_in(self, text: str, span: slice) -> Items | None:
        """None unless it is a list whose items all begin alike."""
        split = split_numbers(text, span, has_commas=self._has_commas)
        template, values = split or ("", np.empty(0))
        opening = template[: max(template.find(PLACEHOLDER), 0)].strip()
        if not opening:
            return None
        margin, *pieces = template.split(opening)
        numbers: dict[str, int] = defaultdict(count().__next__)
        which = np.fromiter(map(numbers.__getitem__, pieces), np.int64, len(pieces))
        texts = [margin + opening + piece for piece in numbers]
        try:
            self._learn([own for own in texts if own not in self])
        except ValueError:
            return None
        sizes = np.array([own.count(PLACEHOLDER) for own in texts]).take(which)
        if not sizes.all():
            return None
        return Items([self[own] for own in texts], which, (np.cumsum(sizes) - sizes, values))

    def _learn(self, texts: list[str]) -> None:
        """The parser gets a serial number for each run of numbers."""
        numbered, runs = [], []
        for text in texts:
            if "binary" in text or "base64" in text:
                raise ValueError("its numbers are not all in sight")
            parts = _RUN.split(text)
            bounds = pairwise(accumulate(map(len, parts[1::2]), initial=0))
            runs.append(dict(enumerate(bounds, _FIRST_RUN)))
            parts[1::2] = map(str, runs[-1])
            numbered.append("".join(parts))
        parsed = self._parse_list(numbered) if texts else []
        if not isinstance(parsed, list):
            raise ValueError("it is not a list")
        for text, item, own in zip(texts, parsed, runs, strict=True):
            layout = _placed(item, own)
            if own:
                raise ValueError("some of its numbers are in a comment or a string")
            self[text] = layout


def _placed(node: Any, runs: dict[Any, tuple[int, int]]) -> Any:
    """With positions for the serial numbers, which it takes out of `runs`."""
    if isinstance(node, dict):
        return {key: _placed(child, runs) for key, child in node.items()}
    if isinstance(node, list):
        return [_placed(child, runs) for child in node]
    if isinstance(node, str) and isinstance(scalar(node), str):
        return node
    if not isinstance(node, int | float) or node not in runs:
        raise ValueError("it holds a word for a number")
    start, stop = runs.pop(node)
    return start if stop == start + 1 else np.arange(start, stop)
