"""Workloads written in PyTorch, as fast as it goes without kernels."""

from contextlib import contextmanager
from itertools import pairwise

import torch

_PRODUCT_CELLS = 2**30
BATCH = 200


def tensor(context, array):
    return torch.from_dlpack(*context.given("PyTorch", array)).to(context.peer_device)


@contextmanager
def _tensor_cores(allowed):
    before = torch.backends.cuda.matmul.allow_tf32
    torch.backends.cuda.matmul.allow_tf32 = allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


def nearest(context, rows, squares, queries, k, tf32):
    with _tensor_cores(tf32):
        scores = (
            torch.addmm(squares, chunk, rows.T, alpha=-2)
            for chunk in tensor(context, queries).split(max(_PRODUCT_CELLS // len(rows), 1))
        )
        return torch.cat([part.topk(k, largest=False).indices for part in scores])


def lloyd(context, X, centres, n_steps):
    X, centres = tensor(context, X), tensor(context, centres)
    ones = torch.ones_like(X[:, 0])
    for _ in range(n_steps):
        labels = torch.addmm(centres.square().sum(1), X, centres.T, alpha=-2).argmin(1)
        counts = torch.zeros_like(centres[:, 0]).index_add_(0, labels, ones)[:, None]
        sums = torch.zeros_like(centres).index_add_(0, labels, X)
        centres = torch.where(counts > 0, sums / counts, centres)
    return centres


def class_covariances(context, X, y):
    X, y = tensor(context, X), tensor(context, y)
    return torch.stack([torch.cov(X[y == label].T) for label in y.unique()])


class Trainer:
    """A perceptron. On a GPU a step is a CUDA graph, compiled first if asked; both happen once,
    outside the timing."""

    def __init__(self, context, sizes, solver, n_epochs, is_compiled=False):
        self._context, self._device = context, context.peer_device
        self._sizes, self._solver, self._n_epochs = sizes, solver, n_epochs
        self._is_compiled, self._step = is_compiled, None

    def fit(self, X, y):
        X, y = tensor(self._context, X), tensor(self._context, y).long()
        if self._step is None:
            self._step = self._captured(X, y)
        self._restart()
        if self._solver == "rprop":
            self._X.copy_(X)
            self._y.copy_(y)
        for _ in range(self._n_epochs):
            if self._solver == "rprop":
                self._step()
                continue
            order = torch.randperm(len(X), device=self._device)
            for rows in order[: len(X) // BATCH * BATCH].view(-1, BATCH):
                torch.index_select(X, 0, rows, out=self._X)
                torch.index_select(y, 0, rows, out=self._y)
                self._step()
        return self

    def predict(self, X):
        with torch.no_grad():
            return self._network(torch.as_tensor(X, device=self._device)).argmax(1).cpu().numpy()

    def _captured(self, X, y):
        nn, count = torch.nn, len(X) if self._solver == "rprop" else BATCH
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

    def _restart(self):
        for layer in self._network[::2]:
            torch.nn.init.xavier_uniform_(layer.weight)
            torch.nn.init.zeros_(layer.bias)
        for state in self._optimiser.state.values():
            for name, values in state.items():
                values.fill_(0.1 if name == "step_size" else 0)
