"""Distances from rows to stored points, in float64."""

import numpy as np

from gpuml.files.onnx.graph import Value
from gpuml.runtime.backend import HostArray

LARGEST_EXPANDED_SQUARE = 1e6
"""In an exponent. Beyond it, squared distances are summed from differences, which do not cancel."""


def squared_distances(rows: Value, points: HostArray) -> Value:
    """(rows, points), by one matrix product about the points' median. The error is about 1e-16 of
    the squared distances from there."""
    centre = np.median(points, axis=0).astype(np.float64)
    rows, points = rows.astype(np.float64) - centre, points - centre
    products = rows.apply("Gemm", -2 * points.T, np.square(points).sum(axis=1))
    return (products + rows.reduce("ReduceSumSquare", 1, keepdims=True)).apply("Max", 0)


def column_and_points(row: Value, points: HostArray) -> tuple[Value, Value]:
    """For `Graph.map_rows`: (columns, 1) and (columns, points), to be summed over the first axis.
    Runtimes widen the points once, as they load the file."""
    return row.unsqueeze(1), row.graph.constant(points.T).astype(row.dtype)
