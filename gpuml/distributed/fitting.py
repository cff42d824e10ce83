"""`gpuml.distributed.fit`"""

import copy
from typing import Any, TypeVar

from gpuml.distributed.blocks import require_dask
from gpuml.distributed.cluster import Placement, current_client
from gpuml.distributed.depth import fit_depth_forest
from gpuml.distributed.forests import fit_forest
from gpuml.distributed.source import DaskSource
from gpuml.models._base.estimator import Estimator

Model = TypeVar("Model", bound=Estimator)

_BY_SUMS = (
    "GaussianMixture",
    "KMeans",
    "LogisticRegression",
    "MLPClassifier",
    "MLPRegressor",
    "NormalBayesClassifier",
    "VariationalPCA",
)
_SOLVERS_BY_SUMS = {
    "LogisticRegression": ("lbfgs", "batch"),
    "MLPClassifier": ("rprop",),
    "MLPRegressor": ("rprop",),
}
_BY_TREES = ("DepthForest", "RandomForestClassifier", "RandomForestRegressor")


def fit(
    estimator: Model, X: Any, y: Any = None, *, sample_weight: Any = None, mask: Any = None
) -> Model:
    """Fit the estimator on a Dask array or DataFrame, with the current client, and return it.

    `y` and `sample_weight` go with X by position. They may be chunked in any way or lie in this
    process, and `y` may name a column of X. For a DepthForest, X is the depth images, `y` their
    labels, and `mask` their foreground. If the fit fails, the earlier model stays.
    """
    kind = _kind_of(estimator)
    require_dask(X, "X")
    if (sample_weight if kind == "DepthForest" else mask) is not None:
        refused = "sample_weight" if kind == "DepthForest" else "mask"
        raise ValueError(f"{type(estimator).__name__} takes no {refused}.")
    client, placement = current_client(), Placement.of(estimator)
    model: Any = copy.copy(estimator)
    model.device = "cpu"  # This process sees only the model, and may have no GPU.
    if kind == "DepthForest":
        fit_depth_forest(model, client, placement, X, y, mask)
    elif kind in _BY_TREES:
        fit_forest(model, DaskSource(client, placement, X, y, sample_weight, spread=False))
    else:
        model.fit(DaskSource(client, placement, X, y, sample_weight))
    fitted = vars(model) | {name: vars(estimator)[name] for name in estimator.get_params(False)}
    estimator.__dict__.clear()
    estimator.__dict__.update(fitted)
    return estimator


def _kind_of(estimator: Any) -> str:
    """Its listed class. Names spare the import of every family."""
    own = (cls.__name__ for cls in type(estimator).__mro__ if cls.__module__.startswith("gpuml."))
    kind, name = next((n for n in own if n in _BY_SUMS + _BY_TREES), None), type(estimator).__name__
    if kind is None and hasattr(estimator, "kneighbors"):
        raise ValueError(
            f"{name} has no distributed fit. gpuml.distributed.kneighbors searches a sharded index."
        )
    if kind is None:
        having = ", ".join(sorted(_BY_SUMS + _BY_TREES))
        raise ValueError(f"{name} has no distributed fit. These have one: {having}.")
    solvers = _SOLVERS_BY_SUMS.get(kind)
    if solvers and estimator.solver not in solvers:
        raise ValueError(
            f"{name} has no distributed fit with solver={estimator.solver!r}. Use "
            f"solver={solvers[0]!r}."
        )
    return kind
