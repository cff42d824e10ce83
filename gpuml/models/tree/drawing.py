"""A tree for people to read, as text or as a picture."""

import textwrap
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from gpuml.data.encoding.columns import Columns
from gpuml.kernels.trees.forest import (
    IS_REVERSED,
    IS_SUBSET,
    LEAF,
    MISSING_LEFT,
    SUBSET_WORDS,
    Forest,
)
from gpuml.models.tree.node_sums import class_totals
from gpuml.runtime.backend import HostArray

_MAX_CATEGORIES_SHOWN, _MAX_MEANS_SHOWN = 12, 4


class Line(NamedTuple):
    """One node, in depth-first order."""

    node: int
    path: tuple[bool, ...]
    """For each step from the root, whether it went right."""
    condition: str
    is_cut_off: bool


class TreeFormatter:
    """Describes one tree's nodes with its table's names for columns, categories and labels."""

    def __init__(
        self,
        tree: Forest,
        columns: Columns,
        places: dict[int, HostArray],
        names: Sequence[Any],
        labels: Sequence[Any],
    ) -> None:
        self._tree, self._columns, self._places, self._names = tree, columns, places, names
        self._children, self._labels = tree.left_children(), labels
        self._largest = class_totals(tree).largest() if tree.n_classes else None
        # Answers on a large offset need more digits to differ.
        extent = np.ptp(tree.mean, axis=0).max() if len(tree.mean) else 0
        self._digits = 6 + (int(np.log10(np.abs(tree.mean).max() / extent + 1)) if extent else 0)

    def lines(self, max_depth: int | None) -> Iterator[Line]:
        waiting: list[tuple[int, tuple[bool, ...], str]] = [(0, (), "all rows")]
        while waiting:
            node, path, condition = waiting.pop()
            is_split = self._tree.feature[node] != LEAF
            yield Line(node, path, condition, bool(is_split and len(path) == max_depth))
            if is_split and len(path) != max_depth:
                left, (when_left, when_right) = int(self._children[node]), self._conditions(node)
                waiting += [
                    (left + 1, (*path, True), when_right),
                    (left, (*path, False), when_left),
                ]

    def answer(self, node: int) -> str:
        count = int(self._tree.n_rows[node])
        rows = f"{count:,} row{'s' * (count != 1)}"
        if self._largest is None:
            means = np.atleast_1d(self._tree.mean[node])
            shown = ", ".join(f"{mean:.{self._digits}g}" for mean in means[:_MAX_MEANS_SHOWN])
            return f"{shown}{', ...' * (len(means) > _MAX_MEANS_SHOWN)} ({rows})"
        label, weight = (part[node] for part in self._largest)
        return f"{self._labels[label]} ({weight / self._tree.weight[node]:.0%} of {rows})"

    def surrogates(self, node: int) -> Iterator[str]:
        """What sends a row to a split's first child when its own column is missing."""
        found = self._tree.surrogates
        if found is None:
            return
        first = int(found.counts[:node].sum())
        for index in range(first, first + int(found.counts[node])):
            subset = None
            if found.flags[index] & IS_SUBSET:
                subset = found.subsets[np.count_nonzero(found.flags[:index] & IS_SUBSET)]
            tests = self._tests(int(found.feature[index]), found.threshold[index], subset)
            test = tests[int(found.flags[index] == IS_REVERSED)]
            yield f"surrogate: {test} (adjusted agreement {found.agreement[index]:.3f})"

    def _conditions(self, node: int) -> list[str]:
        tree, subset = self._tree, None
        feature = int(tree.feature[node])
        if tree.flags[node] & IS_SUBSET:
            subset = tree.subsets[np.count_nonzero(tree.flags[:node] & IS_SUBSET)]
        tests = self._tests(feature, tree.threshold[node], subset)
        missing_side = 0 if tree.flags[node] & MISSING_LEFT else 1
        if tests[missing_side].endswith(("> inf", " in {}")):
            name = self._names[feature]
            return [f"{name} is {'' if side == missing_side else 'not '}missing" for side in (0, 1)]
        if tree.surrogates is None or not tree.surrogates.counts[node]:
            tests[missing_side] += " or missing"
        return tests

    def _tests(self, feature: int, threshold: Any, subset: HostArray | None) -> list[str]:
        name = self._names[feature]
        if feature not in self._columns.categories:
            value = _shortest(threshold)
            if feature in self._columns.dates and np.isfinite(threshold):
                value = np.datetime_as_string(
                    np.datetime64(round(threshold * 1e3), "ms"), "auto", "UTC"
                )
            return [f"{name} <= {value}", f"{name} > {value}"]
        categories = self._columns.categories[feature]
        places = self._places.get(feature, np.arange(len(categories)))
        goes_left = places <= threshold
        if subset is not None:
            bits = np.unpackbits(subset[:SUBSET_WORDS].view(np.uint8), bitorder="little")
            goes_left = bits[np.ceil(places).astype(int)] != 0
        listed = [str(category) for category in categories[goes_left]]
        more = f", {len(listed) - _MAX_CATEGORIES_SHOWN} more" * (
            len(listed) > _MAX_CATEGORIES_SHOWN
        )
        members = f"{{{', '.join(listed[:_MAX_CATEGORIES_SHOWN])}{more}}}"
        return [f"{name} in {members}", f"{name} not in {members}"]


