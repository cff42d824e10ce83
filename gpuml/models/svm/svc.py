"""Support vector classifiers, one class against one."""

from typing import Any, Self

import numpy as np
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.utils.metaestimators import available_if

from gpuml._docstrings import documented
from gpuml._warnings import silenced, warn
from gpuml.data.arguments import unpack
from gpuml.data.encoding.labels import decode_labels, encode_labels, weigh_classes
from gpuml.data.streaming.chunks import row_chunks
from gpuml.data.validation import as_sample_weight
from gpuml.kernels.svm.kernel_matrix import pair_places
from gpuml.kernels.svm.votes import count_votes
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.fitted_state import with_state
from gpuml.models._base.supervised import Classifier
from gpuml.models.svm.base import SupportVectorMachine, class_pairs
from gpuml.models.svm.class_blocks import ClassBlocks
from gpuml.models.svm.decisions import KernelCallable, bytes_per_row, decisions_of
from gpuml.models.svm.duals import Problems, Solution
from gpuml.models.svm.glossary import GLOSSARY
from gpuml.models.svm.interior_point import is_polynomial
from gpuml.models.svm.probabilities import coupled, fit_sigmoids, fold_numbers
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, Backend, HostArray, namespace_of, to_host


def _has_probabilities(model: Any) -> bool:
    if not model.probability:
        raise AttributeError("predict_proba needs a fit with probability=True.")
    return True


