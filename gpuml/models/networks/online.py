"""Backpropagation on one row, for programs that train a sample at a time. The preparations of
`fit` would take many times as long as the steps."""

from typing import Any

import numpy as np

from gpuml.backend import HostArray, to_host
from gpuml.kernels.network import Rule, learner_for, placed
from gpuml.models.networks import inputs

_ONLY_ROW = np.zeros(1, np.int32)
_LARGEST_SURE_LOSS = 100


def learn_row(model: Any, row: HostArray, target: HostArray) -> bool:
    """Move a fitted MLPRegressor by plain descent with momentum, until the loss is below `tol` at
    the first step or changes by less. `row` and `target` are matrices of its dtype.

    Returns False and changes nothing if there is a sign of bad values or divergence, which are
    for `fit` to judge.
    """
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
