import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import mean_absolute_error, r2_score

from gpuml import RandomForestClassifier, RandomForestRegressor
from tests.support import trees

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(300, 6)).astype(np.float32)
SIGNAL = 2 * X[:, 0] + X[:, 1] + RANDOM.normal(0, 0.3, 300)


def left_out(model, n_rows):
    """(rows, trees), from the documented draws and not from the kernel."""
    mask = np.ones((n_rows, model.n_estimators_), bool)
    for tree, key in enumerate(model.tree_keys_):
        mask[[trees.hashed(key, 3, i) * n_rows >> 64 for i in range(n_rows)], tree] = False
    assert np.array_equal((~mask).sum(axis=0), model.forest_.n_rows[model.forest_.roots])
    return mask


def test_class_outputs_come_from_the_trees_that_left_the_row_out(device):
    y = trees.as_classes(SIGNAL, 5)
    model = RandomForestClassifier(25, max_depth=4, oob_score=True, random_state=0).fit(X, y)
    forest, out = model.forest_, left_out(model, len(X))
    shares = (trees.class_weights(forest) / forest.weight[:, None])[trees.leaves_of(forest, X)]
    expected = (shares * out[..., None]).sum(axis=1) / out.sum(axis=1)[:, None]
    np.testing.assert_allclose(model.oob_decision_function_, expected)
    assert model.oob_score_ == pytest.approx(np.mean(expected.argmax(axis=1) == y))
    assert np.array_equal(model.oob_tree_counts_, out.sum(axis=1))


@pytest.mark.parametrize(("option", "metric"), [(True, r2_score), (mean_absolute_error,) * 2])
def test_rows_that_no_tree_left_out_do_not_count(device, option, metric):
    with pytest.warns(UserWarning, match="no out-of-bag prediction"):
        model = RandomForestRegressor(3, max_depth=4, oob_score=option, random_state=0).fit(
            X, SIGNAL
        )
    out = left_out(model, len(X))
    judged = out.any(axis=1)
    sums = (model.forest_.mean[trees.leaves_of(model.forest_, X)] * out).sum(axis=1)
    expected = sums[judged] / out.sum(axis=1)[judged]
    np.testing.assert_allclose(model.oob_prediction_[judged], expected)
    assert model.oob_score_ == pytest.approx(metric(SIGNAL[judged], expected))
    assert model.oob_error_ == pytest.approx(np.mean((SIGNAL[judged] - expected) ** 2))


def test_no_score_is_made_up_when_no_row_is_left_out(device):
    with pytest.warns(UserWarning, match="there is no score"):
        model = RandomForestClassifier(5, oob_score=True).fit([[0]], [1])
    assert not hasattr(model, "oob_score_")


@pytest.mark.parametrize("kind", [RandomForestClassifier, RandomForestRegressor])
def test_permutation_importances_see_through_noise(device, kind):
    order = np.argsort(SIGNAL)  # As in a file that is sorted by its target.
    y = SIGNAL[order] > 0 if kind is RandomForestClassifier else SIGNAL[order]
    model = kind(30, max_depth=6, oob_importance=True, random_state=0).fit(X[order], y)
    shares = model.oob_importances_
    assert shares.sum() == pytest.approx(1)
    assert shares[0] > 2 * shares[1] > 0.2
    assert shares[2:].max() < 0.025


def test_a_rare_weighted_class_is_judged_too(device):
    y = X[:, 0] > np.sort(X[:, 0])[-9]
    model = RandomForestClassifier(40, class_weight="balanced", oob_importance=True, random_state=0)
    assert model.fit(X, y).oob_tree_counts_[y].min() > 5
    assert model.oob_importances_[0] > 0.7


def test_oob_tol_stops_at_the_first_tree_that_reaches_it(device):
    y, options = SIGNAL > 0, {"max_depth": 2, "max_features": 1, "random_state": 0}
    with pytest.warns(UserWarning, match="no out-of-bag|^$"):
        errors = {
            count: RandomForestClassifier(count, oob_score=True, device="cpu", **options)
            .fit(X, y)
            .oob_error_
            for count in range(10, 60)
        }
    tolerance = min(errors.values())
    expected = min(errors, key=errors.get)
    assert expected > 16, "the stop must lie past the first batch"
    for n_estimators in (None, 100):
        model = RandomForestClassifier(n_estimators, oob_tol=tolerance, **options).fit(X, y)
        assert (model.n_estimators_, model.oob_error_) == (expected, tolerance)
    fixed = RandomForestClassifier(expected, **options).fit(X, y)
    trees.assert_same_forest(model.forest_, fixed.forest_)


def test_the_tree_count_stops_first_or_a_cap_warns():
    noise = np.arange(300) % 2
    assert RandomForestClassifier(40, oob_tol=0.0).fit(X, noise).n_estimators_ == 40
    with pytest.warns(ConvergenceWarning, match="after 1000 trees"):
        RandomForestClassifier(None, max_depth=1, oob_tol=0.0).fit(X, noise)


def test_a_later_fit_drops_stale_diagnostics():
    model = RandomForestRegressor(30, oob_importance=True, random_state=0).fit(X, SIGNAL)
    model.set_params(oob_importance=False).fit(X, SIGNAL)
    assert [name for name in vars(model) if name.startswith("oob") and name.endswith("_")] == []
