"""What the gradient boosting classifier and regressor share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.arguments import source_of
from gpuml.data.streaming.column_blocks import ColumnBlocks
from gpuml.data.streaming.sources import RowSource
from gpuml.models._base import fitted_state, params
from gpuml.models._base.progress import progress_bar
from gpuml.models._base.weight_checks import finite_array
from gpuml.models.ensemble.gradient_boosting.glossary import GLOSSARY
from gpuml.models.ensemble.gradient_boosting.losses import Loss
from gpuml.models.ensemble.gradient_boosting.training import Training
from gpuml.models.ensemble.gradient_boosting.validation import (
    GivenRows,
    require_rows,
    validation_errors,
)
from gpuml.models.ensemble.stages import BoostedTrees, Finish
from gpuml.models.tree.binning import binned_bytes
from gpuml.models.tree.leaves import column_gains, normalised
from gpuml.models.tree.machines import ONE_MACHINE, Machines
from gpuml.models.tree.tree_sum import TreeSum
from gpuml.runtime.backend import Array, Backend, HostArray, resolve


@documented(GLOSSARY)
class GradientBoosting(BoostedTrees):
    learning_rate: float
    max_iter: int
    max_bins: int
    subsample: float
    monotonic_cst: Any
    interaction_cst: Any
    early_stopping: Any
    scoring: Any
    validation_fraction: Any
    n_iter_no_change: int
    tol: float
    verbose: int
    random_state: Any

    baseline_: HostArray
    link_: str
    seed_: int
    do_early_stopping_: bool
    train_score_: HostArray
    validation_score_: HostArray

    @property
    def n_iter_(self) -> int:
        return self._n_rounds

    @property
    def n_trees_per_iteration_(self) -> int:
        return self._width

    @property
    def is_categorical_(self) -> HostArray | None:
        categories = [*self.columns_.categories]
        return np.isin(np.arange(self.columns_.count), categories) if categories else None

    @property
    def feature_importances_(self) -> HostArray:
        """Each column's share of the gain, over all rounds."""
        self._require_fitted()
        return normalised(column_gains(self.forest_, np.ones(self.forest_.n_trees)))

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
        sample_weight_val: Any = None,
    ) -> Self:
        """Run the rounds. `X` may hold NaN, text, dates and categories.

        Parameters
        ----------
        $X_fit
        $y_responses
        $sample_weight
        X_val : array-like of shape (n_val, n_features), DataFrame or TrainData, default=None
            Rows for early stopping to watch, in place of a fraction of `X`.
        y_val : array-like of shape (n_val,), default=None
            Their responses. Leave it out with a `TrainData`.
        sample_weight_val : array-like of shape (n_val,), default=None
            Their weights.

        Returns
        -------
        $self
        """
        require_rows(X_val, y_val, sample_weight_val)
        with self._fitting(X) as backend:
            table, given = self._blocks(backend, self._start(backend, X, y, sample_weight)), None
            if X_val is not None:
                with validation_errors():
                    given = GivenRows.of(
                        self._chunked(backend, source_of(X_val, y_val, sample_weight_val))
                    )
            training = Training(self, table, table.rows.responses(), given, ONE_MACHINE)
            del table, given  # The training frees their encodings once it has binned them.
            with self._progress() as advance:
                training.run(advance)
        return self

    def check_loaded(self) -> None:
        super().check_loaded()
        finite_array(self.baseline_, (len(self.baseline_),), "baseline_")
        if self.forest_.n_classes or not self._width or self.forest_.n_trees % self._width:
            raise ValueError("forest_ does not have equally many trees for each of baseline_")
        if self.baseline_.dtype != np.float64 or np.abs(self.forest_.mean).sum() == np.inf:
            raise ValueError("the scores are not float64 with a finite sum")
        params.whole_number("seed_", self.seed_, 0, 2**64 - 1)

    def _start(self, backend: Backend, X: Any, y: Any, sample_weight: Any) -> RowSource:
        """Settle what all machines of a fit must agree on, unless a warm start has."""
        params.flag("warm_start", vars(self)["warm_start"])
        if self.__sklearn_is_fitted__():
            return source_of(X, y, sample_weight)
        self.seed_ = params.seed(self.random_state)
        return self._learn_source(backend, X, y, sample_weight, self.categorical_features)

    def _blocks(self, backend: Backend, source: RowSource) -> ColumnBlocks:
        work_bytes = binned_bytes(self.columns_.count)
        is_new = "forest_" not in vars(self)  # The trees of a warm start read whole rows.
        return ColumnBlocks(backend, source, self._encoding(), work_bytes, may_cut=is_new)

    def _rounds_to_go(self) -> int:
        n_done = self.n_iter_ if "forest_" in vars(self) else 0
        if params.whole_number("max_iter", self.max_iter, 1) < n_done:
            raise ValueError(
                f"max_iter={self.max_iter} must be at least n_iter_={n_done} with warm_start."
            )
        return int(self.max_iter) - n_done

    def _progress(self) -> AbstractContextManager[Callable[[int], None]]:
        return progress_bar(self._rounds_to_go(), "round", shown=bool(self.verbose))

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
        """The loss, and the rows' targets and weights as float64 on the device."""
        raise NotImplementedError

    @property
    def _width(self) -> int:
        return len(self.baseline_)

    def _by_round(self, by_tree: Array) -> Array:
        return by_tree.reshape(-1, self._width)

    def _leaf_values(self) -> HostArray:
        return self.forest_.mean

    def _tree_sum(self) -> TreeSum:
        return super()._tree_sum()._replace(base=self.baseline_)

    def _raw(self, backend: Backend, sums: Array) -> Array:
        sums += self._cached(backend, "baseline", lambda: backend.asarray(self.baseline_))
        return sums

    def _answering(self, rows: Any, scores: HostArray) -> Self:
        """A copy for a scorer during the fit, which knows the scores of these rows."""

        def answer(X: Any, finish: Finish) -> Array:
            if X is not rows:
                raise ValueError("scoring may only ask the model about the X that it is given.")
            return finish(resolve("cpu"), scores - self.baseline_, 0)

        state = {**vars(self), fitted_state.CACHE: {}, "_map_scores": answer}
        return fitted_state.with_state(self, state)
