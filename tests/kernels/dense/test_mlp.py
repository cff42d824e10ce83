"""Both bodies against a plain float64 network, and its finite differences."""

from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from gpuml.kernels.dense import mlp as kernels
from gpuml.kernels.dense.mlp import (
    GAUSSIAN,
    LEAKY,
    LOGISTIC,
    SOFTMAX,
    SQUARED,
    TANH,
    Activation,
    cuda_passes,
    cuda_weight_tiles,
)
from gpuml.kernels.dense.mlp import cuda as cuda_body
from gpuml.runtime.backend import resolve, to_host

ACTIVATIONS = {
    "identity": (kernels.IDENTITY, lambda z: z),
    "relu": (Activation(LEAKY, 0.0), lambda z: np.maximum(z, 0)),
    "leaky": (Activation(LEAKY, 0.1), lambda z: np.maximum(z, z / 10)),
    "tanh": (Activation(TANH, 1.0), np.tanh),
    "logistic": (Activation(TANH, 0.5, 0.5, 0.5), lambda z: 1 / (1 + np.exp(-z))),
    "symmetric": (Activation(TANH, 0.4, 1.7), lambda z: 1.7 * np.tanh(0.4 * z)),
    "gaussian": (Activation(GAUSSIAN, 0.6, 1.3), lambda z: 1.3 * np.exp(-0.6 * z * z)),
}


class Case:
    def __init__(self, sizes, n_rows, name="tanh", loss=SOFTMAX, dtype=np.float64):
        random, (activation, self.function) = np.random.default_rng(0), ACTIVATIONS[name]
        output = activation if loss == SQUARED else kernels.IDENTITY
        self.network = kernels.Network.of(sizes, dtype, loss, activation, output)
        self.weights = np.zeros(self.network.offsets[-1], dtype)
        for layer, (n_in, _) in zip(
            self.network.layers(self.weights), pairwise(sizes), strict=True
        ):
            layer[...] = random.normal(0, n_in**-0.5, layer.shape)
        shapes = (n_rows, sizes[0]), sizes[0], sizes[0]
        self.inputs = kernels.Inputs(*(random.normal(size=s).astype(dtype) for s in shapes))
        codes = random.integers(0, sizes[-1], n_rows, np.int32)
        self.wanted = np.eye(sizes[-1], dtype=dtype)[codes]
        given = (codes[:0], self.wanted) if loss == LOGISTIC else (codes, self.wanted[:0])
        self.targets = (*given, random.uniform(0, 2, n_rows).astype(dtype))

    def on(self, backend):
        inputs = kernels.Inputs(*map(backend.contiguous, self.inputs))
        targets = kernels.Targets(*map(backend.contiguous, self.targets))
        learner = kernels.learner_for(backend, self.network, inputs, targets)
        return learner, kernels.placed(backend, self.weights), inputs

    def outputs(self, weights):
        rows, centres, factors = self.inputs
        values = (rows.astype(float) - centres) * factors
        for layer in self.network.layers(weights):
            sums = values @ layer[:-1] + layer[-1]
            values = self.function(sums)
        return values if self.network.loss == SQUARED else sums

    def losses(self, weights):
        z, wanted = self.outputs(weights), self.wanted
        per_row = {
            SOFTMAX: lambda: logsumexp(z, axis=1) - (z * wanted).sum(axis=1),
            LOGISTIC: lambda: (np.logaddexp(0, z) - z * wanted).sum(axis=1),
            SQUARED: lambda: np.square(z - wanted).sum(axis=1) / 2,
        }
        return per_row[self.network.loss]() * self.targets[2]

    def derivative(self, weights, direction, rows=slice(None)):
        ahead, behind = (self.losses(weights + h * direction)[rows].sum() for h in (1e-6, -1e-6))
        return (ahead - behind) / 2e-6

    def gradient(self, weights, rows=slice(None)):
        return np.array([self.derivative(weights, unit, rows) for unit in np.eye(len(weights))])


@pytest.fixture(params=["rows", "tiles", "products"])
def any_path(request, device, monkeypatch):
    """Those that are not compiled for one network."""
    if request.param != "rows" and device == "cpu":
        pytest.skip("the CPU has one path")
    if request.param == "tiles":
        monkeypatch.setattr(cuda_weight_tiles, "_LARGEST_SMALL_LAYER", 8)
        monkeypatch.setattr(cuda_body, "_MOST_WEIGHTS_IN_A_BLOCK", 0)
    if request.param == "products":
        monkeypatch.setattr(cuda_body, "_MOST_TILED_WORK", 0)
        monkeypatch.setattr(cuda_passes, "_MOST_ROWS_IN_A_PRODUCT", 20)


