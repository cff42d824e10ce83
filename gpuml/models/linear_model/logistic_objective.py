"""The penalised mean loss of a linear classifier, in standardised coordinates."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from gpuml.kernels.dense.lbfgs_step import Assessment, Terms, assess
from gpuml.kernels.dense.mlp import LOGISTIC, Inputs, Learner, forward, placed
from gpuml.models.linear_model.preconditioners import Inverse, block_inverse, diagonal_inverse
from gpuml.models.neural_network.examples import Examples
from gpuml.models.neural_network.inputs import log_probabilities
from gpuml.models.neural_network.learning import Learning
from gpuml.runtime.backend import Array

_TERMS_IN_THE_OVERHEAD = 2**24  # what an iteration costs in Python, as products
_LEAST_CLEAR_IN_FLOAT32 = 1e-4  # It rounds the chances near 1 by a thousandth of such a loss.
_LEAST_CURVATURE, _LEAST_RIDGE = 1e-9, 1e-200
_MOST_WEIGHTS_FOR_ONE_MATRIX = 128  # Its one product then takes less time than several calls.
_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN = 4096, 24


class LogisticObjective:
    """A point is the flat (outputs, columns + 1) matrix of weights, with the intercepts last."""

    def __init__(
        self, learning: Learning, strengths: tuple[float, float], fit_intercept: bool
    ) -> None:
        """`strengths` are the L1 and L2 penalties' on weights in the columns' own units."""
        backend, dtype = learning.backend, learning.examples.rows.dtype
        network, scales = learning.lesson.network, learning.lesson.scales
        self._backend, self._network, self.learning = backend, network, learning
        self.n_rows, self.shape = learning.n_rows, (int(network.sizes[1]), len(scales) + 1)
        self.noise = 8 * float(np.finfo(dtype).eps)
        is_coarse = dtype == np.float32 and any(strengths)
        self.least_clear = _LEAST_CLEAR_IN_FLOAT32 if is_coarse else -np.inf
        self._weights = placed(backend, np.zeros(network.offsets[-1], dtype))
        self._samples: dict[int, Examples] = {}
        self._layer, self._stride = network.layers(self._weights)[0].T, int(network.widths[1])
        self._fit_intercept, per_unit = fit_intercept, np.append(1 / scales, 0)
        with np.errstate(over="ignore"):
            ridge = np.minimum((np.sqrt(strengths[1]) * per_unit) ** 2, 1e100)
        is_fitted, lasso = np.append(np.ones(len(scales)), fit_intercept), strengths[0] * per_unit
        self.terms = Terms(*map(backend.asarray, (is_fitted, ridge, lasso)))
        self.is_penalised = (
            backend.asarray(np.tile(lasso > 0, self.shape[0])) if strengths[0] else None
        )
        self._is_centred = network.loss != LOGISTIC and not strengths[0]
        self._blocks: Inverse | None = None
        self._loss: Array = None
        kept = learning.examples.kept()  # Rows that stay here are one batch, with nothing to add.
        self._whole = kept and (learning.lesson.learner(backend, kept), 0, self.n_rows)

    def evaluate(
        self,
        point: Array,
        earlier: Array | None = None,
        minibatch: tuple[Learner, int, int] | None = None,
    ) -> Assessment:
        """Over all rows, or over a minibatch."""
        self._layer[...] = point.reshape(self.shape)
        minibatch = minibatch or self._whole
        if minibatch is None:
            (loss, flat), count = self.learning.gradient(self._weights), self.n_rows
        else:
            learner, start, stop = minibatch
            (loss, flat), count = learner.gradient(self._weights, start, stop), stop - start
        loss, sums = self._backend.asarray(loss), flat.reshape(-1, self._stride)
        self._loss = loss
        return assess(self._backend, point, loss, sums, count, self.terms, earlier)

    def preconditioner(self, point: Array, n_evaluations: float) -> Callable[[Array], Array]:
        """Blocks, if they cost less than that many evaluations and fit in memory."""
        backend, xp, (n_outputs, height) = self._backend, self._backend.xp, self.shape
        count = min(self.n_rows, max(_SAMPLE_ROWS, _SAMPLE_ROWS_PER_COLUMN * height))
        cost = n_outputs * height**2 * (3 * height + count // 8)
        evaluation = (
            self.n_rows * height * min(6 * n_outputs, max(n_outputs, 16)) + _TERMS_IN_THE_OVERHEAD
        )
        room = 4 * height * (height * (2 * n_outputs + 16) + 2 * count)
        usual_budget = replace(backend, budget=None).memory_budget()  # A set one must not sway it.
        has_blocks = cost <= n_evaluations * evaluation and room <= 2 * usual_budget
        if self._blocks is not None and not has_blocks:  # Stale blocks beat a fresh diagonal.
            return self._blocks
        if has_blocks:
            sample, bends = self._curvatures(point, count)
            rows = xp.full((count, height), self._fit_intercept, sample.rows.dtype)
            rows[:, :-1] = (sample.rows - sample.centres) * sample.factors
            active = None
            if self.is_penalised is not None:
                active = ((point != 0) | ~self.is_penalised).reshape(self.shape)
            inverse = block_inverse(backend, rows, bends, self.terms.ridge, active)
        else:
            inverse = diagonal_inverse(self._mean_bend(), self.terms.ridge)
        apply: Inverse = partial(_flat_inverse, inverse, self.shape, self._is_centred)
        if len(point) <= _MOST_WEIGHTS_FOR_ONE_MATRIX:
            apply = partial(_times, apply(xp.eye(len(point))))
        self._blocks = apply if has_blocks else None
        return apply

    def centred(self, matrices: Array) -> Array:
        """A softmax ignores what its outputs share, and an L2 penalty wants none of it."""
        return _centred(matrices) if self._is_centred else matrices

    def slid(self, point: Array) -> Array | None:
        """A softmax ignores a shift of all a column's weights, so steps that follow its curvature
        creep along that line. With an L1 term, the least penalty on it lies at a median of the
        weights and of the shifts at which the penalty's smooth pieces are level."""
        if self._network.loss == LOGISTIC or self.is_penalised is None:
            return None
        xp, matrix, count = self._backend.xp, point.reshape(self.shape), self.shape[0]
        reach = self.terms.lasso / xp.maximum(self.terms.ridge, _LEAST_RIDGE)
        shares = self._backend.asarray(np.arange(-count, count + 1, 2)[:, None] / count)
        level = matrix.mean(axis=0) + shares * reach
        return (matrix - xp.sort(xp.concatenate([matrix, level]), axis=0)[count]).ravel()

    def _mean_bend(self) -> Array:
        """Roughly, from the latest loss. It is right at the start, and where classes separate."""
        xp, n_outputs, loss = self._backend.xp, self.shape[0], self._loss / self.n_rows
        if self._network.loss == LOGISTIC:
            return (1 - xp.exp(-loss / n_outputs)) / 2 + _LEAST_CURVATURE
        return (1 - xp.exp(-loss)) / n_outputs + _LEAST_CURVATURE

    def _curvatures(self, point: Array, count: int) -> tuple[Inputs, Array]:
        """A sample of rows, and each one's share of each output's curvature."""
        backend, lesson = self._backend, self.learning.lesson
        rows, _, weights = self._sample(count)
        sample = lesson.inputs(backend, rows)
        self._layer[...] = point.reshape(self.shape)
        scores = forward(backend, self._network, self._weights, sample).astype(np.float64)
        is_softmax = self._network.loss != LOGISTIC
        chances = backend.xp.exp(log_probabilities(backend, scores, exclusive=is_softmax))
        bends = (
            chances
            * (1 - chances)
            * (1 if weights is None else weights[:, None] / lesson.mean_weight)
        )
        return sample, (bends + _LEAST_CURVATURE) / count

    def _sample(self, count: int) -> Examples:
        examples = self.learning.examples
        if count == self.n_rows and (kept := examples.kept()) is not None:
            return kept
        if count not in self._samples:
            chosen = np.random.default_rng(0).choice(self.n_rows, count, replace=False)
            self._samples[count] = examples.take(np.sort(chosen))
        return self._samples[count]


def _centred(matrices: Array) -> Array:
    return matrices - matrices.mean(axis=-2, keepdims=True)


def _times(matrix: Array, flat: Array) -> Array:
    return flat @ matrix


def _flat_inverse(inverse: Inverse, shape: tuple[int, int], is_centred: bool, flat: Array) -> Array:
    matrices = inverse(flat.reshape(-1, *shape))
    return (_centred(matrices) if is_centred else matrices).reshape(flat.shape)
