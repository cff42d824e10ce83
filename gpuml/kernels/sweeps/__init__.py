"""Primitives that read each cell of host rows at most once, and check it on the way.

That is less work than moving the rows to a GPU, so they have no CUDA body.
"""

from gpuml.kernels.sweeps.cells import finite_copy, row_signs
from gpuml.kernels.traverse.cpu_lone import lone_leaves

__all__ = ["finite_copy", "lone_leaves", "row_signs"]