@pytest.mark.usefixtures("any_path")
@pytest.mark.parametrize("loss", [SOFTMAX, LOGISTIC, SQUARED])
@pytest.mark.parametrize("name", ACTIVATIONS)
def test_gradients_equal_finite_differences(backend, name, loss):
    case = Case([3, 5, 4, 2], 9, name, loss)
    learner, weights, inputs = case.on(backend)
    total, gradient = learner.gradient(weights, 1, 8)
    assert float(total) == pytest.approx(case.losses(case.weights)[1:8].sum(), rel=1e-12)
    np.testing.assert_allclose(
        to_host(gradient), case.gradient(case.weights, slice(1, 8)), atol=1e-7
    )
    outputs = kernels.forward(backend, case.network, weights, inputs)
    np.testing.assert_allclose(to_host(outputs), case.outputs(case.weights), atol=1e-13)


@pytest.mark.usefixtures("any_path")
@pytest.mark.parametrize(
    ("sizes", "n_rows"),
    [
        ([1, 1], 1),
        ([70, 1], 250),
        ([130, 5], 125),
        ([1030, 3], 14),
        ([31, 33, 35], 31),
        ([16, 64, 3], 33),
        ([130, 7, 140, 2], 13),
        ([4, 3], 1700),
    ],
    ids=str,
)
def test_float32_at_awkward_sizes(backend, sizes, n_rows):
    case = Case(sizes, n_rows, loss=SOFTMAX if sizes[-1] > 1 else LOGISTIC, dtype=np.float32)
    learner, weights, inputs = case.on(backend)
    total, gradient = learner.gradient(weights, 0, n_rows)
    assert float(total) == pytest.approx(case.losses(case.weights).sum(), rel=1e-5)
    for direction in np.random.default_rng(1).normal(size=(3, len(case.weights))):
        expected = case.derivative(case.weights, direction)
        assert to_host(gradient) @ direction == pytest.approx(expected, rel=1e-3)
    for count in (0, n_rows):
        first = inputs._replace(rows=inputs.rows[:count])
        outputs = to_host(kernels.forward(backend, case.network, weights, first))
        np.testing.assert_allclose(outputs, case.outputs(case.weights)[:count], atol=1e-5)


@pytest.mark.parametrize(
    ("sizes", "n_rows", "name", "loss", "dtype"),
    [
        ([64, 64, 64, 10], 101, "relu", SOFTMAX, "f4"),
        ([7, 150, 90, 3], 70, "symmetric", SQUARED, "f4"),  # Its weights stay in global memory.
        ([3, 5, 2], 600, "gaussian", LOGISTIC, "f8"),
        ([64, 1], 700, "identity", LOGISTIC, "f4"),
        ([784, 10], 23, "identity", SOFTMAX, "f4"),
        ([5, 7], 301, "tanh", SQUARED, "f8"),
    ],
    ids=str,
)
def test_kernels_compiled_for_one_network(gpu, monkeypatch, sizes, n_rows, name, loss, dtype):
    monkeypatch.setattr(cuda_body, "_FEW_ROWS", 0)
    monkeypatch.setattr(cuda_body, "Products", None)
    case = Case(sizes, n_rows, name, loss, np.dtype(dtype))
    learner, weights, _ = case.on(resolve(gpu))
    padding = np.delete(np.arange(len(weights)), case.network.places())
    directions = np.random.default_rng(1).normal(size=(2, len(weights)))
    for rows in (slice(1, n_rows), slice(3, 4)):
        total, gradient = map(to_host, learner.gradient(weights, rows.start, rows.stop))
        assert total == pytest.approx(case.losses(case.weights)[rows].sum(), rel=1e-5)
        expected = [case.derivative(case.weights, direction, rows) for direction in directions]
        np.testing.assert_allclose(directions @ gradient, expected, rtol=2e-4)
        assert not gradient[padding].any()


RULES = {
    "adam": kernels.Rule(True, False, 0.9, 0.99, 1e-3, 0.3),
    "momentum": kernels.Rule(False, False, 0.5, 0.0, 0.0, 0.3),
    "nesterov": kernels.Rule(False, True, 0.5, 0.0, 0.0, 0.0),
}


def descend_plainly(case, rule, batch, order, rates):
    weights, mean, square, total = case.weights.copy(), 0, 0, 0
    for step, rate in enumerate(rates):
        rows = order[step * batch : (step + 1) * batch]
        total += case.losses(weights)[rows].sum()
        decay = rule.penalty * weights * case.network.penalised(float)
        gradient = (case.gradient(weights, rows) + decay) / len(rows)
        if rule.is_adam:
            mean, square = 0.9 * mean + 0.1 * gradient, 0.99 * square + 0.01 * gradient**2
            weights -= rate * mean / (np.sqrt(square) + rule.epsilon)
        else:
            mean = 0.5 * mean - rate * gradient
            weights += 0.5 * mean - rate * gradient if rule.is_nesterov else mean
    return total, weights


