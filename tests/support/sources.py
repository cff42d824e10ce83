"""The ways in which rows can reach a fit in pieces."""

import pickle
from itertools import pairwise

import numpy as np

import gpuml
from gpuml.data.streaming.chunks import with_arrays
from gpuml.data.streaming.sources import ArraySource, RowSource
from gpuml.runtime.backend import resolve, to_host


def cut(X, *others):
    """(start, parts) for uneven pieces, among them an empty one and one of a single row."""
    n_rows = len(X)
    for start, stop in pairwise([0, 0, 1, n_rows // 3, n_rows // 3, n_rows - 7, n_rows]):
        yield start, tuple(None if part is None else part[start:stop] for part in (X, *others))


class Elsewhere(RowSource):
    """Parts on the CPUs of other machines: all that passes is pickled, and no cache survives."""

    def __init__(self, X, y=None, weights=None):
        self._parts = list(cut(X, y, weights))

    def apply(self, backend, work, reading):
        message = pickle.dumps((work.on_host(), reading))
        for start, parts in self._parts:
            for result in ArraySource(*parts, start).apply(resolve("cpu"), *pickle.loads(message)):
                yield pickle.loads(pickle.dumps(with_arrays(to_host, result)))


def batches(X, y=None, weights=None):
    return gpuml.TrainData.from_batches([parts for _, parts in cut(X, y, weights)])


WAYS = ("budget", "batches", "elsewhere")


def fit_in_pieces(way, model, X, y=None, weights=None, budget=30_000):
    with gpuml.use_memory_budget(budget):
        if way == "budget":
            return model.fit(X, y) if weights is None else model.fit(X, y, weights)
        return model.fit((batches if way == "batches" else Elsewhere)(X, y, weights))


def mapped(folder, X):
    np.save(folder / "table.npy", X)
    return np.load(folder / "table.npy", mmap_mode="r")
