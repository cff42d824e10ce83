"""`gpuml.explain`"""

from numbers import Real
from typing import Any

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.arguments import in_memory_samples
from gpuml.data.validation import is_frame
from gpuml.models._base.column_labels import column_labels
from gpuml.models._base.estimator import Estimator
from gpuml.models._base.fitted_state import with_state
from gpuml.models.explain.explainers import Explainer, explainer_of
from gpuml.models.explain.explanation import Explanation
from gpuml.models.known_answers import resolve_for
from gpuml.runtime.backend import Array, Backend, HostArray, deliver, to_host, where_it_lies

_HINTS = {
    "steps": " Explain its last step: explain(pipeline[-1], pipeline[:-1].transform(X)).",
    "best_estimator_": " Explain its best_estimator_.",
}


@documented()
def explain(model: Any, X: Any, *, background: Any = None) -> Explanation:
    """Exact SHAP values: how much each column moves the model's output for each row.

    A row's values and its base value add up to the model's raw output. That is `predict_proba` for
    a classifying tree or forest, `decision_function` for other classifiers, and `predict` for a
    regressor, or its logarithm under a Poisson or gamma loss. It runs on the model's device.

    Parameters
    ----------
    model : estimator
        A fitted tree, forest, boosted or linear model, or one of those that `gpuml train` has put
        behind imputing and one-hot coding. The values are then those of the original columns.
    $X
    background : array-like of shape (n_rows, n_features), DataFrame or TrainData, default=None
        For a linear model, rows whose mean the output is compared with. None takes the training
        rows, or for an SVM its support vectors.

    Returns
    -------
    explanation : Explanation
        With `values`, `base_values`, `data` and `feature_names`, as in shap, and the methods
        `plot` and `to_shap`.

    Raises
    ------
    ValueError
        For other models, for trees with surrogate splits, and for trees from OpenCV's files, which
        do not say how many rows reached each node.

    Notes
    -----
    The values of trees are the path-dependent ones of ``shap.TreeExplainer(model)``, LightGBM and
    XGBoost, and those of linear models are ``shap.LinearExplainer``'s. A linear SVC of more than
    two classes has an output for each pair, as with ``decision_function_shape="ovo"``.

    Examples
    --------
    >>> import gpuml, pandas as pd
    >>> X = pd.DataFrame({"town": ["Bern", "Bern", "Oslo", "Oslo"], "rooms": [1, 3, 1, 3]})
    >>> tree = gpuml.DecisionTreeRegressor().fit(X, [100, 300, 200, 400])
    >>> found = gpuml.explain(tree, X[:1])
    >>> found.feature_names, found.values.round().tolist(), found.base_values.tolist()
    (['town', 'rooms'], [[-50.0, -100.0]], [250.0])
    """
    if not isinstance(model, Estimator):
        hints = "".join(hint for name, hint in _HINTS.items() if hasattr(model, name))
        raise TypeError(f"explain takes a gpuml estimator, not a {type(model).__name__}.{hints}")
    table, model = in_memory_samples(X), with_state(model, model.__dict__)
    explainer = explainer_of(model)
    # Without places, the rows keep their category codes, which `data` is decoded from.
    changes = {"device": _device_for(model, table), "category_places_": {}}
    reader = with_state(model, vars(model) | changes)
    if background is not None:
        explainer = explainer_of(model, _mean_input(reader, explainer, background))
    bases = []

    def compute(backend: Backend, rows: Array) -> tuple[Array, Array]:
        bases.append(explainer.base(backend))
        return explainer.values(backend, rows), rows.copy()

    row_bytes = 24 * (explainer.n_inputs + model.columns_.count) * explainer.n_outputs
    with where_it_lies(table):
        values, rows = reader._map_rows(X, compute, row_bytes)
        base_values = deliver(bases[0][None].repeat(len(values), axis=0), table)
        if explainer.n_outputs == 1:
            values, base_values = values[:, :, 0], base_values[:, 0]
        data = deliver(_decoded(model, rows, table), table)
    return Explanation(values, base_values, data, column_labels(model), explainer.output_names)


def _device_for(model: Estimator, table: Any) -> str:
    """The kernels here have a known-answer test of their own, beside that of the model's."""
    device, n_jobs = model._backend_for(table).name, vars(model).get("n_jobs")
    if device != "cpu":
        device = resolve_for(explain, model.device, n_jobs, table, strict=False).name
    return device


def _mean_input(model: Estimator, explainer: Explainer, background: Any) -> HostArray:
    sums = []

    def add_up(backend: Backend, rows: Array) -> Array:
        sums.append(to_host(explainer.inputs(backend, rows).sum(axis=0, dtype=np.float64)))
        return backend.xp.zeros(len(rows), bool)

    n_rows = len(model._map_rows(background, add_up, 32 * explainer.n_inputs))
    if not n_rows:
        raise ValueError("background has no rows.")
    mean: HostArray = np.sum(sums, axis=0) / n_rows
    return mean


def _decoded(model: Estimator, rows: Array, table: Any) -> Array:
    """Encoded rows with their categories and dates again. A DataFrame still has the unseen ones."""
    columns = model.columns_
    if not (columns.categories or columns.dates):
        return rows
    import pandas as pd

    rows, frame = to_host(rows), columns._matched(table, "the model") if is_frame(table) else None
    data, is_numeric = rows.astype(object), not columns.dates
    for column, categories in columns.categories.items():
        is_known = ~np.isnan(rows[:, column])
        data[is_known, column] = categories[rows[is_known, column].astype(np.int64)]
        is_numeric &= categories.dtype.kind in "biuf"
        if frame is not None:
            is_unseen = ~is_known & frame.iloc[:, column].notna().to_numpy()
            unseen = frame.iloc[:, column][is_unseen].tolist()
            data[is_unseen, column] = unseen
            is_numeric &= all(isinstance(value, Real) for value in unseen)
    for column in columns.dates:
        data[:, column] = pd.to_datetime(rows[:, column], unit="s").round("us").astype(object)
    return data.astype(np.float64) if is_numeric else data