@pytest.mark.usefixtures("any_path")
@pytest.mark.parametrize(
    ("name", "batch", "n_rows"),
    [
        ("momentum", 1, 5),
        ("adam", 3, 8),
        ("nesterov", 9, 58),
        ("adam", 25, 60),
        ("adam", 2100, 2200),
    ],
)
def test_descent_follows_the_rule(backend, name, batch, n_rows, monkeypatch):
    monkeypatch.setattr(cuda_body, "_STEPS_IN_A_GRAPH", 2)
    case, random = Case([2, 3, 2], n_rows), np.random.default_rng(2)
    order, rates = (
        random.permutation(n_rows).astype(np.int32),
        random.uniform(0, 0.2, -(-n_rows // batch)),
    )
    learner, weights, _ = case.on(backend)
    state = kernels.placed(backend, np.zeros((2, len(weights))))
    total = learner.descend(weights, state, RULES[name], batch, order, rates)
    expected_total, expected = descend_plainly(case, RULES[name], batch, order, rates)
    assert float(total) == pytest.approx(expected_total, rel=1e-6)
    np.testing.assert_allclose(to_host(weights), expected, atol=1e-6)


def test_large_batches_descend_by_the_compiled_kernel(gpu, monkeypatch):
    monkeypatch.setattr(cuda_body, "_FEW_ROWS", 0)
    monkeypatch.setattr(cuda_body, "Products", None)
    test_descent_follows_the_rule(resolve(gpu), "adam", 300, 1900, monkeypatch)


@pytest.mark.usefixtures("any_path")
def test_layers_can_be_updated_before_the_error_passes_through_them(backend):
    case, rule = Case([3, 5, 2], 4), RULES["momentum"]._replace(penalty=0.0, updates_first=True)
    learner, weights, _ = case.on(backend)
    state = kernels.placed(backend, np.zeros((2, len(weights))))
    learner.descend(weights, state, rule, 1, np.arange(4, dtype=np.int32), np.full(4, 0.3))
    first, second = case.network.layers(case.weights)
    (rows, centres, factors), moves = case.inputs, [0, 0]
    for x, wanted, share in zip(
        (rows - centres) * factors, case.wanted, case.targets[2], strict=True
    ):
        hidden = np.tanh(x @ first[:-1] + first[-1])
        error = share * (softmax(hidden @ second[:-1] + second[-1]) - wanted)
        moves[1] = 0.5 * moves[1] - 0.3 * np.outer([*hidden, 1], error)
        second += moves[1]
        moves[0] = 0.5 * moves[0] - 0.3 * np.outer([*x, 1], second[:-1] @ error * (1 - hidden**2))
        first += moves[0]
    np.testing.assert_allclose(to_host(weights), case.weights, atol=1e-12)


def test_a_capture_that_another_thread_breaks_loses_nothing(rig, monkeypatch):
    take_steps, errors = cuda_body._Descent._take_steps, []

    def interrupted(*arguments):
        if rig.cupy.cuda.get_current_stream().is_capturing() and not errors:
            with ThreadPoolExecutor(1) as other:
                errors.append(other.submit(rig.cupy.cuda.Device().synchronize).exception())
        take_steps(*arguments)

    monkeypatch.setattr(cuda_body._Descent, "_take_steps", interrupted)
    test_descent_follows_the_rule(resolve("cuda"), "nesterov", 9, 58, monkeypatch)
    assert "Capture" in str(errors[0])


def test_subnormal_rows_are_scaled_before_they_can_vanish(backend):
    network, levels = kernels.Network.of([1, 1], np.float32, SQUARED), np.arange(5.0)[:, None]
    weights = np.zeros(network.offsets[-1], np.float32)
    weights[0] = 1
    given = np.ldexp(levels, -140), [2.0**-139], [2.0**120]
    inputs = kernels.Inputs(*(backend.asarray(np.array(part, np.float32)) for part in given))
    outputs = kernels.forward(backend, network, kernels.placed(backend, weights), inputs)
    np.testing.assert_array_equal(to_host(outputs), np.ldexp(levels - 2, -20))


def test_threads_do_not_change_a_bit():
    case, results = Case([70, 90, 50, 5], 3000, dtype=np.float32), []
    for n_jobs in (1, 3):
        backend = resolve("cpu", n_jobs)
        learner, weights, _ = case.on(backend)
        state, order = np.zeros((2, len(weights)), np.float32), np.arange(3000, dtype=np.int32)
        total = learner.descend(weights, state, RULES["adam"], 250, order, np.full(12, 0.01))
        results.append((total, weights, *learner.gradient(weights, 0, 3000)))
    np.testing.assert_equal(*results)
