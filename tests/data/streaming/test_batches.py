"""Batches as readers really give them."""

import io

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score

import gpuml
from gpuml import TrainData
from tests.support.clusters import clusters
from tests.support.sources import batches

X, Y = clusters()
SCORED = [
    name
    for name in gpuml.ESTIMATOR_MODULES
    if name != "DepthForest" and hasattr(getattr(gpuml, name), "score")
]
RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("budget", [10_000, "1GB"])
@pytest.mark.parametrize("declared", [None, ["doors"]])
@pytest.mark.parametrize(
    ("early", "late"),
    [
        (["2", "3", "10"], ["2", "3", "more"]),
        (["2", "3", "10", ""], ["2", "3", "more", ""]),
        (["01", "02"], ["01", "02", "x"]),
        (["0.5", "2"], ["0.5", "x"]),
        (["True", "False"], ["True", "maybe"]),
    ],
)
def test_a_column_that_turns_into_text_is_text(early, late, declared, budget):
    cells = [*RANDOM.choice(early, 120), *RANDOM.choice(late, 120)]
    text = pd.DataFrame({"doors": cells, "x": X[:, 0], "y": Y}).to_csv(index=False)
    whole = TrainData(pd.read_csv(io.StringIO(text)), "y")
    expected = gpuml.DecisionTreeClassifier(random_state=0).fit(whole)
    data = TrainData.from_batches(
        lambda: pd.read_csv(io.StringIO(text), chunksize=60), "y", categorical=declared
    )
    for given in (data, data.subset()):
        with gpuml.use_memory_budget(budget):
            model = gpuml.DecisionTreeClassifier(random_state=0).fit(given)
            assert model.columns_.categories[0].tolist() == sorted({*early, *late} - {""})
            assert model.apply(given).tolist() == expected.apply(whole).tolist()


@pytest.mark.parametrize("name", SCORED)
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_a_score_pairs_each_row_with_its_own_response(name):
    model, y = getattr(gpuml, name)(), Y % 2
    weights = RANDOM.random(len(X))
    expected = model.fit(X, y).score(X, y, weights)
    assert model.score(batches(X, y, weights)) == pytest.approx(expected)

    def shuffled():
        order = RANDOM.permutation(len(X))
        yield X[order], y[order], weights[order]

    used_up = iter([(X, y, weights)])
    for read in (shuffled, lambda: used_up):
        with pytest.raises(ValueError, match="changed between two passes"):
            model.score(TrainData.from_batches(read))


def test_later_batches_that_change_places_are_noticed():
    parts = [(X[start : start + 80], Y[start : start + 80]) for start in (0, 80, 160)]

    def read():
        parts[1:] = parts[:0:-1]
        return list(parts)

    with pytest.raises(ValueError, match="changed between two passes"):
        gpuml.DecisionTreeClassifier().fit(TrainData.from_batches(read))


def test_passes_may_be_cut_differently():
    def read():
        cut = RANDOM.integers(1, len(X))
        return [(X[:cut], Y[:cut]), (X[cut:], Y[cut:])]

    model = gpuml.NormalBayesClassifier().fit(TrainData.from_batches(read))
    np.testing.assert_allclose(model.means_, [X[label == Y].mean(axis=0) for label in range(3)])


def test_a_score_of_several_targets():
    model = gpuml.KNeighborsRegressor().fit(X, X[:, :2])
    expected = r2_score(X[:, :2], model.predict(X))
    assert model.score(batches(X, X[:, :2])) == model.score(X, X[:, :2]) == pytest.approx(expected)
