"""The neighbour and Gaussian workloads written in PyTorch, as fast as it goes without kernels."""

from contextlib import contextmanager

import torch

_PRODUCT_CELLS = 2**30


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
