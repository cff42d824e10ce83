"""The log loss of a linear classifier on sparse rows, in float64.

The rows are never centred or scaled. The weights and their gradient are converted instead.
"""

from typing import Any

import numpy as np

from gpuml.kernels.dense.mlp import LOGISTIC, Inputs, Network
from gpuml.kernels.sparse.products import product, transposed_product
from gpuml.kernels.sparse.rows import SparseRows
from gpuml.models._dense.examples import Examples, ExampleSet
from gpuml.models._dense.forward import kernel_scaling, log_probabilities
from gpuml.models._dense.loss import LossSpec, TrainingLoss
from gpuml.models.preprocessing.scaler import clipped
from gpuml.runtime.backend import Array, Backend, HostArray


def sparse_work_bytes(n_outputs: int) -> int:
    """For each row: its target and weight, and a few copies of its scores."""
    return 32 + 40 * n_outputs


class SparseLoss(TrainingLoss):
    """Its flat weights are the (columns + 1, outputs) matrix, with no padding."""

    def __init__(
        self,
        examples: ExampleSet,
        network: Network,
        centres: HostArray,
        scales: HostArray,
        bounds: HostArray | None,
    ) -> None:
        widths = np.array([network.sizes[0] + 1, network.sizes[1]])
        network = network._replace(widths=widths, offsets=np.array([0, widths.prod()]))
        super().__init__(examples, network, centres, scales, bounds)
        self.spec = _SparseSpec(*self.spec)


class _SparseSpec(LossSpec):
    def inputs(self, backend: Backend, rows: Array) -> Inputs:
        """Of a sample, made dense."""
        return super().inputs(backend, rows.dense().astype(np.float64, copy=False))

    def learner(self, backend: Backend, examples: Examples) -> Any:
        return _SparseLearner(backend, self, examples)


class _SparseLearner:
    def __init__(self, backend: Backend, spec: LossSpec, examples: Examples) -> None:
        rows, targets, weights = examples
        self._backend, self._is_softmax = backend, spec.network.loss != LOGISTIC
        self._rows: SparseRows = clipped(backend, rows, spec.bounds)
        if targets.ndim == 1:
            targets = targets[:, None] == backend.xp.arange(int(spec.network.sizes[1]))
        self._targets = targets
        self._shares = None if weights is None else weights[:, None] / spec.mean_weight
        self._centres, factors = kernel_scaling(backend, spec.centres, spec.scales, np.float64)
        self._factors = factors[:, None]

    def gradient(self, weights: Array, start: int, stop: int) -> tuple[Array, Array]:
        """As `Learner.gradient`."""
        backend, xp = self._backend, self._backend.xp
        rows, targets = self._rows[start:stop], self._targets[start:stop]
        matrix = weights.reshape(rows.n_columns + 1, -1)
        unscaled = matrix[:-1] * self._factors
        scores = product(backend, rows, unscaled)
        scores += matrix[-1] - self._centres @ unscaled
        if self._is_softmax:
            logarithms = log_probabilities(backend, scores, exclusive=True)
            losses, residuals = -logarithms * targets, xp.exp(logarithms) - targets
        else:
            signs = 2.0 * targets - 1
            logarithms = log_probabilities(backend, scores * signs, exclusive=False)
            losses, residuals = -logarithms, xp.expm1(logarithms) * signs
        if self._shares is not None:
            losses *= self._shares[start:stop]
            residuals *= self._shares[start:stop]
        gradient = xp.empty_like(matrix)
        gradient[-1] = residuals.sum(axis=0)
        xp.multiply(self._centres[:, None], -gradient[-1], out=gradient[:-1])
        gradient[:-1] += transposed_product(backend, rows, residuals)
        gradient[:-1] *= self._factors
        return losses.sum(), gradient.ravel()
