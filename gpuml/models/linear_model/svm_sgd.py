"""A linear SVM for two classes, fitted by stochastic descent."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np

from gpuml._docstrings import documented
from gpuml.data.arguments import unpack
from gpuml.data.encoding.labels import decode_labels, encode_labels
from gpuml.data.validation import as_sample_weight
from gpuml.kernels.sparse import sgd as sparse_sgd
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.kernels.svm import sgd
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models._base.supervised import Classifier
from gpuml.models.linear_model.predictor import LinearPredictor
from gpuml.models.preprocessing.scaler import divisors, far_centres, winsorised
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_STEPS_PER_ROUND = 4096


@documented()
class SVMSGDClassifier(Classifier, NumericEstimator):
    """A linear SVM for two classes, fitted by stochastic gradient descent as OpenCV's SVMSGD is.

    It minimises the mean hinge loss plus ``alpha / 2`` times the squared weights, on columns that
    are centred and share one scale. Each step draws one row, so the time depends on `max_iter` and
    hardly on the number of rows. On sparse rows a step reads only the stored cells.

    Parameters
    ----------
    alpha : float, default=1e-5
        The strength of the L2 penalty.
    eta0 : float, default=0.05
        The first learning rate. Step t has ``eta0 / (1 + alpha * eta0 * t) ** power_t``.
    power_t : float, default=0.75
        How fast the learning rate falls.
    average : bool, default=True
        Whether to keep the mean of the weights over all steps (ASGD), and not the last.
    margin : {"soft", "hard"}, default="soft"
        "hard" moves the boundary halfway between the classes' innermost rows.
    max_iter : int, default=100_000
        The most steps. Reaching it is the usual end, and gives no warning.
    tol : float, default=1e-5
        It stops once 4,096 steps have moved the weights by at most this much for each step.
    $random_state
    $device

    Attributes
    ----------
    $classes_
    coef_ : ndarray of shape (1, n_features)
        The weights, in the columns' own units.
    intercept_ : ndarray of shape (1,)
        The constant of the decision function.
    n_iter_ : int
        The steps taken.
    input_centres_ : ndarray of shape (n_features,) or None
        The training columns' means. Older model files do not have them.
    $columns_

    Notes
    -----
    scikit-learn's nearest is ``SGDClassifier(loss="hinge")``, which counts `max_iter` in epochs
    and does not scale. Here fill values such as 99999999 are clipped for training.

    Examples
    --------
    >>> import gpuml
    >>> model = gpuml.SVMSGDClassifier(random_state=0).fit([[0], [1], [5], [6]], [0, 0, 1, 1])
    >>> model.predict([[-1], [7]]).tolist()
    [0, 1]
    """

    _edited_in_place = ("coef_",)

    alpha: float
    eta0: float
    power_t: float
    average: bool
    margin: str
    max_iter: int
    tol: float
    random_state: Any

    coef_: HostArray
    intercept_: HostArray
    n_iter_: int
    input_centres_: HostArray | None = None

    def __init__(
        self,
        *,
        alpha: float = 1e-5,
        eta0: float = 0.05,
        power_t: float = 0.75,
        average: bool = True,
        margin: str = "soft",
        max_iter: int = 100_000,
        tol: float = 1e-5,
        random_state: Any = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Descend on rows that are drawn with chances in proportion to their weights.

        Parameters
        ----------
        $X_fit
        $y_labels
        $sample_weight

        Returns
        -------
        $self
        """
        _, y, sample_weight = unpack(X, y, sample_weight)
        with self._fitting(X) as backend:
            params.choice("margin", self.margin, ("soft", "hard"))
            rows = checks.training_matrix(backend, self._learn_columns(X, keeps_sparse=True))
            self.classes_, codes = encode_labels(backend, y, len(rows))
            if len(self.classes_) > 2:
                raise ValueError(
                    f"Only binary classification is supported, but y has {len(self.classes_)} "
                    "classes. Use SVC(kernel='linear') or LogisticRegression."
                )
            weights = as_sample_weight(backend, sample_weight, len(rows))
            if weights is not None:
                rows, codes, weights = (array[weights > 0] for array in (rows, codes, weights))
            checks.several_classes(self.classes_[int(codes.min()) : int(codes.max()) + 1])
            rows, centres, variances = winsorised(backend, rows, weights)
            signs, scale = 2.0 * codes - 1, 1 / float(divisors(variances.mean() ** 0.5, np.float64))
            point = self._descend(backend, rows, signs, weights, centres, scale)
            self.coef_, self.input_centres_ = point[None, :-1] * scale, centres
            self.intercept_ = point[-1] - self.coef_ @ centres
            if self.margin == "hard":
                scores = self._scores(backend, rows)
                innermost = scores[signs > 0].min() + scores[signs < 0].max()
                self.intercept_ = self.intercept_ - float(innermost) / 2
        return self

    def decision_function(self, X: Any) -> Array:
        """The linear score.

        Parameters
        ----------
        $X

        Returns
        -------
        scores : ndarray of shape (n_samples,)
            Positive for the second class.
        """
        return self._run(X, self._scores)

    def predict(self, X: Any) -> Array:
        """The class on each row's side of the boundary.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            One of `classes_` for each row.
        """

        def compute(backend: Backend, rows: Array) -> Array:
            codes = (self._scores(backend, rows) > 0).astype(np.int32)
            return decode_labels(backend, self.classes_, codes)

        return self._run(X, compute)

    def check_loaded(self) -> None:
        super().check_loaded()
        if self.classes_.shape != (2,):
            raise ValueError("its classes_ does not list two classes")
        checks.finite_array(self.coef_, (1, self.columns_.count), "weights (coef_)")
        checks.finite_array(self.intercept_, (1,), "intercepts (intercept_)")
        if self.input_centres_ is not None:
            checks.finite_array(self.input_centres_, self.coef_.shape[1:], "input_centres_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _run(self, X: Any, compute: Callable[[Backend, Array], Array]) -> Array:
        self._require_fitted()
        return self._map_rows(
            X, compute, 8 * self.columns_.count, refuses_bad_cells=True, sparse_bytes_per_row=32
        )

    def _scores(self, backend: Backend, rows: Array) -> Array:
        def ready() -> LinearPredictor:
            origin = np.zeros(self.columns_.count)
            return LinearPredictor(backend, self.coef_, self.intercept_, origin, np.float64)

        return self._cached(backend, "predictor", ready).scores(rows)[:, 0]

    def _descend(
        self,
        backend: Backend,
        rows: Array,
        signs: Array,
        weights: Array | None,
        centres: HostArray,
        scale: float,
    ) -> HostArray:
        """The weights for the standardised columns, with the bias last."""
        alpha, eta0 = checks.positive("alpha", self.alpha), checks.positive("eta0", self.eta0)
        power = params.real_number("power_t", self.power_t, 0)
        tol = params.real_number("tol", self.tol, 0)
        max_iter = params.whole_number("max_iter", self.max_iter, 1)
        is_averaged = params.flag("average", self.average)
        random = np.random.default_rng(params.seed(self.random_state))
        cumulative = None if weights is None else (weights / weights.max()).cumsum()
        descend: Callable[..., None] = sgd.descend
        if isinstance(rows, SparseRows):
            far = far_centres(centres, 1 / scale)
            descend, rows, centres = sparse_sgd.descend, rows.minus(far), centres - far
        state, origin = backend.xp.zeros((2, len(centres) + 1)), backend.contiguous(centres)
        point = np.zeros(len(centres) + 1)
        for start in range(0, max_iter, _STEPS_PER_ROUND):
            self.n_iter_ = min(start + _STEPS_PER_ROUND, max_iter)
            rates = (
                eta0 * (1 + alpha * eta0 * backend.xp.arange(float(start), self.n_iter_)) ** -power
            )
            if cumulative is None:
                picks = backend.asarray(
                    random.integers(len(rows), size=len(rates)).astype(np.int32)
                )
            else:
                draws = backend.asarray(random.random(len(rates))) * cumulative[-1]
                picks = backend.xp.searchsorted(cumulative, draws).astype(np.int32)
            descend(backend, rows, signs, origin, scale, state, picks, rates, alpha)
            latest, total = to_host(state)
            before, point = point, total / self.n_iter_ if is_averaged else latest.copy()
            if not np.abs(point).max() < 1e100:
                raise ValueError("The descent diverged. Lower eta0 or alpha.")
            if np.linalg.norm(point - before) <= tol * len(rates):
                break
        return point