@documented()
class _PairwiseClassifier(Classifier, SupportVectorMachine):
    class_weight: Any
    decision_function_shape: str
    break_ties: bool
    probability: bool
    random_state: Any

    class_weight_: HostArray
    probA_: HostArray = np.empty(0)
    probB_: HostArray = np.empty(0)

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Solve every pair of classes. Rows of zero weight are left out.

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
            self._is_one_against_rest()
            rows = self._training_rows(backend, X)
            order, groups, weights = self._sort_by_class(backend, y, sample_weight, len(rows))
            self._fit_pairs(backend, rows, order, groups, weights)
            if params.flag("probability", self.probability):
                self._fit_probabilities(backend, rows, order, groups, weights)
        return self

    def predict(self, X: Any) -> Array:
        """The class that wins most pairs. A tie goes to the first, unless `break_ties`.

        Parameters
        ----------
        $X

        Returns
        -------
        labels : ndarray of shape (n_samples,)
            One of `classes_` for each row.
        """

        def winners(backend: Backend, decisions: Array) -> Array:
            if len(decisions) == 1:
                codes = (decisions[0] > 0).astype(np.int32)
            else:
                codes = self._votes(backend, decisions, self.break_ties).argmax(axis=0)
            return decode_labels(backend, self.classes_, codes)

        self._is_one_against_rest()
        return self._decide(X, winners)

    def decision_function(self, X: Any) -> Array:
        """The decision values.

        Parameters
        ----------
        $X

        Returns
        -------
        decisions : ndarray of shape (n_samples,), (n_samples, n_classes) or (n_samples, n_pairs)
            For two classes, a value that is positive for the second. For more, the votes for each
            class ("ovr"), or a value for each pair ("ovo") that is positive for its first class.
        """

        def shaped(backend: Backend, decisions: Array) -> Array:
            if len(decisions) == 1:
                return decisions[0]
            return (self._votes(backend, decisions, True) if per_class else decisions).T

        per_class = self._is_one_against_rest()
        return self._decide(X, shaped)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Array:
        """Each class's probability. Near a boundary, `predict` may choose another than the highest.

        Parameters
        ----------
        $X

        Returns
        -------
        probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """

        def probabilities(backend: Backend, decisions: Array) -> Array:
            slopes, offsets = (backend.asarray(own[:, None]) for own in (self.probA_, self.probB_))
            return coupled(backend, -(self._sign() * slopes * decisions + offsets), n_classes)

        self._require_fitted()
        if not len(self.probA_):
            raise NotFittedError("This model was fitted without probability=True. Fit it again.")
        n_classes = len(self.classes_)
        return self._decide(X, probabilities, 64 * n_classes**2)

    @available_if(_has_probabilities)  # type: ignore[untyped-decorator]
    def predict_log_proba(self, X: Any) -> Array:
        """The logarithms of `predict_proba`.

        Parameters
        ----------
        $X

        Returns
        -------
        log_probabilities : ndarray of shape (n_samples, n_classes)
            In the order of `classes_`.
        """
        probabilities = self.predict_proba(X)
        return namespace_of(probabilities).log(probabilities.clip(np.finfo(float).tiny))

    def check_loaded(self) -> None:
        if self.classes_.ndim != 1 or len(self.classes_) < 2:
            raise ValueError("its classes_ does not list two or more classes")
        super().check_loaded()
        shape = self.intercept_.shape if len(self.probA_) else (0,)
        checks.finite_array(self.probA_, shape, "slopes (probA_)")
        checks.finite_array(self.probB_, shape, "offsets (probB_)")

    def _fit_pairs(
        self, backend: Backend, rows: Array, order: HostArray, groups: HostArray, weights: HostArray
    ) -> None:
        layout = ClassBlocks(groups, class_pairs(len(self.classes_)))
        solution = self._solve(backend, rows, order, self._problems(layout, weights[layout.rows]))
        values, intercepts = self._functions(layout, solution)
        sign, duals = self._sign(), np.zeros((len(self.classes_) - 1, len(order)))
        duals[layout.opponents(), layout.rows] = sign * values
        self._keep_vectors(backend, rows, order, groups, duals)
        self.intercept_, self.n_iter_ = sign * intercepts, solution.steps

    def _fit_probabilities(
        self, backend: Backend, rows: Array, order: HostArray, groups: HostArray, weights: HostArray
    ) -> None:
        """Each pair's sigmoid, from the decisions on rows that a fit has not seen."""
        n_classes, folds = len(self.classes_), fold_numbers(groups, params.seed(self.random_state))
        codes = np.repeat(np.arange(n_classes), np.diff(groups))
        decisions = np.empty((n_classes - 1, len(order)))
        for fold in np.unique(folds).tolist():
            model, kept = self, np.flatnonzero(folds != fold)
            if fold >= 0:
                model = self._for_fold(np.bincount(codes[kept], weights[kept]))
                bounds = np.searchsorted(kept, groups)
                with silenced(ConvergenceWarning):  # The fit on all rows has spoken for them.
                    model._fit_pairs(backend, rows, order[kept], bounds, weights[kept])
            decide, held_out = decisions_of(backend, model), np.flatnonzero(folds == fold)
            for part in row_chunks(backend, len(held_out), bytes_per_row(model)):
                own = held_out[part]
                values = decide(rows[backend.asarray(order[own])])
                pairs = backend.asarray(pair_places(n_classes)[codes[own]].T)
                decisions[:, own] = to_host(values[pairs, backend.xp.arange(len(own))])
        layout = ClassBlocks(groups, class_pairs(n_classes))
        for_first = self._sign() * decisions[layout.opponents(), layout.rows]
        sample_weights = weights / self.class_weight_[codes]
        self.probA_, self.probB_ = fit_sigmoids(layout, for_first, sample_weights[layout.rows])

    def _for_fold(self, class_totals: HostArray) -> Self:
        """A copy with the fitted kernel, for rows whose classes have these total weights."""
        fold: Self = with_state(self, {**vars(self), "gamma": self.kernel_[1], "verbose": False})
        return fold

    def _sign(self) -> int:
        """Of a pair's decision for its first class. Of two classes, the second is positive."""
        return -1 if len(self.classes_) == 2 else 1

    def _problems(self, layout: ClassBlocks, weights: HostArray) -> Problems:
        raise NotImplementedError

    def _functions(self, layout: ClassBlocks, solution: Solution) -> tuple[HostArray, HostArray]:
        """The variables' coefficients and the pairs' intercepts."""
        return solution.values, -solution.rho[:, 0]

    def _sort_by_class(
        self, backend: Backend, y: Any, sample_weight: Any, n_rows: int
    ) -> tuple[HostArray, HostArray, HostArray]:
        """The rows that have weight in class order, the classes' bounds, and those weights."""
        classes, codes = encode_labels(backend, y, n_rows)
        given = as_sample_weight(backend, sample_weight, n_rows)
        weighed = weigh_classes(backend, self.class_weight, classes, codes, given)
        before, weights = (np.ones(n_rows) if w is None else to_host(w) for w in (given, weighed))
        codes, kept = to_host(codes), np.flatnonzero(weights)
        order = kept[np.argsort(codes[kept], kind="stable")]
        present, starts = np.unique(codes[order], return_index=True)
        self.classes_ = classes[present]
        checks.several_classes(self.classes_)
        limits.refuse_above(limits.MAX_SVM_CLASSES, len(present), "classes for an SVM")
        n_variables = (len(present) - 1) * len(order)
        limits.refuse_above(limits.MAX_DUAL_VARIABLES, n_variables, "rows times other classes")
        self.class_weight_ = weights[order[starts]] / before[order[starts]]
        return order, np.append(starts, len(order)), weights[order]

    def _is_one_against_rest(self) -> bool:
        shape = params.choice(
            "decision_function_shape", self.decision_function_shape, ("ovr", "ovo")
        )
        if params.flag("break_ties", self.break_ties) and shape == "ovo":
            raise ValueError("break_ties must be False when decision_function_shape is 'ovo'.")
        return shape == "ovr"

    def _votes(self, backend: Backend, decisions: Array, with_margins: bool) -> Array:
        """(classes, rows). Margins add less than a third of a vote, so they only settle ties."""
        votes, margins = count_votes(backend, backend.contiguous(decisions), len(self.classes_))
        return votes + margins / (3 * (backend.xp.abs(margins) + 1)) if with_margins else votes


