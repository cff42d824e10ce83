"""Pictures of SHAP values."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuml.runtime.backend import HostArray

_MOST_DOTS = 2000  # for a column
_MOST_OUTPUTS = 10  # as many as there are distinct colours
_N_STACKS = 120  # of dots, across the picture
_LONGEST_NAME = 40
_GREY = "0.6"
_AS_TEXT = {"parse_math": False, "usetex": False}  # "$5 to $10" is no formula.


def beeswarm(
    values: HostArray, data: HostArray, names: Sequence[str], output: Any, most: int, axes: Any
) -> Any:
    from matplotlib.colors import LinearSegmentedColormap

    axes, shown = _frame(np.abs(values).mean(axis=0), names, most, axes)
    rows = np.random.default_rng(0).permutation(len(values))[:_MOST_DOTS]
    xs = values[np.ix_(rows, shown)].T
    width = (np.ptp(xs) or 1) / _N_STACKS
    ys = [place + _offsets(np.floor(own / width)) for place, own in enumerate(xs)]
    ranks = np.array([_ranks(data[rows, column]) for column in shown])
    colours = LinearSegmentedColormap.from_list("rank", ["#1f78d1", "#8e44ad", "#f0324b"])
    dots = axes.scatter(
        xs,
        ys,
        c=ranks,
        s=10,
        cmap=colours.with_extremes(bad=_GREY),
        vmin=0,
        vmax=1,
        linewidths=0,
        plotnonfinite=True,
    )
    axes.axvline(0, color="0.4", linewidth=0.8, zorder=0)
    subject = "" if output is None else f" for {_shortened(output)}"
    axes.set_xlabel(f"SHAP value{subject}", **_AS_TEXT)
    if not np.isnan(ranks).all():
        bar = axes.figure.colorbar(dots, ax=axes, ticks=[0, 1], aspect=40)
        bar.set_ticklabels(["low", "high"])
        bar.set_label("Value" + " (grey: missing or text)" * bool(np.isnan(ranks).any()))
    return axes


def bars(
    values: HostArray, names: Sequence[str], outputs: Sequence[Any], most: int, axes: Any
) -> Any:
    sizes = np.abs(values).mean(axis=0)
    axes, shown = _frame(sizes.sum(axis=1), names, most, axes)
    order = np.argsort(-sizes.sum(axis=0), kind="stable")
    own, others = np.sort(order[:_MOST_OUTPUTS]), order[_MOST_OUTPUTS:]
    parts = [(_shortened(outputs[k]), f"C{place}", sizes[shown, k]) for place, k in enumerate(own)]
    if len(others):
        parts.append((f"{len(others)} more", "0.8", sizes[np.ix_(shown, others)].sum(axis=1)))
    ends, handles = np.zeros(len(shown)), []
    for _, colour, lengths in parts:
        handles.append(axes.barh(range(len(shown)), lengths, left=ends, color=colour))
        ends = ends + lengths
    legend = axes.legend(handles, [part[0] for part in parts], loc="upper left", frameon=False)
    legend.set_bbox_to_anchor((1, 1))
    for text in legend.get_texts():
        text.set(**_AS_TEXT)
    axes.set_xlim(0, 1.03 * ends.max() or 1)
    axes.set_xlabel("Mean absolute SHAP value")
    return axes


def _frame(sizes: HostArray, names: Sequence[str], most: int, axes: Any) -> tuple[Any, HostArray]:
    """Axes with a line for each of the largest columns, and those columns."""
    shown = np.argsort(-sizes, kind="stable")[:most]
    if axes is None:
        from matplotlib import pyplot

        size = 8, max(0.4 * len(shown) + 1, 3)
        axes = pyplot.figure(figsize=size, layout="constrained").add_subplot()
    axes.set_yticks(range(len(shown)), [_shortened(names[column]) for column in shown], **_AS_TEXT)
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.spines[["top", "right", "left"]].set_visible(False)
    axes.tick_params(left=False)
    if len(shown) < len(names):
        axes.set_ylabel(f"The {len(shown)} largest of {len(names):,} columns")
    return axes, shown


def _offsets(stacks: HostArray) -> HostArray:
    """Spreads the dots of each stack to both sides of the line, less than half a line far."""
    order = np.argsort(stacks, kind="stable")
    turns = np.empty(len(stacks))
    turns[order] = np.arange(len(stacks)) - np.searchsorted(stacks[order], stacks[order])
    steps = np.ceil(turns / 2) * np.where(turns % 2, 1, -1)
    offsets: HostArray = steps * 0.4 / max(steps.max(), 4)
    return offsets


def _ranks(column: HostArray) -> HostArray:
    """From 0 to 1, so that an outlier takes no colours from the rest. NaN for text."""
    import pandas as pd

    series = pd.Series(column).infer_objects()
    if series.dtype.kind not in "biufM":
        return np.full(len(column), np.nan)
    ranks = series.rank()
    spread = ranks.max() - ranks.min()
    return np.asarray((ranks - ranks.min()) / spread if spread else ranks * 0 + 0.5, np.float64)


def _shortened(name: Any) -> str:
    text = " ".join(str(name).split())
    return text if len(text) <= _LONGEST_NAME else text[: _LONGEST_NAME - 3] + "..."
