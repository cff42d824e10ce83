"""The penalised mean loss of a linear classifier, in standardised coordinates.

Its preconditioner is block Jacobi: it leaves out how the outputs interact in the Hessian.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gpuml.kernels.dense.block_jacobi import MIN_CURVATURE, Inverse, block_inverse, row_curvatures
from gpuml.kernels.dense.lbfgs_step import Iterate, Penalty, iterate_at
from gpuml.kernels.dense.mlp import LOGISTIC, Learner, placed
from gpuml.models._dense.loss import TrainingLoss
from gpuml.models.linear_model.weak_directions import WeakDirections
from gpuml.runtime.backend import Array

_TERMS_IN_THE_OVERHEAD = 2**24  # what an iteration costs in Python, as products
_SPARSE_BLOCK_COST = 4  # The sample must be made dense, and is float64.
_MIN_FLOAT32_LOSS = 1e-4  # Probabilities near 1 are rounded by a thousandth of this.
_MIN_RIDGE = 1e-200
_MAX_WEIGHTS_FOR_ONE_MATRIX = 128  # Its one product then takes less time than several calls.
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN = 4096, 24


class LogisticObjective:
    """A point is the flat (outputs, columns + 1) matrix of weights, with the intercepts last."""

    def __init__(
        self,
        training_loss: TrainingLoss,
        strengths: tuple[float, float],
        fit_intercept: bool,
        weak: WeakDirections | None = None,
    ) -> None:
        """`strengths` are the L1 and L2 penalties' on weights in the columns' own units."""
        backend, rows = training_loss.backend, training_loss.examples.rows
        dtype = np.dtype(np.float64) if rows.is_sparse else rows.dtype
        network, scales = training_loss.spec.network, training_loss.spec.scales
        self._backend, self._network, self.training_loss = backend, network, training_loss
        self.n_rows, self.shape = training_loss.n_rows, (int(network.sizes[1]), len(scales) + 1)
        self.noise = 8 * float(np.finfo(dtype).eps)
        self._cells_per_row, self._block_cost = float(self.shape[1]), 1
        if rows.encoding.cells_per_row is not None:  # Their centres cancel after the products.
            self._cells_per_row, self._block_cost = rows.encoding.cells_per_row, _SPARSE_BLOCK_COST
            self.noise *= max(float(np.abs(training_loss.spec.centres / scales).max()), 1)
        is_coarse = dtype == np.float32 and any(strengths)
        self.min_resolved = _MIN_FLOAT32_LOSS if is_coarse else -np.inf
        self._weights = placed(backend, np.zeros(network.offsets[-1], dtype))
        self._sampled: tuple[Array, Array | None] | None = None
        self._layer, self._stride = network.layers(self._weights)[0].T, int(network.widths[1])
        self._fit_intercept, per_unit = fit_intercept, np.append(1 / scales, 0)
        with np.errstate(over="ignore"):
            ridge = np.minimum((np.sqrt(strengths[1]) * per_unit) ** 2, 1e100)
        is_fitted, lasso = np.append(np.ones(len(scales)), fit_intercept), strengths[0] * per_unit
        self.penalty = Penalty(*map(backend.asarray, (is_fitted, ridge, lasso)))
        self._weak: tuple[Array, Array, Array] | None = None
        if weak is not None:
            vectors = np.zeros((len(weak.vectors), self.shape[1]))
            vectors[:, weak.columns] = weak.vectors * scales[weak.columns]
            parts = vectors, weak.mean_squares, np.square(vectors) @ ridge
            self._weak = tuple(map(backend.asarray, parts))
            # Large weights of opposite signs cancel in the scores, but their rounding does not.
            self.noise /= min(float(weak.mean_squares.min()) * self.n_rows, 1) ** 0.5
        self.is_penalised = (
            backend.asarray(np.tile(lasso > 0, self.shape[0])) if strengths[0] else None
        )
        self._is_centred = network.loss != LOGISTIC and not strengths[0]
        self._blocks: Inverse | None = None
        self._loss: Array = None
        kept = training_loss.examples.kept()  # Rows that stay on the device are one batch.
        self._whole = kept and (training_loss.spec.learner(backend, kept), 0, self.n_rows)

    def evaluate(
        self,
        point: Array,
        earlier: Array | None = None,
        minibatch: tuple[Learner, int, int] | None = None,
    ) -> Iterate:
        """Over all rows, or over a minibatch."""
        self._layer[...] = point.reshape(self.shape)
        minibatch = minibatch or self._whole
        if minibatch is None:
            (loss, flat), count = self.training_loss.gradient(self._weights), self.n_rows
        else:
            learner, start, stop = minibatch
            (loss, flat), count = learner.gradient(self._weights, start, stop), stop - start
        loss, sums = self._backend.asarray(loss), flat.reshape(-1, self._stride)
        self._loss = loss
        return iterate_at(self._backend, point, loss, sums, count, self.penalty, earlier)

    def preconditioner(self, point: Array, n_evaluations: float) -> Callable[[Array], Array]:
        """Blocks, if they cost less than that many evaluations and fit in memory."""
        backend, xp, (n_outputs, height) = self._backend, self._backend.xp, self.shape
        count = min(self.n_rows, max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN * height))
        cost = self._block_cost * n_outputs * height**2 * (3 * height + count // 8)
        cells = self.n_rows * self._cells_per_row
        evaluation = cells * min(6 * n_outputs, max(n_outputs, 16)) + _TERMS_IN_THE_OVERHEAD
        n_bytes = 4 * height * (height * (2 * n_outputs + 16) + 2 * count)
        # A budget that the user sets must not change the result.
        default_budget = replace(backend, budget=None).memory_budget()
        has_blocks = cost <= n_evaluations * evaluation and n_bytes <= 2 * default_budget
        if self._blocks is not None and not has_blocks:  # Stale blocks beat a fresh diagonal.
            return self._blocks
        if has_blocks:
            rows, weights = self._sampled = self._sampled or self._sample(count)
            scores = rows @ point.reshape(self.shape).T.astype(rows.dtype)
            is_softmax = self._network.loss != LOGISTIC
            curvatures = row_curvatures(backend, scores, weights, is_softmax=is_softmax)
            active = None
            if self.is_penalised is not None:
                active = ((point != 0) | ~self.is_penalised).reshape(self.shape)
            inverse = block_inverse(backend, rows, curvatures, self.penalty.ridge, active)
        else:
            inverse = partial(xp.multiply, 1 / (self._mean_curvature() + self.penalty.ridge))
        if self._weak is not None:
            inverse = partial(_with_directions, inverse, *self._weak, self._mean_curvature())
        apply: Inverse = partial(_flat_inverse, inverse, self.shape, self._is_centred)
        if len(point) <= _MAX_WEIGHTS_FOR_ONE_MATRIX and self._weak is None:
            apply = partial(_times, apply(xp.eye(len(point))))
        self._blocks = apply if has_blocks else None
        return apply

    def centred(self, matrices: Array) -> Array:
        """A softmax ignores what its outputs share, and an L2 penalty wants none of it."""
        return _centred(matrices) if self._is_centred else matrices

    def shifted(self, point: Array) -> Array | None:
        """A softmax ignores a shift of all a column's weights, so steps that follow its curvature
        creep along that line. With an L1 term, the least penalty on it lies at a median of the
        weights and of the shifts at which the penalty's smooth pieces are stationary."""
        if self._network.loss == LOGISTIC or self.is_penalised is None:
            return None
        xp, matrix, count = self._backend.xp, point.reshape(self.shape), self.shape[0]
        width = self.penalty.lasso / xp.maximum(self.penalty.ridge, _MIN_RIDGE)
        shares = self._backend.asarray(np.arange(-count, count + 1, 2)[:, None] / count)
        stationary = matrix.mean(axis=0) + shares * width
        return (matrix - xp.sort(xp.concatenate([matrix, stationary]), axis=0)[count]).ravel()

    def _mean_curvature(self) -> Array:
        """Roughly, from the latest loss. It is right at the start, and where classes separate."""
        xp, n_outputs, loss = self._backend.xp, self.shape[0], self._loss / self.n_rows
        if self._network.loss == LOGISTIC:
            return (1 - xp.exp(-loss / n_outputs)) / 2 + MIN_CURVATURE
        return (1 - xp.exp(-loss)) / n_outputs + MIN_CURVATURE

    def _sample(self, count: int) -> tuple[Array, Array | None]:
        """Standardised rows with a column for the intercept, and their weights."""
        backend, spec, examples = (
            self._backend,
            self.training_loss.spec,
            self.training_loss.examples,
        )
        taken = examples.kept() if count == self.n_rows else None
        if taken is None:
            chosen = np.random.default_rng(0).choice(self.n_rows, count, replace=False)
            taken = examples.take(np.sort(chosen))
        sample = spec.inputs(backend, taken.rows)
        rows = backend.xp.full((count, self.shape[1]), self._fit_intercept, sample.rows.dtype)
        rows[:, :-1] = (sample.rows - sample.centres) * sample.factors
        return rows, None if taken.weights is None else taken.weights / spec.mean_weight


def _centred(matrices: Array) -> Array:
    return matrices - matrices.mean(axis=-2, keepdims=True)


def _with_directions(
    inverse: Inverse,
    vectors: Array,
    mean_squares: Array,
    ridges: Array,
    curvature: Array,
    matrices: Array,
) -> Array:
    """Newton's step along each weak direction is added. A weight that an L1 term holds at zero has
    no gradient here, and without it the direction is no longer weak."""
    squares = mean_squares + (matrices == 0) @ (vectors * vectors).T
    return inverse(matrices) + (matrices @ vectors.T / (curvature * squares + ridges)) @ vectors


def _times(matrix: Array, flat: Array) -> Array:
    return flat @ matrix


def _flat_inverse(inverse: Inverse, shape: tuple[int, int], is_centred: bool, flat: Array) -> Array:
    matrices = inverse(flat.reshape(-1, *shape))
    return (_centred(matrices) if is_centred else matrices).reshape(flat.shape)
