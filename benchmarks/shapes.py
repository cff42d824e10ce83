"""Tables of unusual shapes, which nothing was tuned to."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd


class Shape(NamedTuple):
    n_rows: int
    n_columns: int
    n_classes: int = 3
    form: str = "float32"


SHAPES = {
    "200 rows": Shape(200, 10),
    "1M rows": Shape(1_000_000, 8),
    "5,000 columns": Shape(1_500, 5_000),
    "500 classes": Shape(20_000, 16, 500),
    "float64": Shape(30_000, 30, form="float64"),
    "DataFrame": Shape(30_000, 30, form="frame"),
    "categories": Shape(30_000, 14, form="categories"),
    "zeros": Shape(10_000, 500, form="zeros"),
    "one row": Shape(3_000, 20),
    "one row of a frame": Shape(3_000, 20, form="frame"),
}


class Table(NamedTuple):
    X: Any
    classes: np.ndarray
    values: np.ndarray

    def rows(self, start, stop):
        return Table(*(part[start:stop] for part in self))


@lru_cache(1)
def table_of(shape, n_rows):
    """Noisy clusters, one for each class. The regression target is non-linear in two columns."""
    random = np.random.default_rng(1)
    classes = random.permutation(n_rows) % shape.n_classes
    centres = random.normal(size=(shape.n_classes, shape.n_columns))
    centres *= (shape.n_classes / shape.n_columns) ** 0.25
    X = random.normal(size=(n_rows, shape.n_columns)) + centres[classes]
    if shape.form == "zeros":
        X = np.where(np.quantile(X[:1000], 0.98) < X, X, 0)
    values = np.sin(X[:, 0]) + X[:, 1] ** 2 / 4 + classes / shape.n_classes
    if shape.form not in ("frame", "categories"):
        return Table(X.astype(shape.form if shape.form == "float64" else "f"), classes, values)
    frame = pd.DataFrame(X).add_prefix("x")
    if shape.form == "frame":
        frame[frame.columns[2::2]] = (frame[frame.columns[2::2]] * 3).round().astype(np.int64)
        return Table(frame, classes, values)
    for name in frame.columns[2:]:
        words = random.permutation([f"kind {number}" for number in range(20)])
        frame[name] = words[np.clip(frame[name] * 3 + 10, 0, 19).astype(int)]
    return Table(frame, classes, values)
