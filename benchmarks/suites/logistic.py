"""Multinomial and binary logistic regression with C=1, to the same objective."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import logsumexp
from sklearn import linear_model

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal
from gpuml.runtime.backend import to_host

_TOLERANCE = 1e-3  # of the objective, which is the mean loss with its share of the penalty
_MAX_ITER = 5000


def _quality(data, model):
    coef = to_host(model.coef_).astype(float).reshape(-1, data.X.shape[1])
    scores = data.X @ coef.T + to_host(model.intercept_)
    if len(coef) == 1:
        scores = np.column_stack([np.zeros(len(scores)), scores])
    losses = logsumexp(scores, axis=1) - scores[np.arange(len(scores)), data.y]
    return -(losses.sum() + np.square(coef).sum() / 2) / len(losses)


class _Centred:
    """A peer on centred columns. The intercept has no penalty, so the objective stays the same."""

    def __init__(self, make):
        self._model = make()

    def fit(self, X, y):
        mean = X.mean(axis=0)
        self._model.fit(X - mean, y)
        self.coef_ = to_host(self._model.coef_).reshape(-1, X.shape[1])
        self.intercept_ = to_host(self._model.intercept_) - self.coef_ @ to_host(mean)


def _race(context, makers, data, place=np.asarray):
    X, y = place(data.X), place(data.y)
    makers = makers | {f"{name}, centred": partial(_Centred, make) for name, make in makers.items()}

    def fitted(name, make):
        model = make()
        model.fit(*context.given(name, X, y))
        return model

    ours, *peers = (
        Contender(name, partial(fitted, name, make), partial(_quality, data))
        for name, make in ({"gpuml": gpuml.LogisticRegression} | makers).items()
    )
    return context.race(ours, peers, _TOLERANCE)


def _fashion(n_rows):
    data = datasets.fashion_mnist().head(n_rows, 0)
    return data._replace(X=data.X / 255)


def _on_cpu(name, load, solvers, context):
    data = load()
    makers = {
        f"scikit-learn, {solver}": partial(
            linear_model.LogisticRegression, solver=solver, max_iter=_MAX_ITER
        )
        for solver in solvers
    }
    if context.has("sklearnex"):
        from sklearnex.linear_model import LogisticRegression

        for solver in ("lbfgs", "newton-cg"):
            makers[f"intelex, {solver}"] = partial(
                LogisticRegression, solver=solver, max_iter=_MAX_ITER
            )
    if context.has("torch"):
        makers["PyTorch L-BFGS"] = partial(_TorchLogistic, replace(context, peer_device="cpu"))
    yield name, _race(context, makers, data.head(context.size(len(data.X))))


class _TorchLogistic:
    def __init__(self, context):
        self._context = context

    def fit(self, X, y):
        import torch

        from benchmarks.torch_peers import tensor

        X, y = tensor(self._context, X), tensor(self._context, y).long()
        n_outputs = int(y.max()) + 1 if y.max() > 1 else 1
        layer, functional = (
            torch.nn.Linear(X.shape[1], n_outputs, device=X.device),
            torch.nn.functional,
        )
        torch.nn.init.zeros_(layer.weight)
        optimiser = torch.optim.LBFGS(
            layer.parameters(),
            max_iter=_MAX_ITER,
            tolerance_grad=1e-4,
            history_size=10,
            line_search_fn="strong_wolfe",
        )

        def objective():
            optimiser.zero_grad()
            if n_outputs == 1:
                loss = functional.binary_cross_entropy_with_logits(layer(X)[:, 0], y.float())
            else:
                loss = functional.cross_entropy(layer(X), y)
            loss = loss + layer.weight.square().sum() / (2 * len(X))
            loss.backward()
            return loss

        optimiser.step(objective)
        self.coef_, self.intercept_ = (part.detach().cpu().numpy() for part in layer.parameters())


class _FlashLibLogistic:
    def fit(self, X, y):
        import torch
        from flashlib.applications.logistic_regression import LogisticRegression

        X, y = torch.as_tensor(X, device="cuda"), torch.as_tensor(y, device="cuda").float()
        model = LogisticRegression(max_iter=_MAX_ITER).fit(X, y)
        fitted = model.coef_, model.intercept_
        self.coef_, self.intercept_ = (torch.as_tensor(part).cpu().numpy() for part in fitted)


def _on_gpu(label, load, context):
    data = load() if context.scale == 1 else datasets.tall(context.size(500_000, 60), 1)
    makers = {}
    if context.has("torch"):
        makers["PyTorch L-BFGS"] = partial(_TorchLogistic, context)
    if context.has("flashlib") and data.y.max() == 1:  # It takes two classes only.
        makers["FlashLib"] = _FlashLibLogistic
    if context.has("cuml"):
        import cuml

        makers["cuML"] = partial(cuml.LogisticRegression, max_iter=_MAX_ITER)
    for origin, place in context.origins():
        yield f"Logistic fit, {label}, {origin} arrays", _race(context, makers, data, place)


_QUALITY = (
    " Each peer also runs on centred columns, with the centring timed. Quality is minus the "
    "objective for each row."
)


def _cpu_benchmark(label, method, load, solvers):
    name = f"Logistic fit, {label}"
    goals = {name: Goal(method + _QUALITY, target=2)}
    return Benchmark("cpu", goals, partial(_on_cpu, name, load, solvers))


def _gpu_benchmark(label, method, load):
    goal = Goal(method + _QUALITY, target=2)
    goals = {f"Logistic fit, {label}, {origin} arrays": goal for origin in ("device", "host")}
    return Benchmark("cuda", goals, partial(_on_gpu, label, load))


BENCHMARKS = [
    _cpu_benchmark(
        "Fashion-MNIST",
        "20k rows with pixels from 0 to 1, to convergence.",
        partial(_fashion, 20_000),
        ["lbfgs", "newton-cg"],
    ),
    _cpu_benchmark(
        "letter",
        "16k unscaled rows, 26 classes.",
        datasets.letter,
        ["lbfgs", "newton-cg", "newton-cholesky"],
    ),
    _cpu_benchmark(
        "tall", "500k rows.", partial(datasets.tall, 500_000), ["lbfgs", "newton-cholesky"]
    ),
    _gpu_benchmark("Fashion-MNIST", "60k rows with pixels from 0 to 1.", partial(_fashion, 60_000)),
    _gpu_benchmark("tall", "2M rows of 64 columns.", partial(datasets.tall, 2_000_000, 1, 64)),
]
