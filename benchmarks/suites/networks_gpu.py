"""Multilayer perceptrons on a GPU, beside PyTorch in float32. The limit is set for an H100."""

from functools import partial
from itertools import pairwise

import numpy as np

import gpuml
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.suites.networks import quietly
from gpuml.runtime.backend import to_host

_TOLERANCE = 0.015
_BATCH = 200


class _TorchTrainer:
    """One step as a CUDA graph, compiled first if asked. Both happen once, outside the timing."""

    def __init__(self, context, sizes, solver, n_epochs, is_compiled):
        self._context, self._device = context, context.peer_device
        self._sizes, self._solver, self._n_epochs = sizes, solver, n_epochs
        self._is_compiled, self._step = is_compiled, None

    def fit(self, X, y):
        import torch

        from benchmarks.torch_peers import tensor

        X, y = tensor(self._context, X), tensor(self._context, y).long()
        if self._step is None:
            self._step = self._captured(torch, X, y)
        self._restart(torch)
        if self._solver == "rprop":
            self._X.copy_(X)
            self._y.copy_(y)
        for _ in range(self._n_epochs):
            if self._solver == "rprop":
                self._step()
                continue
            order = torch.randperm(len(X), device=self._device)
            for rows in order[: len(X) // _BATCH * _BATCH].view(-1, _BATCH):
                torch.index_select(X, 0, rows, out=self._X)
                torch.index_select(y, 0, rows, out=self._y)
                self._step()
        return self

    def predict(self, X):
        import torch

        with torch.no_grad():
            return self._network(torch.as_tensor(X, device=self._device)).argmax(1).cpu().numpy()

    def _captured(self, torch, X, y):
        nn, count = torch.nn, len(X) if self._solver == "rprop" else _BATCH
        layers = [part for pair in pairwise(self._sizes) for part in (nn.Linear(*pair), nn.ReLU())]
        self._network = nn.Sequential(*layers[:-1]).to(self._device)
        has_graphs = self._device == "cuda"
        self._X, self._y, weights = X[:count].clone(), y[:count].clone(), self._network.parameters()
        if self._solver == "rprop":
            self._optimiser = torch.optim.Rprop(weights, lr=0.1, capturable=has_graphs)
        else:
            self._optimiser = torch.optim.Adam(weights, fused=True, capturable=has_graphs)

        def loss(rows, labels):
            return nn.functional.cross_entropy(self._network(rows), labels)

        if self._is_compiled:
            loss = torch.compile(loss, backend="inductor" if has_graphs else "eager")

        def step():
            self._optimiser.zero_grad()
            loss(self._X, self._y).backward()
            self._optimiser.step()

        if not has_graphs:
            return step
        torch.cuda.synchronize()
        with torch.cuda.stream(torch.cuda.Stream()):
            for _ in range(3):
                step()
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            step()
        return graph.replay

    def _restart(self, torch):
        for layer in self._network[::2]:
            torch.nn.init.xavier_uniform_(layer.weight)
            torch.nn.init.zeros_(layer.bias)
        for state in self._optimiser.state.values():
            for name, tensor in state.items():
                tensor.fill_(0.1 if name == "step_size" else 0)


def _clusters(n_rows, n_columns, n_classes):
    """Standardised rows about three centres for each class."""
    random = np.random.default_rng(0)
    centres = random.normal(0, 3 / n_columns**0.5, (3 * n_classes, n_columns)).astype(np.float32)
    chosen = np.arange(n_rows) % len(centres)
    X = centres[chosen] + random.standard_normal((n_rows, n_columns), np.float32)
    return X / X.std(axis=0), (chosen % n_classes).astype(np.int32)


def _run(label, sizes, solver, n_rows, n_epochs, context):
    n_rows, n_epochs = context.size(n_rows, _BATCH), context.size(n_epochs)
    sizes = [context.size(size, 8) for size in sizes] if context.scale < 0.01 else sizes
    X, y = _clusters(n_rows + min(n_rows, 20_000), sizes[0], sizes[-1])
    models = {"gpuml": gpuml.MLPClassifier(sizes[1:-1], solver=solver, max_iter=n_epochs)}
    models["gpuml"].set_params(tol=0, alpha=0, n_iter_no_change=n_epochs, random_state=0)
    if context.has("torch"):
        for name, is_compiled in (("PyTorch, graph", False), ("PyTorch, compiled graph", True)):
            models[name] = _TorchTrainer(context, sizes, solver, n_epochs, is_compiled)

    def quality(model):
        return np.mean(to_host(model.predict(X[n_rows:])) == y[n_rows:])

    for origin, place in context.origins():
        data = place(X[:n_rows]), place(y[:n_rows])
        ours, *peers = (
            Contender(name, partial(quietly, model.fit, *data), quality)
            for name, model in models.items()
        )
        result = context.race(ours, peers, _TOLERANCE)
        yield f"MLP {label}, {origin} arrays", result
        if solver == "rprop" and origin == "device":
            yield "MLP RPROP, one epoch", {"seconds": result["seconds"] / n_epochs}


def _benchmark(label, sizes, solver, n_rows, n_epochs):
    method = f"{'-'.join(map(str, sizes))} with ReLU, {n_epochs} epochs of {n_rows:,} rows"
    method += "." if solver == "rprop" else f" in batches of {_BATCH}."
    goals = {
        f"MLP {label}, {origin} arrays": Goal(method, target=2) for origin in ("device", "host")
    }
    if solver == "rprop":
        goals["MLP RPROP, one epoch"] = Goal("That fit from device arrays, per epoch.", limit=0.003)
    return Benchmark("cuda", goals, partial(_run, label, sizes, solver, n_rows, n_epochs))


BENCHMARKS = [
    _benchmark("RPROP", (64, 64, 64, 10), "rprop", 1_000_000, 100),
    _benchmark("Adam, small", (64, 64, 64, 10), "adam", 200_000, 5),
    _benchmark("Adam, wide", (784, 256, 10), "adam", 60_000, 5),
]
