"""Plain principal component analysis."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.special import gammaln

from gpuml._docstrings import documented
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.linalg.reconstruct import reconstruct
from gpuml.models._base import params
from gpuml.models._base import weight_checks as checks
from gpuml.models._base.numeric import NumericEstimator
from gpuml.models.decomposition.base import Decomposition, refuse_too_many
from gpuml.models.decomposition.gram import checked_by_products
from gpuml.models.decomposition.implicit import (
    is_worth_densifying,
    suits_sparse_gram,
)
from gpuml.models.decomposition.lanczos import basis_size
from gpuml.models.decomposition.principal_axes import (
    Axes,
    Choice,
    Iteration,
    exact_axes,
    iterated_axes,
)
from gpuml.models.linear_model.predictor import LinearPredictor
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_EXACT_SOLVERS = ("full", "covariance_eigh")
_SOLVERS = ("auto", *_EXACT_SOLVERS, "arpack", "randomized")
_LEAST_ITERATED_SIZE, _SIZE_PER_VECTOR = 1000, 24  # Below these a Gram matrix costs less.
_POWER_STEPS, _MAX_LANCZOS_STEPS, _LANCZOS_WIDTH = 5, 2000, 4
_SPARSE_WORK_BYTES = 256
_TOLERANCES = {"float32": 1e-5, "float64": 1e-9}


@documented()
class PCA(Decomposition, NumericEstimator):
    """Principal component analysis: the orthogonal directions in which the rows vary most.

    Parameters
    ----------
    n_components : int, float, "mle" or None, default=None
        How many components to keep. A float between 0 and 1 keeps the fewest that explain more
        than that share of the variance. "mle" is Minka's estimate, for tables with at least as many
        rows as columns. None keeps all.
    copy : bool, default=True
        Accepted as in scikit-learn, and without effect: X is never changed.
    whiten : bool, default=False
        Whether `transform` scales each score to a variance of 1.
    svd_solver : {"auto", "full", "covariance_eigh", "arpack", "randomized"}, default="auto"
        It matters only for a few components of a table with over a thousand rows and columns.
        There "auto" and "randomized" take some steps of block Lanczos, which is approximate where
        the eigenvalues are nearly equal, and "arpack" iterates until `tol` is met, as all three do
        on sparse rows. The others decompose a Gram matrix.
    tol : float, default=0.0
        The residual, beside its eigenvalue, that ends an iteration. 0 suits it to the dtype.
    iterated_power : int or "auto", default="auto"
        "randomized" takes two steps more than this. "auto" is 5.
    n_oversamples : int, default=10
        The further vectors that "randomized" iterates.
    power_iteration_normalizer : str, default="auto"
        Accepted as in scikit-learn, and without effect.
    random_state : int, RandomState, Generator or None, default=None
        Seeds an iteration's start. None is a fixed seed.
    $n_jobs
    $device

    Attributes
    ----------
    components_ : ndarray of shape (n_components_, n_features)
        Orthonormal rows, by falling variance. The largest entry of each is positive.
    explained_variance_, explained_variance_ratio_ : ndarray of shape (n_components_,)
        The variance along each, with ``n_samples - 1`` as divisor, and its share of the total.
    singular_values_ : ndarray of shape (n_components_,)
        Those of the centred rows.
    mean_ : ndarray of shape (n_features,)
        The mean row, as float64.
    noise_variance_ : float
        The mean variance along the components that are left out.
    n_components_, n_samples_ : int
        The numbers of components and of training rows.
    $columns_

    See Also
    --------
    VariationalPCA : Finds the rank and the noise level, and takes missing values.

    Notes
    -----
    Sparse rows stay sparse if they are tall with few cells, or if `n_components` is a number well
    below the table's size. Weak components that a Gram matrix would blur are measured in a second
    pass, whatever the solver.

    Examples
    --------
    >>> import gpuml
    >>> model = gpuml.PCA(1).fit([[0, 0], [3, 4], [6, 8]])
    >>> model.components_.round(6).tolist(), model.transform([[6, 8]]).round(6).tolist()
    ([[0.6, 0.8]], [[5.0]])
    """

    n_components: Any
    whiten: bool
    svd_solver: str
    tol: float
    iterated_power: int | str
    n_oversamples: int
    random_state: Any

    explained_variance_: HostArray
    explained_variance_ratio_: HostArray
    singular_values_: HostArray
    n_samples_: int

    def __init__(
        self,
        n_components: Any = None,
        *,
        copy: bool = True,
        whiten: bool = False,
        svd_solver: str = "auto",
        tol: float = 0.0,
        iterated_power: int | str = "auto",
        n_oversamples: int = 10,
        power_iteration_normalizer: str = "auto",
        random_state: Any = None,
        n_jobs: int | None = None,
        device: str | None = None,
    ) -> None:
        self._keep_params(locals())

    @property
    def n_components_(self) -> Any:
        """As in scikit-learn, a count that the fit has chosen is NumPy's integer."""
        is_given = self.n_components is None or params.is_whole(self.n_components)
        return len(self.components_) if is_given else np.int64(len(self.components_))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the mean and the components.

        Parameters
        ----------
        $X_fit
        $y_ignored

        Returns
        -------
        $self
        """
        with self._fitting(X) as backend:
            params.flag("whiten", self.whiten)
            seed = params.seed(0 if self.random_state is None else self.random_state)
            source = self._learn_source(backend, X, None, None)
            with checked_by_products(backend, source, self._encoding()) as encoding:
                read = partial(ChunkedRows, backend, source, encoding, 0)
                rows = read(is_reread=False, sparse_work_bytes=0)
                if len(rows) == 1:
                    raise ValueError("X has 1 sample, and a variance takes at least 2.")
                count = self._count(len(rows), rows.n_columns)
                if not callable(count) and (iteration := self._iteration(rows, count)):
                    rows = read(sparse_work_bytes=16 * iteration.width)
                    self._keep(iterated_axes(rows, count, iteration, seed), len(rows))
                else:
                    is_tall, cells = len(rows) >= rows.n_columns, source.cells_per_row
                    if is_tall and suits_sparse_gram(cells, rows.n_columns):
                        rows = read(is_reread=False, sparse_work_bytes=_SPARSE_WORK_BYTES)
                    elif rows.is_sparse:
                        rows = read(is_reread=False)
                    self._keep(exact_axes(rows, count, seed), len(rows))
        return self

    def transform(self, X: Any) -> Array:
        """Return each row's scores: its centred values along the components.

        Parameters
        ----------
        $X

        Returns
        -------
        scores : array of shape (n_samples, n_components_)
            Dense, also for sparse rows.
        """

        def scores(backend: Backend, rows: Array) -> Array:
            if not count:
                return backend.xp.empty((len(rows), 0), self.columns_.dtype)
            return self._cached(backend, ("axes", self.whiten), lambda: ready(backend)).scores(rows)

        def ready(backend: Backend) -> LinearPredictor:
            axes, dtype = self.components_ / self._scales()[:, None], self.columns_.dtype
            centres = self.mean_.astype(dtype)
            return LinearPredictor(backend, axes, -(axes @ self.mean_), centres, dtype)

        work_bytes, count = self._row_bytes(), self.n_components_
        return self._map_rows(
            X, scores, work_bytes, refuses_bad_cells=count > 0, sparse_bytes_per_row=16 * count
        )

    def score_samples(self, X: Any) -> Array:
        """Return each row's log-likelihood under probabilistic PCA (Tipping and Bishop, 1999).

        Parameters
        ----------
        $X

        Returns
        -------
        log_likelihoods : array of shape (n_samples,)
            float64, under a Gaussian with `mean_` and `get_covariance`.
        """

        def logs(backend: Backend, rows: Array) -> Array:
            xp, axes = backend.xp, backend.asarray(self.components_, np.float64)
            centred = rows - backend.asarray(self.mean_, np.float64)
            scores = centred @ axes.T
            squares = xp.square(scores / backend.asarray(np.sqrt(variances))).sum(axis=1)
            if n_others:
                squares += xp.square(centred - scores @ axes).sum(axis=1) / noise
            return -(squares + volume) / 2

        self._require_fitted()
        (variances, noise), n_others = self._variances(), self.columns_.count - self.n_components_
        volume = np.log(2 * np.pi * variances).sum() + n_others * np.log(2 * np.pi * noise)
        return self._map_rows(X, logs, 4 * self._row_bytes())

    def get_covariance(self) -> HostArray:
        """Return the covariance of the rows under probabilistic PCA.

        Returns
        -------
        covariance : ndarray of shape (n_features, n_features)
            `explained_variance_` along the components, and `noise_variance_` across them.
        """
        self._require_fitted()
        return self._matrix(self.explained_variance_.astype(np.float64), self.noise_variance_)

    def get_precision(self) -> HostArray:
        """Return the inverse of `get_covariance`.

        Returns
        -------
        precision : ndarray of shape (n_features, n_features)
            A variance of zero counts as the rounding of the largest.
        """
        self._require_fitted()
        variances, noise = self._variances()
        has_others = self.n_components_ < self.columns_.count
        return self._matrix(1 / variances, has_others / noise)

    def check_loaded(self) -> None:
        super().check_loaded()
        for name in ("explained_variance_", "explained_variance_ratio_", "singular_values_"):
            checks.finite_array(getattr(self, name), (len(self.components_),), name)
        params.real_number("noise_variance_", self.noise_variance_, 0)

    def _count(self, n_rows: int, n_columns: int) -> int | Choice:
        given, size = self.n_components, min(n_rows, n_columns)
        if isinstance(given, str) and params.choice("n_components", given, ("mle",)):
            if n_rows < n_columns:
                raise ValueError("n_components='mle' needs at least as many rows as columns.")
            return partial(_most_probable_count, n_rows)
        if isinstance(given, float | np.floating) and 0 < given < 1:
            return partial(_count_for_share, float(given))
        count = size if given is None else params.whole_number("n_components", given, 0)
        refuse_too_many(count, (n_rows, n_columns))
        return count

    def _iteration(self, rows: ChunkedRows, count: int) -> Iteration | None:
        """None if an exact method is asked for, or costs less."""
        solver = params.choice("svd_solver", self.svd_solver, _SOLVERS)
        tol = params.real_number("tol", self.tol, 0) or _TOLERANCES[rows.dtype.name]
        width = count + params.whole_number("n_oversamples", self.n_oversamples, 1)
        power = _POWER_STEPS if self.iterated_power == "auto" else self.iterated_power
        n_steps = 2 + params.whole_number("iterated_power", power, 0)
        size, converging = min(len(rows), rows.n_columns), (_MAX_LANCZOS_STEPS, tol, True)
        if solver in _EXACT_SOLVERS or count == 0:
            return None
        if rows.is_sparse:
            is_small = basis_size(count, _LANCZOS_WIDTH) >= rows.n_columns or count >= len(rows)
            if is_small or is_worth_densifying(rows.source.cells_per_row, rows.n_columns, width):
                return None
            return Iteration(_LANCZOS_WIDTH, *converging)
        if size <= max(_LEAST_ITERATED_SIZE, _SIZE_PER_VECTOR * width):
            return None
        return Iteration(width, *(converging if solver == "arpack" else (n_steps, tol, False)))

    def _keep(self, axes: Axes, n_rows: int) -> None:
        vectors, dtype = to_host(axes.vectors), self.columns_.dtype
        largest = np.take_along_axis(vectors, np.abs(vectors).argmax(axis=1)[:, None], axis=1)
        self.components_ = np.ascontiguousarray(vectors * np.sign(largest), dtype)
        self.mean_, self.n_samples_ = axes.mean, n_rows
        variances, total = axes.squares / (n_rows - 1), axes.squares.sum() + axes.rest
        bounds = np.finfo(dtype)  # Squares of float32 cells may lie beyond float32.
        fits = float(bounds.tiny) < total / n_rows * float(bounds.eps) ** 2 < total < bounds.max
        self.explained_variance_ = variances.astype(dtype if fits else np.float64)
        self.singular_values_ = np.sqrt(axes.squares).astype(self.explained_variance_.dtype)
        self.explained_variance_ratio_ = (axes.squares / (total or 1)).astype(dtype)
        n_left_out = min(n_rows, self.columns_.count) - len(variances)
        self.noise_variance_ = axes.rest / (n_rows - 1) / n_left_out if n_left_out else 0.0

    def _reconstructor(self, backend: Backend) -> Callable[[Backend, Array], Array]:
        def factors() -> tuple[Array, Array]:
            parts = self.components_ * self._scales()[:, None], self.mean_
            return backend.contiguous(parts[0], dtype), backend.contiguous(parts[1], dtype)

        dtype = self.columns_.dtype
        right, mean = self._cached(backend, ("factors", self.whiten), factors)
        return lambda backend, scores: reconstruct(
            backend, backend.contiguous(scores.T, dtype), right, mean, 1, dtype
        )

    def _scales(self) -> HostArray:
        """What the scores are divided by. A component that is only rounding is not blown up."""
        if not self.whiten:
            return np.ones(self.n_components_)
        deviations = np.sqrt(self.explained_variance_, dtype=np.float64)
        is_null = self.explained_variance_ <= self._rounding()
        return np.where(is_null, deviations.max(initial=0) or 1, deviations)

    def _rounding(self) -> HostArray:
        """The variance along each component that rounding alone would give. It follows the columns
        that the component combines, so one in huge units hides no other."""
        axes, variances = np.square(self.components_, dtype=np.float64), self.explained_variance_
        spreads, epsilon = variances @ axes, float(np.finfo(self.columns_.dtype).eps)
        rounding: HostArray = axes @ (epsilon**2 * (self.mean_**2 + spreads) + 1e-28 * spreads)
        return rounding

    def _variances(self) -> tuple[HostArray, float]:
        """Along the components and across them, and above zero."""
        variances = np.append(self.explained_variance_.astype(np.float64), self.noise_variance_)
        weakest = variances[variances > 0].min() if variances.any() else 1.0
        variances[variances == 0] = min(weakest, (variances.max() or 1) * np.finfo(float).eps ** 2)
        return variances[:-1], float(variances[-1])

    def _matrix(self, along: HostArray, across: float) -> HostArray:
        axes = self.components_.astype(np.float64)
        matrix: HostArray = axes.T * (along - across) @ axes + across * np.eye(axes.shape[1])
        return matrix


def _count_for_share(share: float, squares: HostArray) -> int:
    sums = squares.cumsum()
    return min(int(np.searchsorted(sums, share * sums[-1], side="right")) + 1, len(squares))


def _most_probable_count(n_rows: int, squares: HostArray) -> int:
    """The rank with the highest evidence, by the Laplace approximation of Minka (2000)."""
    width = len(squares)
    if (rank := int(np.count_nonzero(squares))) < width or width == 1:
        return max(rank, 1)  # Without noise, the evidence has no bound.
    values, ranks = squares / squares[0], np.arange(1, width)
    noises = values[::-1].cumsum()[::-1][1:] / (width - ranks)
    halves = (width - ranks + 1) / 2
    prior = np.cumsum(gammaln(halves) - halves * np.log(np.pi) - np.log(2))
    logs = np.log(values).cumsum()[:-1]
    likelihood = -n_rows / 2 * (logs + (width - ranks) * np.log(noises))
    n_angles = width * ranks - ranks * (ranks + 1) / 2

    def gaps(high: HostArray, low: HostArray) -> HostArray:
        """The logarithms of the differences. A tie counts as the least difference."""
        found: HostArray = np.log(np.maximum(high - low, np.finfo(float).eps * high))
        return found

    # The Hessian has a factor (1 / l_j - 1 / l_i) (l_i - l_j) n for each kept i and later j.
    pairs = np.triu(gaps(values[:, None], values), 1)
    inside = np.cumsum(pairs.sum(axis=0))[:-1] - (ranks - 1) * logs
    outside = np.tril(gaps(values[:-1], noises[:, None])).sum(axis=1) - logs
    outside = (width - ranks) * (outside - ranks * np.log(noises))
    hessian = np.cumsum(pairs.sum(axis=1))[:-1] + inside + outside + n_angles * np.log(n_rows)
    volume = (n_angles + ranks) * np.log(2 * np.pi) - hessian - ranks * np.log(n_rows)
    return int(np.argmax(prior + likelihood + volume / 2)) + 1
