"""Inputs that other libraries' trees get wrong."""

import numpy as np
import pandas as pd
import pytest

import gpuml
from gpuml import RandomForestClassifier, RandomForestRegressor
from tests.support.requirements import data_file
from tests.support.trees import assert_same_forest

pytestmark = pytest.mark.usefixtures("device")


def column(values, dtype=np.float32):
    return np.array(values, dtype)[:, None]


def one_tree(kind=RandomForestClassifier, **options):
    return kind(1, bootstrap=False, max_features=None, random_state=0, **options)


def test_defaults_train():
    X, y = column(range(40)), np.repeat([0, 1], 20)
    assert RandomForestClassifier(random_state=0).fit(X, y).score(X, y) == 1


@pytest.mark.parametrize(
    "X", [column([1, 2, 8, 9]) * np.float32(1e-9), 1.7e9 + column(range(4), np.float64)]
)
def test_tiny_gaps_and_huge_offsets(X):
    assert one_tree().fit(X, [0, 0, 1, 1]).predict(X).tolist() == [0, 0, 1, 1]


def test_missingness_is_the_signal():
    X, y = column([1, 1, 1, np.nan, np.nan, np.nan]), [0, 0, 0, 1, 1, 1]
    model = RandomForestClassifier(20, random_state=0).fit(X, y)
    assert model.predict(X).tolist() == y
    assert model.predict(column([-5, 1e30])).tolist() == [0, 0]


@pytest.mark.parametrize(("extra", "answer"), [([], 0), ([np.nan] * 5, 1)])
def test_an_unseen_category_counts_as_missing(extra, answer):
    X, y = column([0, 2, 5] * 10 + extra), [0, 1, 0] * 10 + [1] * len(extra)
    model = one_tree(categorical_features=[0]).fit(X, y)
    assert model.predict(column([0, 2, 5, 3, -1, 99, np.nan])).tolist() == [0, 1, 0] + [answer] * 4


def test_binning_loses_no_rare_positives():
    X = column(range(20_000))
    found = one_tree().fit(X, X[:, 0] >= 19_990).predict(X)
    assert np.flatnonzero(found).tolist() == list(range(19_990, 20_000))


def test_a_value_that_the_sample_of_rows_misses_gets_its_own_bin():
    X = np.zeros((60_000, 3), np.float32)
    X[:, 0], X[[11, 222, 3333], 1], X[:, 2] = np.arange(60_000) % 7, 1, np.arange(60_000) % 256
    X[5, 2] = np.nan
    forest = one_tree().fit(X, X[:, 1] + 2 * np.isnan(X[:, 2])).forest_
    assert forest.feature[forest.feature >= 0].tolist() == [1, 2]


@pytest.mark.parametrize(
    "labels", [[-7, 0, 16_777_217], [-(2**63), 2**53 + 1, 2**63 - 1], ["b", "a", "ü"], [1.0, 5, 9]]
)
def test_any_labels_come_back(labels):
    X, y = column([1, 2, 3, 4, 5, 6] * 5), np.tile(np.repeat(labels, 2), 5)
    predicted = RandomForestClassifier(10, random_state=0).fit(X, y).predict(X)
    np.testing.assert_array_equal(predicted, y, strict=True)


def test_a_continuous_target_is_refused_by_a_classifier():
    with pytest.raises(ValueError, match=r"continuous. y holds 0\.5 in row 0"):
        RandomForestClassifier().fit(column(range(10)), [0.5, 1.5] * 5)


def test_five_thousand_classes(device):
    X, y = column(range(10_000)), np.arange(10_000) // 2
    on_cpu = one_tree(criterion="entropy", device="cpu").fit(X, y)
    assert on_cpu.score(X, y) == 1
    # The emulator would take minutes for the whole tree.
    top, expected = (one_tree(max_depth=1, device=name).fit(X, y) for name in (device, "cpu"))
    assert_same_forest(top.forest_, expected.forest_)
    assert np.array_equal(on_cpu.set_params(device=device).predict(X[::50]), y[::50])


def test_diagnostics_do_not_change_the_model():
    random = np.random.default_rng(0)
    X, y = random.normal(size=(200, 5)).astype(np.float32), random.integers(0, 2, 200)
    plain = RandomForestClassifier(20, random_state=1).fit(X, y)
    judged = RandomForestClassifier(20, random_state=1, oob_importance=True).fit(X, y)
    assert_same_forest(plain.forest_, judged.forest_)
    assert 0.38 < judged.oob_error_ < 0.62
    assert not hasattr(plain, "oob_error_")


def test_a_wrong_width_names_both():
    model = one_tree().fit(np.eye(3), [0, 1, 1])
    with pytest.raises(ValueError, match=r"X has 2 features.* expecting 3"):
        model.predict(np.ones((1, 2)))


def test_an_outlier_costs_the_other_targets_nothing():
    X, y = column(range(50)), np.append(np.linspace(0, 1e-3, 49), 1e30)
    assert np.array_equal(one_tree(RandomForestRegressor).fit(X, y).predict(X), y)


def test_more_categories_than_bins_are_still_told_apart():
    random = np.random.default_rng(0)
    names = np.array([f"place {number}" for number in range(600)])
    X, y = pd.DataFrame({"place": np.tile(names, 2)}), np.tile(random.integers(0, 2, 600), 2)
    assert one_tree().fit(X, y).score(X, y) == 1


@pytest.mark.filterwarnings("ignore:.*above the table")
def test_adult_from_raw_files_to_a_reloaded_model(device, tmp_path):
    train, test = (gpuml.TrainData.from_file(data_file(f"adult.{end}")) for end in ("data", "test"))
    model = RandomForestClassifier(20, max_depth=12, random_state=0, device="cpu").fit(train)
    gpuml.save(model.set_params(device=device), tmp_path / "adult.gpuml")
    predicted = gpuml.load(tmp_path / "adult.gpuml").predict(test)
    assert np.array_equal(predicted, model.predict(test))
    assert np.mean(predicted + "." != test.y) <= 0.14


def test_infinity_is_found_at_the_end_of_a_large_table():
    X = np.zeros((3000, 400), np.float32)
    X[::2, 7] = 1
    model = one_tree(n_jobs=3, device="cpu").fit(X[:10], X[:10, 7])
    assert np.array_equal(model.predict(X), X[:, 7])
    X[-1, -1] = np.inf
    with pytest.raises(ValueError, match=r"infinity .* row 2999"):
        model.predict(X)


@pytest.mark.parametrize("kind", [gpuml.DecisionTreeClassifier, gpuml.BoostClassifier])
def test_balancing_weights_whose_sum_overflows_is_refused(kind):
    X, y = np.arange(300.0)[:, None], np.arange(300) // 150
    with pytest.raises(ValueError, match="sample_weight"):
        kind(class_weight="balanced").fit(X, y, np.full(300, 1e307))
