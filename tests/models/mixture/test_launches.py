"""Budgets for what a fit asks of a GPU."""

import numpy as np
import pytest

from gpuml import GaussianMixture, KMeans, NormalBayesClassifier, VariationalPCA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")

X = np.random.default_rng(0).normal(size=(600, 4)).astype(np.float32)


def cost(emulated, model):
    emulated.counters.reset()
    model.set_params(device="cuda").fit(X * np.float32([9, 1, 1, 1]), np.arange(len(X)) % 3)
    return np.array([emulated.counters.launches, emulated.counters.synchronisations])


@pytest.mark.parametrize(
    ("model", "budget"),
    [
        (KMeans(5, tol=0, random_state=0), [37, 1]),
        (GaussianMixture(3, covariance_type="diag", tol=0, random_state=0), [29, 1]),
        (GaussianMixture(3, tol=0, random_state=0), [41, 3]),
    ],
)
def test_an_iteration(emulated, model, budget):
    _, two, three = (cost(emulated, model.set_params(max_iter=count)) for count in (1, 2, 3))
    assert (three > two).all()
    assert (three - two <= budget).all(), three - two


@pytest.mark.parametrize(
    ("model", "budget"), [(NormalBayesClassifier(), [50, 13]), (VariationalPCA(2), [170, 13])]
)
def test_a_fit_in_one_pass(emulated, model, budget):
    spent = cost(emulated, model)
    assert (spent <= budget).all(), spent