def _shortest(threshold: Any) -> str:
    """The threshold itself, but for the last bit or two that taking a midpoint leaves."""
    texts = (f"{threshold:.{digits}g}" for digits in range(6, 18))
    slack = 2 * np.spacing(abs(threshold)) * (threshold % 1 != 0) if np.isfinite(threshold) else 0
    return next(
        text for text in texts if threshold - slack <= type(threshold)(text) <= threshold + slack
    )


def as_text(formatter: TreeFormatter, max_depth: int | None, *, with_surrogates: bool) -> list[str]:
    lines = []
    for node, path, condition, is_cut_off in formatter.lines(max_depth):
        margins = ["    " if went_right else "|   " for went_right in path]
        branch = "".join(margins[:-1]) + ("`-- " if path[-1] else "|-- ") if path else ""
        lines.append(f"{branch}{condition}: {formatter.answer(node)}{' ...' * is_cut_off}")
        if with_surrogates and not is_cut_off:
            lines += [f"{''.join(margins)}|     {text}" for text in formatter.surrogates(node)]
    return lines


def draw(formatter: TreeFormatter, max_depth: int | None, axes: Any) -> Any:
    """Depth runs from left to right and each end has a row to itself, so that long names fit."""
    lines = list(formatter.lines(max_depth))
    paths = {line.path for line in lines}
    ends = [line.path for line in lines if (*line.path, False) not in paths]
    heights = {path: float(-row) for row, path in enumerate(ends)}
    for path in sorted(paths - heights.keys(), key=len, reverse=True):
        heights[path] = (heights[*path, False] + heights[*path, True]) / 2
    n_levels = max(map(len, paths)) + 1
    if axes is None:
        from matplotlib import pyplot

        size = 2.9 * n_levels, 0.62 * len(ends) + 0.6
        axes = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    for node, path, condition, is_cut_off in lines:
        x, y = len(path), heights[path]
        if path:
            above = heights[path[:-1]]
            axes.plot([x - 1, x - 0.5, x - 0.5, x], [above, above, y, y], color="0.6", linewidth=1)
        colour = "#dcebf7" if path in ends and not is_cut_off else "#f3f3f3"
        text = f"{textwrap.fill(condition, 40)}\n{formatter.answer(node)}{' ...' * is_cut_off}"
        box = {"boxstyle": "round", "facecolor": colour, "edgecolor": "0.6"}
        axes.text(
            x, y, text, ha="center", va="center", size=8, bbox=box, parse_math=False, usetex=False
        )
    axes.set(xlim=(-0.5, n_levels - 0.5), ylim=(0.4 - len(ends), 0.6))
    axes.set_axis_off()
    return axes
