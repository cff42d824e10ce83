"""The picture that `gpuml train --plot` draws."""

import io
import warnings
from collections import Counter
from importlib.util import find_spec
from typing import Any

import numpy as np

from gpuml.cli.report import Report
from gpuml.cli.terminal import printable
from gpuml.runtime.backend import HostArray

_MOST_BARS, _MOST_CLASSES, _MOST_POINTS, _LONGEST_LABEL = 20, 30, 20_000, 32


def require_matplotlib() -> None:
    if find_spec("matplotlib") is None:
        raise ValueError("--plot needs Matplotlib: pip install matplotlib")


def training_picture(report: Report, truth: HostArray, predicted: HostArray, rows: str) -> bytes:
    """A PNG of the importances beside the confusion matrix or the residuals on some `rows`."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    # Names such as "$5 to $10" are not formulas.
    with rc_context({"text.parse_math": False, "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        n_panels = 1 + bool(report.importances)
        figure = Figure(figsize=(7 * n_panels, 6.5), layout="constrained")
        panels = figure.subplots(1, n_panels, squeeze=False)[0]
        if report.importances:
            _draw_importances(panels[0], report)
        draw = _draw_confusion if report.task == "classification" else _draw_residuals
        draw(panels[-1], truth, predicted, rows)
        return png_of(figure, dpi=110)


def png_of(figure: Any, dpi: int) -> bytes:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=dpi)
    return picture.getvalue()


def _label(value: Any) -> str:
    text = printable(str(value))
    return text if len(text) <= _LONGEST_LABEL else text[: _LONGEST_LABEL - 3] + "..."


def _draw_importances(axes: Any, report: Report) -> None:
    names, shares = zip(*list(report.importances.items())[:_MOST_BARS], strict=True)
    axes.barh(range(len(names)), shares, tick_label=[_label(name) for name in names])
    axes.invert_yaxis()
    axes.set(title=f"Importances ({report.importance_kind})", xlabel="Share")


def _draw_confusion(axes: Any, truth: HostArray, predicted: HostArray, rows: str) -> None:
    pairs = Counter(zip(truth.tolist(), predicted.tolist(), strict=True))
    seen = Counter(truth.tolist() + predicted.tolist())
    classes = [label for label, _ in seen.most_common(_MOST_CLASSES)]
    classes.sort(key=lambda label: (isinstance(label, str), label))
    counts = np.array([[pairs[true, guess] for guess in classes] for true in classes])
    axes.imshow(counts, cmap="Blues")
    for (row, column), count in np.ndenumerate(counts):
        if count:
            colour = "white" if count > counts.max() / 2 else "black"
            size = 11 if len(classes) <= 10 else 6
            axes.text(column, row, count, ha="center", va="center", color=colour, size=size)
    labels = [_label(label) for label in classes]
    axes.set_xticks(range(len(classes)), labels, rotation=90 * (max(map(len, labels)) > 2))
    axes.set_yticks(range(len(classes)), labels)
    part = f", {len(classes)} most common classes" * (len(seen) > len(classes))
    axes.set(title=f"Confusion matrix ({rows}{part})", xlabel="Predicted", ylabel="True")


def _draw_residuals(axes: Any, truth: HostArray, predicted: HostArray, rows: str) -> None:
    step = len(truth) // _MOST_POINTS + 1
    axes.scatter(predicted[::step], (truth - predicted)[::step], s=8, alpha=0.5, linewidths=0)
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(title=f"Residuals ({rows})", xlabel="Predicted", ylabel="True minus predicted")
