"""Variational PCA and image reconstruction on the CPU."""

from functools import partial

import numpy as np
from sklearn.decomposition import PCA

import gpuml
from benchmarks import datasets
from benchmarks.harness import Benchmark, Contender, Goal, Unavailable
from gpuml.kernels.linalg.reconstruct import reconstruct
from gpuml.runtime.backend import to_host

TOLERANCE = 1e-3


def captured_share(X):
    """A quality: the share of some rows' variance that lies in the span of the given components."""
    centred = X[:5000] - X.mean(axis=0, dtype=np.float64)

    def share(components):
        rows = to_host(getattr(components, "components_", components))
        basis, _ = np.linalg.qr(rows[rows.any(axis=1)].T.astype(np.float64))
        return np.sum((centred @ basis) ** 2) / np.sum(centred**2)

    return share


def image_factors(side, rank):
    """Factors and a mean whose product is clamped at both ends."""
    random = np.random.default_rng(0)
    left, right = random.standard_normal((2, rank, side), np.float32) * (60**2 / rank) ** 0.25
    return left, right, random.uniform(64, 192, side).astype(np.float32)


def fitted(make, X):
    return make().fit(X)


def _camera(context):
    if not context.has("skimage"):
        raise Unavailable("scikit-image is not installed")
    from skimage.data import camera

    X = camera().T.astype(np.float64)
    tight = {"noise_std": 31, "weight_prior_var": 0.1, "mean_prior_var": 1}

    def psnr(restored):
        return 10 * np.log10(255**2 / np.mean((restored - X) ** 2))

    def race(call, restored, rank_of):
        rank = rank_of(call())

        def truncated(factors):
            left, values, right = factors
            return psnr(left[:, :rank] * values[:rank] @ right[:rank])

        ours = Contender("gpuml", call, lambda result: psnr(restored(result)))
        return context.race(ours, [Contender("NumPy SVD", partial(np.linalg.svd, X), truncated)])

    for name, settings in (("PCA fit, camera", {}), ("PCA fit, camera, fixed priors", tight)):
        fit = partial(fitted, partial(gpuml.VariationalPCA, 256, **settings), X)
        yield (
            name,
            race(fit, lambda m: m.inverse_transform(m.transform(X)), lambda m: m.effective_rank_),
        )
    compress = partial(gpuml.compress_image, camera(), 256)
    yield "PCA compression, camera", race(compress, lambda c: c.reconstruct().T, lambda c: c.rank)


def _race_fits(context, X, count):
    makers = {"gpuml": gpuml.VariationalPCA} | every_peer(context)
    ours, *peers = (
        Contender(name, partial(fitted, partial(make, count), X), captured_share(X))
        for name, make in makers.items()
    )
    return context.race(ours, peers, TOLERANCE)


def every_peer(context):
    makers = {"scikit-learn": PCA}
    if context.has("sklearnex"):
        from sklearnex.decomposition import PCA as IntelPCA

        makers["intelex"] = IntelPCA
    return makers


def _fashion(context):
    X = datasets.fashion_mnist().X[: context.size(60_000)]
    yield "PCA fit, Fashion-MNIST", _race_fits(context, X, 64)
    yield "PCA fit, Fashion-MNIST, fractions", _race_fits(context, X / 255, 64)


def _tall(context):
    X = datasets.tall(context.size(500_000)).X
    yield "PCA fit, tall", _race_fits(context, X, 8)


def _reconstruction(context):
    left, right, mean = image_factors(context.size(4096, 64), 32)

    def with_numpy():
        values = left.T @ right
        values += mean[:, None] + 0.5
        return np.clip(values, 0, 255, out=values).astype(np.uint8)

    fused = partial(reconstruct, context.backend, left, right, mean, 0, np.uint8)
    yield (
        "PCA reconstruction",
        context.race(Contender("gpuml", fused), [Contender("NumPy", with_numpy)]),
    )


_CAMERA = (
    "scikit-image's 512 x 512 `camera` with up to 256 components, beside one SVD of it. Quality is "
    "the PSNR in dB, with the SVD cut to the rank that gpuml keeps."
)
_FIXED = "The same fit with `noise_std=31, weight_prior_var=0.1, mean_prior_var=1`."
_COMPRESSION = "`compress_image` at rank 256, beside the same SVD. Its PSNR includes quantisation."
_FASHION = "60k rows, 64 components. Quality is the share of variance in their span."
BENCHMARKS = [
    Benchmark(
        "cpu",
        {
            "PCA fit, camera": Goal(_CAMERA, target=0.5),
            "PCA fit, camera, fixed priors": Goal(_FIXED, target=0.5, is_variant=True),
            "PCA compression, camera": Goal(_COMPRESSION, target=0.5, is_variant=True),
        },
        _camera,
    ),
    Benchmark(
        "cpu",
        {
            "PCA fit, Fashion-MNIST": Goal(_FASHION, target=2, is_variant=True),
            "PCA fit, Fashion-MNIST, fractions": Goal(
                "The same divided by 255, which rules out integer products.", target=2
            ),
        },
        _fashion,
    ),
    Benchmark("cpu", {"PCA fit, tall": Goal("500k rows, 8 components.")}, _tall),
    Benchmark(
        "cpu",
        {
            "PCA reconstruction": Goal(
                "4096 x 4096 bytes at rank 32. NumPy adds and clips in place.", target=2
            )
        },
        _reconstruction,
    ),
]