@documented(GLOSSARY)
class SVC(_PairwiseClassifier):
    """A support vector classifier whose errors cost `C`.

    Each pair of classes gets a decision function, and they vote. It works best on columns of
    similar scale. A `C` of infinity gives a hard margin.

    Parameters
    ----------
    $C
    $kernel
    $solver
    $classifier
    $n_jobs
    $device

    Attributes
    ----------
    $classes_
    $class_weight_
    $fitted
    $columns_

    Notes
    -----
    Unlike in scikit-learn, the solver has a finite step limit, and there are two more kernels.
    The sigmoids of `probability` heed `sample_weight`, and never reverse the decisions' order.

    Examples
    --------
    >>> import gpuml
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"]
    >>> gpuml.SVC(C=10).fit(X, y).predict([[0.9, 0.1], [0.9, 0.9]]).tolist()
    ['odd', 'even']
    """

    C: float

    def __init__(
        self,
        *,
        C: float = 1.0,
        kernel: str | KernelCallable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        probability: bool = False,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def _problems(self, layout: ClassBlocks, weights: HostArray) -> Problems:
        cost = np.inf if np.array_equal(self.C, np.inf) else checks.positive("C", self.C)
        return Problems(layout, cost * weights, layout.signs)


@documented(GLOSSARY)
class NuSVC(_PairwiseClassifier):
    """A support vector classifier with at most a share `nu` of margin errors.

    It is `SVC` with another parameter for the softness of the margin. If some pair of classes is
    too uneven for `nu`, the error gives the largest value that is feasible. With a linear or
    polynomial kernel, a `nu` too small to leave any margin is an error too.

    Parameters
    ----------
    $nu
    $kernel
    $solver
    $classifier
    $n_jobs
    $device

    Attributes
    ----------
    $classes_
    $class_weight_
    $fitted
    $columns_

    Notes
    -----
    Unlike in scikit-learn, the solver has a finite step limit, and there are two more kernels.
    The sigmoids of `probability` heed `sample_weight`, and never reverse the decisions' order.
    `class_weight` acts here too.

    Examples
    --------
    >>> import gpuml
    >>> X, y = [[0, 0], [1, 1], [0, 1], [1, 0]], ["even", "even", "odd", "odd"]
    >>> gpuml.NuSVC().fit(X, y).predict([[0.9, 0.1], [0.9, 0.9]]).tolist()
    ['odd', 'even']
    """

    nu: float

    def __init__(
        self,
        *,
        nu: float = 0.5,
        kernel: str | KernelCallable = "rbf",
        degree: int = 3,
        gamma: float | str = "scale",
        coef0: float = 0.0,
        shrinking: bool = True,
        tol: float = 1e-3,
        cache_size: float | None = None,
        verbose: bool | int = False,
        max_iter: int = -1,
        probability: bool = False,
        class_weight: Any = None,
        decision_function_shape: str = "ovr",
        break_ties: bool = False,
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    def _for_fold(self, class_totals: HostArray) -> Self:
        fold, least, most = super()._for_fold(class_totals), min(class_totals), max(class_totals)
        fold.nu = min(self.nu, 2 * least / (least + most) * (1 - 1e-9))  # It may be less even.
        return fold

    def _problems(self, layout: ClassBlocks, weights: HostArray) -> Problems:
        nu, totals = checks.positive("nu", self.nu, 1), layout.reduce(np.add, weights, 0.0)
        feasible = 2 * totals.min(axis=1) / totals.sum(axis=1)
        if nu > feasible.min():
            first, second = self.classes_[layout.pairs[feasible.argmin()]].tolist()
            raise ValueError(
                f"nu={nu} is infeasible for the classes {first!r} and {second!r}: the largest "
                f"feasible nu is {np.floor(feasible.min() * 1e6) / 1e6:g}."
            )
        start = layout.feasible_start(weights, nu * totals.sum(axis=1) / 2)
        return Problems(layout, weights, np.zeros(len(weights)), start, n_constraints=2)

    def _functions(self, layout: ClassBlocks, solution: Solution) -> tuple[HostArray, HostArray]:
        if not np.all(solution.has_margin):
            pair = self.classes_[layout.pairs[at := np.argmin(solution.has_margin)]].tolist()
            message = (
                f"The solver found no margin between the classes {pair[0]!r} and {pair[1]!r}: "
                f"they overlap by more than nu={self.nu} allows, or X is tiny. Raise nu, scale X, "
                "or use SVC."
            )
            # The exact function is then zero, so that the solver's steps have left only noise.
            if is_polynomial(self._function()) and solution.steps[at]:
                raise ValueError(message)
            self.fit_status_ = 1
            warn(message, ConvergenceWarning)
        first, second = -solution.rho.T
        # Classes that coincide have no margin to scale by.
        margins = np.where(second == first, 1.0, np.abs(second - first) / 2)
        return solution.values / layout.repeated(margins.repeat(2)), (first + second) / (
            2 * margins
        )
