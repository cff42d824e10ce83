"""`gpuml.distributed.predict`"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import dask
import dask.array as da
import numpy as np

from gpuml.data.row_numbers import counting_rows_from
from gpuml.distributed.blocks import (
    empty_like,
    lazy_rows,
    require_dask,
    require_fixed_order,
    row_blocks,
    row_counts,
)
from gpuml.distributed.cluster import Placement, current_client, for_workers, result_of, shipped
from gpuml.models._base import params
from gpuml.models._base.estimator import Estimator
from gpuml.runtime.backend import HostArray, to_host

_METHODS = (
    "predict",
    "predict_proba",
    "predict_log_proba",
    "decision_function",
    "score_samples",
    "transform",
    "apply",
)


@dataclass(frozen=True)
class _Job:
    model: Estimator
    method: str
    placement: Placement


def predict(estimator: Estimator, X: Any, *, method: str = "predict", mask: Any = None) -> Any:
    """Apply a fitted estimator to each chunk of a Dask collection, lazily.

    Parameters
    ----------
    estimator : estimator
        Any of gpuml's, fitted. Later changes to it do not reach the result.
    X : Dask array or DataFrame of shape (n_samples, n_features)
        The rows, or a `DepthForest`'s images. Persist a frame that comes from a merge, sort or
        shuffle first, so that its rows have a fixed order.
    method : str, default="predict"
        The method to call: "predict", "predict_proba", "predict_log_proba", "decision_function",
        "score_samples", "transform" or "apply".
    mask : array or Dask array of the images' shape, default=None
        The foreground, for a `DepthForest`.

    Returns
    -------
    answers : Dask array
        With a NumPy chunk for each of `X`'s.

    Examples
    --------
    >>> import dask.array as da, gpuml
    >>> from dask.distributed import Client
    >>> tree = gpuml.DecisionTreeClassifier().fit([[0], [3]], ["low", "high"])
    >>> with Client(n_workers=1, dashboard_address="127.0.0.1:0"):
    ...     gpuml.distributed.predict(tree, da.arange(4, chunks=2)[:, None]).compute().tolist()
    ['low', 'low', 'high', 'high']
    """
    name = type(estimator).__name__
    if not isinstance(estimator, Estimator):
        raise ValueError(f"{name} is not one of gpuml's estimators.")
    estimator._require_fitted()
    if not hasattr(estimator, params.choice("method", method, _METHODS)):
        raise ValueError(f"{name} has no {method}.")
    require_dask(X, "X")
    require_fixed_order(X, "X", "the answers")
    takes_images = hasattr(estimator, "locate_parts")
    if takes_images and X.ndim != 3:
        raise ValueError(f"{name} needs depth in the shape (images, height, width).")
    inputs = [row_blocks(X)]
    if mask is not None:
        if not takes_images or mask.shape != X.shape:
            raise ValueError("mask is for a DepthForest, and must have the shape of the images.")
        inputs.append(row_blocks(da.asarray(mask).rechunk(X.chunks)))
    client = current_client()
    job = shipped(client, _Job(for_workers(estimator), method, Placement.of(estimator)))
    # No rows give the type and shape of the answers, and any mistake in the columns.
    like = result_of(client.submit(_answer, job, 0, 0, empty_like(X), pure=False))
    counts = row_counts(X, len(inputs[0]))
    starts = np.cumsum([0, *counts]).tolist()
    answer = dask.delayed(_answer, pure=False)
    blocks = [answer(job, at, starts[at], *own) for at, own in enumerate(zip(*inputs, strict=True))]
    return lazy_rows(blocks, counts, like)


@contextmanager
def in_block(number: int, start: float) -> Iterator[None]:
    """Errors name their row in the whole table or, if its `start` is not known, in this block."""
    try:
        with counting_rows_from(0 if np.isnan(start) else int(start)):
            yield
    except ValueError as error:
        if not np.isnan(start):
            raise
        raise ValueError(f"In partition {number}: {error}") from None


def _answer(job: _Job, number: int, start: float, *arrays: Any) -> HostArray:
    with job.placement.on_worker(strict=False), in_block(number, start):
        return to_host(getattr(job.model, job.method)(*arrays))
