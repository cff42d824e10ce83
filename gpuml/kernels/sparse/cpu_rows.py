"""How CPU kernels take sparse rows, and share them out."""

from collections.abc import Callable
from itertools import pairwise
from typing import TypeVar

import numpy as np

from gpuml.kernels._cpu.jit import read_only
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.runtime.backend import Backend, HostArray
from gpuml.runtime.threads import run_tasks, spans

Result = TypeVar("Result")

_FEWEST_TERMS, _MOST_TERMS = 2**17, 2**28  # for a thread, and between two looks for Ctrl-C


def arrays_of(rows: SparseRows) -> tuple[HostArray, HostArray, HostArray]:
    return read_only(rows.starts), read_only(rows.columns), read_only(rows.values)


def row_spans(rows: SparseRows, count: int) -> list[tuple[int, int]]:
    """So many spans of rows, with about as many cells in each."""
    if count <= 1:
        return [(0, len(rows))]
    cuts = np.searchsorted(rows.starts, np.arange(1, count) * rows.nnz // count)
    return list(pairwise([0, *cuts.tolist(), len(rows)]))


def run_rows(
    backend: Backend, rows: SparseRows, terms_per_cell: int, work: Callable[[int, int], Result]
) -> list[Result]:
    """`work(first, last)` over all the rows, on the threads."""
    count = len(spans(rows.nnz * terms_per_cell, backend.n_threads, _FEWEST_TERMS, _MOST_TERMS))
    return run_tasks(lambda span: work(*span), row_spans(rows, count), backend.n_threads)
