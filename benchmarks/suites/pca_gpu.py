"""Variational PCA and image reconstruction on a GPU. The limit is set for an H100."""

from functools import partial

import numpy as np

import gpuml
from benchmarks.harness import Benchmark, Contender, Goal
from benchmarks.suites.pca_speed import TOLERANCE, captured_share, fitted, image_factors
from gpuml.kernels.linalg.reconstruct import reconstruct

_MOST_ITERATIONS = 256


def _reconstruction(context):
    backend = context.backend
    left, right, mean = map(backend.asarray, image_factors(context.size(10_000, 40), 32))
    fused = partial(reconstruct, backend, left, right, mean, 0, np.uint8)
    finish = backend.xp.ElementwiseKernel(
        "float32 value, float32 mean",
        "uint8 level",
        "level = __float2uint_rn(fminf(fmaxf(value + mean, 0.f), 255.f))",
    )
    peers = [Contender("cuBLAS and one pass", lambda: finish(left.T @ right, mean[:, None]))]
    yield "PCA reconstruction, device arrays", context.race(Contender("gpuml", fused), peers)


def _plain_equations(xp, rows, start, noise_var, n_iter):
    """The update equations on the whole data, from random scores, with the true noise level."""
    Y, X = xp.asarray(rows).T, start
    (D, N), b, identity = Y.shape, 1 / noise_var, xp.eye(len(X), dtype=X.dtype)
    W, C_x, totals = xp.zeros((len(X), D), X.dtype), identity, Y.sum(axis=1)
    for _ in range(n_iter):
        m = b / (N * b + 1) * (totals - W.T @ X.sum(axis=1))
        centred = Y - m[:, None]
        C_w = xp.linalg.inv(b * (X @ X.T + N * C_x) + identity)
        W = b * C_w @ (X @ centred.T)
        C_x = xp.linalg.inv(b * (W @ W.T + D * C_w) + identity)
        X = (b * C_x @ W) @ centred
    return W


def _flashlib(xp, rows, count):
    import torch
    from flashlib.primitives.pca import flash_pca

    tensor = torch.from_dlpack(xp.asarray(rows))
    return flash_pca(tensor - tensor.mean(dim=0), K=count)[1].T


def _fit(context):
    xp, random = context.backend.xp, np.random.default_rng(0)
    n_rows, n_columns, count = context.size(200_000, 60), context.size(784, 12), context.size(64, 3)
    # The signal falls off as a photograph's does, over noise of variance 1.
    basis = np.linalg.qr(random.normal(size=(n_columns, n_columns)))[0]
    deviations = np.hypot(1, 300 / np.arange(1, n_columns + 1))
    X = random.standard_normal((n_rows, n_columns), np.float32) @ np.float32(
        deviations[:, None] * basis
    )
    start = xp.asarray(random.standard_normal((count, n_rows), np.float32))
    quality, make = captured_share(X), partial(gpuml.VariationalPCA, count)

    # The peer gets the fewest iterations that bring it level, and no test for convergence.
    on_device = xp.asarray(X)
    goal, n_iter = quality(fitted(make, on_device)) - TOLERANCE, 1
    while n_iter < _MOST_ITERATIONS:
        if quality(_plain_equations(xp, on_device, start, 1.0, n_iter)) >= goal:
            break
        n_iter += 1 + n_iter // 4

    def race(rows, peers):
        ours = Contender("gpuml", partial(fitted, make, rows), quality)
        return context.race(ours, [Contender(*peer, quality) for peer in peers], TOLERANCE)

    for origin, rows in (("device", on_device), ("host", X)):
        plain = partial(_plain_equations, xp, rows, start, 1.0, n_iter)
        yield f"PCA fit, {origin} arrays", race(rows, [("plain CuPy", plain)])
    others = [("FlashLib", partial(_flashlib, xp, on_device, count))] * context.has("flashlib")
    yield "PCA fit, beside FlashLib", race(on_device, others)


_FIT = "200k x 784 with a falling spectrum, 64 components. Quality is the variance in their span."
BENCHMARKS = [
    Benchmark(
        "cuda",
        {
            "PCA reconstruction, device arrays": Goal(
                "10,000 x 10,000 bytes at rank 32, left on the device.", target=2, limit=0.0002
            )
        },
        _reconstruction,
    ),
    Benchmark(
        "cuda",
        {
            "PCA fit, device arrays": Goal(_FIT, target=2),
            "PCA fit, host arrays": Goal(_FIT),
            "PCA fit, beside FlashLib": Goal(_FIT, is_variant=True),
        },
        _fit,
    ),
]
