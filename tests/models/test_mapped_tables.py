"""A fit on a memory-mapped table holds neither the table nor a converted copy."""

import tracemalloc

import numpy as np
import pytest
from sklearn.base import clone

import gpuml
from tests.support.sources import mapped

MODELS = [
    gpuml.GaussianMixture(2, covariance_type="diag", random_state=0),
    gpuml.KMeans(2, random_state=0),
    gpuml.LinearRegression(),
    gpuml.LogisticRegression(),
    gpuml.MLPClassifier(4, max_iter=1),
    gpuml.NormalBayesClassifier(),
    gpuml.PCA(2),
    gpuml.VariationalPCA(2),
]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("model", MODELS, ids=lambda model: type(model).__name__)
def test_peak_memory_stays_far_below_the_table(model, tmp_path):
    y = np.arange(500_000) % 2
    noise = np.random.default_rng(0).integers(0, 50, (len(y), 16), np.uint8)
    X = mapped(tmp_path, noise + (40 * y[:, None]).astype(np.uint8))
    model = clone(model).fit(X[:999], y[:999])  # Compiling takes memory too.
    tracemalloc.start()
    with gpuml.use_memory_budget("2MB"):
        model.fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.2 * X.nbytes  # As float32 it takes four times that.
