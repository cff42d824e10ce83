"""The folds of OpenCV's `trainAuto`, so that the same settings win."""

from collections.abc import Iterator

import numpy as np

from gpuml.opencv.seeds import fixed_draws
from gpuml.runtime.backend import HostArray


def folds_of(n_rows: int, n_folds: int, labels: HostArray | None) -> Iterator[list[HostArray]]:
    """Each fold's training and held rows. With `labels`, every class is spread over the folds."""
    draws = iter(fixed_draws(4 * n_rows).tolist())

    def shuffled(rows: HostArray) -> HostArray:
        mixed = rows.tolist()
        for _ in rows:
            first, second = next(draws) % len(rows), next(draws) % len(rows)
            mixed[first], mixed[second] = mixed[second], mixed[first]
        return np.array(mixed, np.intp)

    def cuts(count: int) -> HostArray:
        return (np.arange(1, n_folds) * count + n_folds // 2) // n_folds

    order = shuffled(np.arange(n_rows))
    if labels is not None:
        classes = [order[labels[order] == label] for label in np.unique(labels)]
        parts = zip(*(np.split(own, cuts(len(own))) for own in classes), strict=True)
        order = np.concatenate([shuffled(np.concatenate(part)) for part in parts])
    starts = cuts(n_rows).tolist()
    for start in (0, *starts):
        yield np.split(np.roll(order, -start), [n_rows - starts[0]])
