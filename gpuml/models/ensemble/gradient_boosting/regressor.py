"""The gradient boosting regressor."""

from collections.abc import Iterator
from typing import Any

from gpuml._docstrings import documented
from gpuml.data.validation import as_targets, as_weights
from gpuml.kernels.trees.portable_math import MAX_EXPONENT
from gpuml.models._base import params
from gpuml.models._base.supervised import Regressor
from gpuml.models.ensemble.gradient_boosting.base import GradientBoosting
from gpuml.models.ensemble.gradient_boosting.glossary import GLOSSARY
from gpuml.models.ensemble.gradient_boosting.losses import (
    REGRESSION_LOSSES,
    Loss,
)
from gpuml.models.tree.machines import Machines
from gpuml.runtime.backend import Array, Backend


@documented(GLOSSARY)
class HistGradientBoostingRegressor(Regressor, GradientBoosting):
    """Gradient-boosted trees on binned columns, for numbers.

    Parameters
    ----------
    loss : str, default="squared_error"
        "squared_error" predicts the mean, "absolute_error" the median and "quantile" any quantile.
        "poisson", for targets from 0 up, and "gamma", for those above 0, predict the mean through
        its logarithm.
    quantile : float or None, default=None
        Between 0 and 1, for ``loss="quantile"``.
    $boosting_parameters
    $random_state
    $n_jobs
    $device

    Attributes
    ----------
    $boosting_attributes
    $columns_

    Notes
    -----
    $boosting_differences

    Examples
    --------
    >>> import gpuml
    >>> from sklearn.datasets import make_friedman1
    >>> X, y = make_friedman1(1000, random_state=0)
    >>> model = gpuml.HistGradientBoostingRegressor(max_iter=50).fit(X[::2], y[::2])
    >>> model.score(X[1::2], y[1::2]) > 0.85
    True
    """

    loss: str
    quantile: float | None

    def __init__(
        self,
        loss: str = "squared_error",
        *,
        quantile: float | None = None,
        learning_rate: float = 0.1,
        max_iter: int = 100,
        max_leaf_nodes: int | None = 31,
        max_depth: int | None = None,
        min_samples_leaf: int = 20,
        l2_regularization: float = 0.0,
        max_features: float = 1.0,
        subsample: float = 1.0,
        max_bins: int = 255,
        categorical_features: Any = "from_dtype",
        category_penalty: float = 1.0,
        monotonic_cst: Any = None,
        interaction_cst: Any = None,
        warm_start: bool = False,
        early_stopping: str | bool = "auto",
        scoring: Any = "loss",
        validation_fraction: float | None = 0.1,
        n_iter_no_change: int = 10,
        tol: float = 1e-7,
        verbose: int = 0,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def predict(self, X: Any) -> Array:
        """The mean or the quantile that the loss aims at.

        Parameters
        ----------
        $X

        Returns
        -------
        values : ndarray of shape (n_samples,)
            As float64.
        """
        return self._map_scores(X, self._values)

    def staged_predict(self, X: Any) -> Iterator[Array]:
        """`predict` after each round.

        Parameters
        ----------
        $X

        Yields
        ------
        values : ndarray of shape (n_samples,)
            From the trees so far.
        """
        return self._stages(X, self._values)

    def check_loaded(self) -> None:
        super().check_loaded()
        if self._width != 1 or self.link_ not in ("identity", "log"):
            raise ValueError("link_ and baseline_ are not those of a regressor")

    def _responses(
        self,
        backend: Backend,
        n_rows: int,
        y: Any,
        weights: Any,
        machines: Machines,
        *,
        is_validation: bool = False,
    ) -> tuple[Loss, Array, Array | None]:
        loss = Loss(REGRESSION_LOSSES[params.choice("loss", self.loss, REGRESSION_LOSSES)])
        if self.loss == "absolute_error":
            loss = loss._replace(factor=2.0)
        elif self.loss == "quantile":
            loss = loss._replace(quantile=params.real_number("quantile", self.quantile, 0, 1))
            if loss.quantile in (0, 1):
                raise ValueError(f"quantile must lie between 0 and 1, not at {self.quantile}.")
        weights = None if weights is None else as_weights(backend, weights, n_rows)
        return loss, as_targets(backend, y, n_rows), weights

    def _values(self, backend: Backend, sums: Array, n_rounds: int) -> Array:
        scores = self._raw(backend, sums)[:, 0]
        if self.link_ == "identity":
            return scores
        return backend.xp.exp(scores.clip(-MAX_EXPONENT, MAX_EXPONENT))
