"""A network under a program's own training loop: a start from given weights, and steps on one row,
for which the preparations of `fit` would take many times as long as the steps."""

from typing import Any

import numpy as np

from gpuml.kernels.dense.mlp import Rule, learner_for, placed
from gpuml.models.neural_network import inputs
from gpuml.models.neural_network.regressor import MLPRegressor
from gpuml.runtime.backend import HostArray, to_host

_ONLY_ROW = np.zeros(1, np.int32)
_LARGEST_SURE_LOSS = 100


class _WithoutEpochs(MLPRegressor):
    def _optimise(self, *_: Any) -> None:
        n_weights = sum(part.size for part in self.coefs_ + self.intercepts_)
        self.solver_state_ = "", 0, np.zeros((2, n_weights))
        self.n_iter_, self.validation_scores_ = 0, None


def started(model: Any, layers: list[HostArray], rows: HostArray, targets: HostArray) -> Any:
    """Give a new MLPRegressor the scaling of these rows, and these layers with their biases last.
    A warm start goes on from there."""
    scaled = _WithoutEpochs()
    scaled.__dict__.update(vars(model))
    model.__dict__.update(vars(scaled.fit(rows, targets)))
    model._keep_layers(layers)
    return model


def learn_row(model: Any, row: HostArray, target: HostArray, weight: HostArray | None) -> bool:
    """Move a fitted MLPRegressor by plain descent with momentum, until the loss is below `tol` at
    the first step or changes by less. `row` and `target` are matrices of its dtype.

    Returns False and changes nothing if there is a sign of bad values or divergence, which are
    for `fit` to judge.
    """
    is_sound = model.learning_rate_init > 0 and 0 <= model.momentum <= 1
    if not (is_sound and (weight is None or 0 < weight[0] < np.inf)):
        return False
    backend = model._backend_for(row)
    with backend.activate(), np.errstate(all="ignore"):
        network = model._cached(None, "network", model._network)
        weights = inputs.flat_weights(backend, network, model.coefs_, model.intercepts_, row.dtype)
        state = placed(backend, np.zeros((2, len(weights)), row.dtype))
        wanted = (target - model.target_centres_) / model.target_scales_
        scaling = model.input_centres_, model.input_scales_
        given = inputs.inputs_of(backend, backend.contiguous(row), *scaling)
        targets = inputs.targets_of(backend, wanted, None, row.dtype, (0.0, 1.0))
        learner = learner_for(backend, network, given, targets)
        rule = Rule(False, False, model.momentum, 0.0, 0.0, 0.0)
        rates, losses = np.array([model.learning_rate_init], float), [0.0]
        for _ in range(model.max_iter):
            losses.append(float(learner.descend(weights, state, rule, 1, _ONLY_ROW, rates)))
            if not abs(losses[-1] - losses[-2]) >= model.tol:
                break
        flat = to_host(weights)
    if not (losses[-1] <= _LARGEST_SURE_LOSS and np.isfinite(flat).all()):
        return False
    model._keep_layers(network.layers(flat))
    model.loss_curve_ = losses[1:]
    model.n_iter_ = len(losses) - 1
    model.t_ += model.n_iter_
    model._cached(None, "network", lambda: network)
    return True
