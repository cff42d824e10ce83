"""Ensembles regularise their subset splits. Single trees are exact."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import make_friedman1

from gpuml import BoostClassifier, RandomForestClassifier, RandomForestRegressor

VALUES, SIGNAL = make_friedman1(20_000, 5, noise=3, random_state=0)
CATEGORY = np.random.default_rng(0).integers(0, 200, len(SIGNAL))
PLAIN = pd.DataFrame(VALUES).add_prefix("x")
TABLE = PLAIN.assign(id=pd.Categorical(CATEGORY))
each_model = pytest.mark.parametrize(
    ("kind", "options"),
    [
        (RandomForestRegressor, {"n_estimators": 20}),
        (RandomForestClassifier, {"n_estimators": 30}),
        (RandomForestClassifier, {"n_estimators": 30, "criterion": "entropy"}),
        (BoostClassifier, {"max_depth": 3, "learning_rate": 0.3, "calibrate": False}),
    ],
)


def held_out_score(kind, options, X, signal, **more):
    y = signal if kind is RandomForestRegressor else signal > 14
    model = kind(**options, **more, random_state=0, device="cpu").fit(X[:10_000], y[:10_000])
    return model.score(X[10_000:], y[10_000:]), model.feature_importances_


@each_model
def test_a_column_of_noise_with_many_categories_costs_little(kind, options):
    score, importances = held_out_score(kind, options, TABLE, SIGNAL)
    assert score > held_out_score(kind, options, PLAIN, SIGNAL)[0] - 0.01
    assert importances[-1] < importances.max() * 0.6


@each_model
def test_real_categories_keep_their_value(kind, options):
    signal = SIGNAL + 4 * np.random.default_rng(1).normal(size=200)[CATEGORY]
    score = held_out_score(kind, options, TABLE, signal)[0]
    assert score > held_out_score(kind, options, PLAIN, signal)[0] + 0.05
    assert score > held_out_score(kind, options, TABLE, signal, category_penalty=0.0)[0] - 0.01
