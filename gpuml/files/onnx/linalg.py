"""A linear solver, which ONNX lacks."""

import numpy as np

from gpuml.files.onnx.graph import Value, concatenate


def solve_positive_definite(matrices: Value, right_sides: Value, size: int) -> Value:
    """(rows, size) from (rows, size, size) and (rows, size, 1), by Gauss-Jordan elimination."""
    augmented = concatenate([matrices, right_sides], axis=2)
    for step, is_pivot in enumerate(np.eye(size, dtype=bool)):
        row = augmented.take([step], 1)
        row /= row.take([step], 2)
        eliminated = augmented - augmented.take([step], 2) * row
        augmented = row.graph.constant(is_pivot[:, None]).where(row, eliminated)
    return augmented.take(size, 2)
