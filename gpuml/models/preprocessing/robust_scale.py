"""Where columns lie and how widely they spread, in figures that a stray value cannot move."""

import numpy as np

from gpuml.runtime.backend import HostArray

N_TYPICAL_ROWS = 63


def spaced_rows(n_rows: int) -> slice:
    """The rows to give to the functions below."""
    return slice(0, n_rows, -(-n_rows // N_TYPICAL_ROWS))


def middles(rows: HostArray) -> HostArray:
    """Each column's median. Being one of its values, it is exact in its dtype."""
    values: HostArray = np.sort(rows, axis=0)[len(rows) // 2]
    return values


def spreads(rows: HostArray, centres: HostArray) -> HostArray:
    """Each column's median distance from its centre, among the rows that have any. Or zero."""
    distances = np.sort(np.abs(rows - centres.astype(np.float64)), axis=0)
    places = (len(rows) - 1 + (distances == 0).sum(axis=0)) // 2
    values: HostArray = distances[places, np.arange(rows.shape[1])]
    return values
