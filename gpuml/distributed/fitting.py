"""`gpuml.distributed.fit`"""

from functools import partial
from typing import Any, TypeVar

from gpuml.distributed.blocks import require_dask
from gpuml.distributed.boosting import fit_gradient_boosting
from gpuml.distributed.cluster import Placement, current_client
from gpuml.distributed.depth import fit_depth_forest
from gpuml.distributed.forests import fit_forest
from gpuml.distributed.source import DaskSource
from gpuml.models._base import fitted_state
from gpuml.models._base.estimator import Estimator
from gpuml.models.ensemble.gradient_boosting.validation import require_rows, validation_errors

Model = TypeVar("Model", bound=Estimator)

_BY_SUMS = (
    "GaussianMixture",
    "KMeans",
    "LinearRegression",
    "LogisticRegression",
    "MLPClassifier",
    "MLPRegressor",
    "NormalBayesClassifier",
    "PCA",
    "Ridge",
    "VariationalPCA",
)
_SOLVERS_BY_SUMS = {
    "LogisticRegression": ("lbfgs", "batch"),
    "MLPClassifier": ("rprop",),
    "MLPRegressor": ("rprop",),
}
_BY_HISTOGRAMS = ("HistGradientBoostingClassifier", "HistGradientBoostingRegressor")
_BY_TREES = ("DepthForest", "RandomForestClassifier", "RandomForestRegressor")
_KINDS = _BY_SUMS + _BY_HISTOGRAMS + _BY_TREES


def fit(
    estimator: Model,
    X: Any,
    y: Any = None,
    *,
    sample_weight: Any = None,
    mask: Any = None,
    X_val: Any = None,
    y_val: Any = None,
    sample_weight_val: Any = None,
) -> Model:
    """Fit an estimator on a Dask array or DataFrame, with the current client.

    The model is that of one machine: node for node for gradient boosting and for forests, unless
    no worker can hold a forest's rows (see `ShardWarning`), and within rounding for the others. If
    the fit fails, the earlier model stays.

    Parameters
    ----------
    estimator : estimator
        Gradient boosting, a random forest, `DepthForest`, `GaussianMixture`, `KMeans`,
        `NormalBayesClassifier`, `PCA`, `VariationalPCA`, `LinearRegression`, `Ridge`,
        `LogisticRegression` with a full-batch solver, or a perceptron with ``solver="rprop"``.
    X : Dask array or DataFrame of shape (n_samples, n_features)
        The training rows, or a `DepthForest`'s images.
    y : array-like, Dask collection or str, default=None
        The responses, matched with `X` by position and chunked in any way, or the name of a
        column of `X`. For a `DepthForest`, the label images.
    sample_weight : array-like or Dask collection of shape (n_samples,), default=None
        A weight for each row.
    mask : array-like or Dask array of the images' shape, default=None
        The foreground, for a `DepthForest`.
    X_val : Dask array or DataFrame of shape (n_val, n_features), default=None
        Rows for the early stopping of gradient boosting to watch, in place of a fraction of `X`.
    y_val : array-like, Dask collection or str, default=None
        Their responses, given as `y` is.
    sample_weight_val : array-like or Dask collection of shape (n_val,), default=None
        Their weights.

    Returns
    -------
    estimator : estimator
        The one that was given, fitted.

    Examples
    --------
    >>> import dask.array as da, gpuml
    >>> from dask.distributed import Client
    >>> X = da.arange(100.0, chunks=25)[:, None]
    >>> with Client(n_workers=1, dashboard_address="127.0.0.1:0"):
    ...     model = gpuml.distributed.fit(gpuml.NormalBayesClassifier(), X, X[:, 0] >= 50)
    >>> model.means_.ravel()
    array([24.5, 74.5])
    """
    kind = _kind_of(estimator)
    require_dask(X, "X")
    if (sample_weight if kind == "DepthForest" else mask) is not None:
        refused = "sample_weight" if kind == "DepthForest" else "mask"
        raise ValueError(f"{type(estimator).__name__} takes no {refused}.")
    require_rows(X_val, y_val, sample_weight_val)
    if X_val is not None:
        if kind not in _BY_HISTOGRAMS:
            raise ValueError(f"{type(estimator).__name__} takes no X_val.")
        require_dask(X_val, "X_val")
    client, placement = current_client(), Placement.of(estimator)
    with fitted_state.Draft(estimator) as model:
        device, model.device = model.device, "cpu"  # This process may have no GPU.
        if kind == "DepthForest":
            fit_depth_forest(model, client, placement, X, y, mask)
        elif kind in _BY_TREES:
            fit_forest(model, DaskSource(client, placement, X, y, sample_weight, spread=False))
        elif kind in _BY_HISTOGRAMS:
            source_of = partial(DaskSource, client, placement, spread=False)
            with validation_errors():
                validation = None if X_val is None else source_of(X_val, y_val, sample_weight_val)
            fit_gradient_boosting(model, source_of(X, y, sample_weight), validation)
        else:
            model.fit(DaskSource(client, placement, X, y, sample_weight))
        model.device = device
    return estimator


def _kind_of(estimator: Any) -> str:
    """Its listed class. Names spare the import of every family."""
    own = (cls.__name__ for cls in type(estimator).__mro__ if cls.__module__.startswith("gpuml."))
    kind, name = next((n for n in own if n in _KINDS), None), type(estimator).__name__
    if kind is None and hasattr(estimator, "kneighbors"):
        raise ValueError(
            f"{name} has no distributed fit. gpuml.distributed.kneighbors searches a sharded index."
        )
    if kind is None:
        having = ", ".join(sorted(_KINDS))
        raise ValueError(f"{name} has no distributed fit. These have one: {having}.")
    solvers = _SOLVERS_BY_SUMS.get(kind)
    if solvers and estimator.solver not in solvers:
        raise ValueError(
            f"{name} has no distributed fit with solver={estimator.solver!r}. Use "
            f"solver={solvers[0]!r}."
        )
    return kind
