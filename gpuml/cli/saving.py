"""Seeing that no training is lost to a model that OpenCV's format or ONNX cannot hold."""

import warnings
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import gpuml
from gpuml.files import has_onnx_name, has_opencv_name, require_onnx

if TYPE_CHECKING:
    from gpuml.data.train_data import TrainData

_TRIAL_ROWS = 200
# They also keep a trial clear of the refusals that depend on what is learnt.
_SMALLEST = {"n_estimators": 1, "max_depth": 1, "max_iter": 1, "oob_score": False}
_SMALLEST |= {"oob_importance": False, "verbose": 0}


def prepare(model: Any, train: "TrainData", settings: list[str], path: Path | None) -> None:
    """Refuse before the fit what is known not to go into the format that `path` names."""
    if has_onnx_name(path):
        require_onnx()
    elif has_opencv_name(path):
        _prepare_for_opencv(model, train, settings)


def _prepare_for_opencv(model: Any, train: "TrainData", settings: list[str]) -> None:
    """Let a forest vote as OpenCV's do, and refuse now what a trial fit shows will not be saved."""
    from sklearn.base import clone

    from gpuml.files import opencv
    from gpuml.files.opencv.estimators import stored_of
    from gpuml.files.opencv.fitting import RESCALE

    if hasattr(model, "voting") and "voting" not in (s.partition("=")[0].strip() for s in settings):
        model.set_params(voting="hard")
    trial = clone(model)
    learner = getattr(trial, "estimator", trial)
    learner.set_params(**{key: _SMALLEST[key] for key in _SMALLEST.keys() & learner.get_params()})
    with warnings.catch_warnings(action="ignore"):
        try:
            trial.fit(train.subset(_trial_rows(train)))
        except ValueError:  # The rows are too few for these settings, or the real fit will say why.
            return
    try:
        opencv.to_node(stored_of(trial))
    except ValueError as error:
        if RESCALE not in str(error):  # Only the real model shows whether float32 can hold it.
            raise


def _trial_rows(train: "TrainData") -> Any:
    """Spread over the table, with a row of each class."""
    import pandas as pd

    rows = np.arange(0, len(train), -(-len(train) // _TRIAL_ROWS))
    if train.task != "classification":
        return rows
    return np.union1d(rows, np.flatnonzero(~pd.Series(train.y).duplicated()))


def save_or_keep(model: Any, path: Path) -> None:
    """A model that another format refuses goes to a new file beside `path`, in gpuml's own."""
    try:
        gpuml.save(model, path)
    except ValueError as error:
        if not (has_opencv_name(path) or has_onnx_name(path)):
            raise
        names = (Path(f"{path}{f'.{n}' * (n > 1)}.gpuml") for n in count(1))
        gpuml.save(model, kept := next(name for name in names if not name.exists()))
        raise ValueError(f"{error} The trained model is kept in {kept}.") from error
