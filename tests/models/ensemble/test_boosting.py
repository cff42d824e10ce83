import queue
import threading
from concurrent.futures import CancelledError

import numpy as np
import pytest
from scipy.optimize import minimize
from sklearn.datasets import load_digits, load_wine, make_classification, make_hastie_10_2
from sklearn.ensemble import AdaBoostClassifier
from sklearn.metrics import balanced_accuracy_score, log_loss
from sklearn.tree import DecisionTreeRegressor
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuml
from gpuml import BoostClassifier
from gpuml.kernels.trees.adaboost.cpu import Rounds
from gpuml.models.ensemble.calibration import fit_calibration, hold_out
from gpuml.runtime.backend import resolve
from tests.support import trees

X, SIGNAL, WEIGHTS = trees.few_valued()
Y = SIGNAL > 0.9
each_variant = pytest.mark.parametrize("variant", ["discrete", "real", "logit", "gentle"])


def direct_scores(variant, n_rounds, rate):
    """The published algorithms, in float64 on scikit-learn's trees."""
    signs, total, weights = 2.0 * Y - 1, np.zeros(len(Y)), WEIGHTS.copy()
    for _ in range(n_rounds):
        responses = signs
        if variant == "logit":
            share = 1 / (1 + np.exp(-total))
            weights = WEIGHTS * share * (1 - share)
            responses = np.clip((Y - share) / (share * (1 - share)), -10, 10)
        step = (
            DecisionTreeRegressor(max_depth=2, min_samples_leaf=20)
            .fit(X, responses, weights)
            .predict(X)
        )
        if variant == "discrete":
            error = np.average(np.sign(step) != signs, weights=weights)
            step = np.sign(step) * np.log((1 - error) / error)
        elif variant == "real":
            step = np.arctanh(np.clip(step, -1 + 2e-5, 1 - 2e-5))
        total += rate * step
        weights = weights * np.exp(-signs * rate * step / (2 if variant == "discrete" else 1))
    return total


@each_variant
@pytest.mark.parametrize("rate", [1.0, 0.4])
def test_scores_follow_the_published_algorithms(device, variant, rate):
    model = BoostClassifier(variant, 8, 2, 1.0, rate, min_samples_leaf=20, calibrate=False)
    model.fit(X, Y, WEIGHTS)
    expected = direct_scores(variant, 8, rate)
    np.testing.assert_allclose(model.decision_function(X), expected, atol=2e-4)
    log_odds = expected * (2 if variant in ("real", "gentle") else 1)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], 1 / (1 + np.exp(-log_odds)), atol=1e-4)


@each_variant
def test_deep_trees_give_calibrated_probabilities(variant):
    rows, y = make_classification(20_000, flip_y=0.3, random_state=0)
    model = BoostClassifier(variant, max_depth=6, device="cpu").fit(rows[:10_000], y[:10_000])
    rows, y = rows[10_000:], y[10_000:]
    probabilities = model.predict_proba(rows)
    assert log_loss(y, probabilities) < 0.6
    assert probabilities.max(axis=1).mean() == pytest.approx(model.score(rows, y), abs=0.05)
    assert np.array_equal(probabilities.argmax(axis=1), model.predict(rows))
    assert max(log_loss(y, stage) for stage in model.staged_predict_proba(rows)) < 0.63


def test_a_rare_class_and_many_classes_are_calibrated():
    rows, y = make_classification(15_000, flip_y=0.05, weights=[0.95], random_state=0)
    model = BoostClassifier("real", 50, 4, device="cpu").fit(rows[:5000], y[:5000])
    chances = model.predict_proba(rows[5000:])[:, 1]
    assert chances.mean() == pytest.approx(y.mean(), abs=0.02)
    assert log_loss(y[5000:], chances) < log_loss(y, np.full(len(y), y.mean()))
    rows, y = load_digits(return_X_y=True)
    model = BoostClassifier("real", 25, 2, device="cpu").fit(rows[::2], y[::2])
    assert log_loss(y[1::2], model.predict_proba(rows[1::2])) < 0.25


@pytest.mark.parametrize(
    ("n_rows", "depth", "n_trees_grown", "n_spared", "is_calibrated"),
    [
        (3000, 1, 2, 0, False),
        (3000, 8, 4, 0, True),
        (25_000, 8, 2, 1000, True),
        (40, 8, 2, 0, True),
    ],
)
def test_what_calibration_costs(n_rows, depth, n_trees_grown, n_spared, is_calibrated, monkeypatch):
    grow, grown = Rounds._grow, []
    monkeypatch.setattr(Rounds, "_grow", lambda *given: grown.append(1) or grow(*given))
    rows, y = np.random.default_rng(0).normal(size=(n_rows, 2)), np.arange(n_rows) * 2 // n_rows
    model = BoostClassifier("real", 2, depth, 1, device="cpu").fit(rows + y[:, None], y)
    assert len(grown) == n_trees_grown
    assert model.forest_.n_rows[0] == n_rows - n_spared
    assert hasattr(model, "calibration_") == is_calibrated


def test_rows_of_little_weight_do_not_count_towards_a_large_table():
    rows, y = make_classification(24_000, 5, flip_y=0.3, random_state=0)
    weights = np.where(np.arange(22_000) % 100, 1e-200, 1)
    model = BoostClassifier(device="cpu").fit(rows[:22_000], y[:22_000], weights)
    assert log_loss(y[22_000:], model.predict_proba(rows[22_000:])) < np.log(2)


def test_the_only_row_of_a_class_is_not_held_out():
    codes = np.append(np.arange(2, 500), np.arange(25_000) % 2)
    held_out = hold_out(resolve("cpu"), codes, np.ones(len(codes)), np.inf)
    assert set(codes[held_out.rows]) == {0, 1}


@pytest.mark.parametrize("n_classes", [2, 4])
def test_a_tiny_table_gives_no_certainty(device, n_classes):
    rows, y = np.random.default_rng(0).normal(size=(240, 3)), np.arange(240) % n_classes
    model = BoostClassifier("real", 5, 4).fit(rows[:40], y[:40])
    probabilities = model.predict_proba(rows)
    assert 0.9 < probabilities.max() < 0.98
    assert np.array_equal(probabilities.argmax(axis=1), model.predict(rows))


def test_the_sigmoids_are_those_of_a_general_optimiser():
    random = np.random.default_rng(0)
    scores = random.normal(0, 3, 20_000)
    # Confidence that levels off on one side, and on the other a shape that needs a below 0.
    log_odds = np.where(scores > 0, np.tanh(scores) + 0.1 * scores, scores**3 / 20)
    y, weights = random.logistic(size=len(scores)) < log_odds, random.uniform(0.5, 2, len(scores))
    unit, *fitted, _ = fit_calibration([1], scores[None, :, None], y[:, None], weights)[0]

    def loss(slopes):
        a, b = slopes.reshape(2, 2)[(scores > 0) * 1].T
        margins = (a * np.tanh(scores / unit) + b * scores / unit) * (2 * y - 1)
        return np.average(np.logaddexp(0, -margins), weights=weights)

    best = minimize(loss, np.ones(4), bounds=[(0, None)] * 4).x
    assert best[0] == 0
    np.testing.assert_allclose(fitted, best, atol=0.03)


def test_discrete_is_scikit_learns_adaboost():
    ours = BoostClassifier("discrete", 30, weight_trim_rate=1).fit(X, Y, WEIGHTS)
    assert np.array_equal(
        ours.predict(X), AdaBoostClassifier(n_estimators=30).fit(X, Y, WEIGHTS).predict(X)
    )


def test_trimmed_rows_sit_out_and_are_still_reweighted(device):
    model = BoostClassifier("gentle", 6, 2, 0.8).fit(X, Y, WEIGHTS)
    weights, seen = WEIGHTS, model.forest_.n_rows[model.forest_.roots]
    for count, scores in zip(seen, model.staged_decision_function(X), strict=True):
        heaviest = np.cumsum(np.sort(weights)[::-1]) / weights.sum()
        assert 0.8 <= heaviest[count - 1] < 0.825
        weights = WEIGHTS * np.exp(-(2 * Y - 1) * scores)


@each_variant
@pytest.mark.parametrize("case", ["nested spheres", "weighted class", "rare class"])
def test_trimming_costs_no_accuracy(variant, case):
    rows, y = make_hastie_10_2(12_000, random_state=1)
    if case == "rare class":
        rows, y = make_classification(5000, 10, n_informative=6, weights=[0.97], random_state=0)
    options = {"class_weight": {1: 30} if case == "weighted class" else None}
    trimmed, whole = (
        balanced_accuracy_score(
            y, BoostClassifier(variant, 100, 1, rate, **options).fit(rows, y).predict(rows)
        )
        for rate in (0.95, 1)
    )
    assert trimmed > whole - 0.04


@each_variant
def test_a_perfect_first_tree_gives_finite_real_scores(device, variant):
    rows, y = np.arange(40.0)[:, None], np.repeat([3, 8], 20)
    model = BoostClassifier(variant).fit(rows, y)
    scores = model.decision_function(rows)
    assert np.array_equal(model.predict(rows), y)
    assert np.isfinite(scores).all()
    assert scores[0] < -1 < 1 < scores[-1]
    assert model.feature_importances_.tolist() == [1]


@each_variant
def test_thousands_of_rounds_stay_finite(variant):
    model = BoostClassifier(variant, 2500, 3, calibrate=False).fit(X[:80], Y[:80])
    assert np.isfinite(model.decision_function(X)).all()
    assert np.isfinite(model.feature_importances_).all()
    np.testing.assert_allclose(model.predict_proba(X).sum(axis=1), 1)
    assert model.score(X[:80], Y[:80]) == 1


@each_variant
def test_every_one_of_three_classes_is_predicted(device, variant):
    rows, y = np.arange(60.0)[:, None], np.repeat(["a", "b", "c"], 20)
    model = BoostClassifier(variant, 12, calibrate=device == "cpu").fit(rows, y)
    assert np.array_equal(model.predict(rows), y)
    assert np.array_equal(model.classes_[model.predict_proba(rows).argmax(axis=1)], y)
    against_the_rest = BoostClassifier(variant, 12, calibrate=False).fit(rows, y == "b")
    assert np.array_equal(
        model.decision_function(rows)[:, 1], against_the_rest.decision_function(rows)
    )


@pytest.mark.parametrize("n_classes", [2, 3])
def test_stages_equal_shorter_fits(device, n_classes):
    rows, y = load_wine(return_X_y=True)
    long, short = (BoostClassifier(n_estimators=n).fit(rows, y % n_classes) for n in (5, 2))
    for method in ("predict", "predict_proba", "decision_function"):
        stages = list(getattr(long, f"staged_{method}")(rows))
        assert len(stages) == 5
        tolerance = 1e-3 * (method == "predict_proba")  # of the calibration
        np.testing.assert_allclose(stages[1], getattr(short, method)(rows), 0, tolerance)
        assert np.array_equal(stages[-1], getattr(long, method)(rows))


def test_class_weights_and_zero_weights(device):
    options = {"n_estimators": 5, "weight_trim_rate": 1}
    by_class = BoostClassifier(class_weight={True: 4}, **options).fit(X, Y, WEIGHTS * (X[:, 3] > 9))
    kept = X[:, 3] > 9
    by_row = BoostClassifier(**options).fit(X[kept], Y[kept], (WEIGHTS * (1 + 3 * Y))[kept])
    np.testing.assert_allclose(
        by_class.decision_function(X), by_row.decision_function(X), atol=1e-5
    )


@each_variant
@pytest.mark.parametrize("is_plain", [False, True])
def test_devices_and_thread_counts_agree(gpu, variant, is_plain):
    rows, signal = trees.awkward_table(12_000)
    rows = np.nan_to_num(rows) if is_plain else rows
    options = (
        {} if is_plain else {"categorical_features": [1, 2], "use_surrogates": variant == "real"}
    )
    options["learning_rate"] = 1.5 if variant == "gentle" else 1  # so that it is calibrated
    on_cpu, on_gpu = (
        BoostClassifier(variant, 3, 3, device=name, n_jobs=3, **options).fit(rows, signal > 1)
        for name in ("cpu", gpu)
    )
    trees.assert_same_forest(on_cpu.forest_, on_gpu.forest_)
    assert np.array_equal(on_cpu.decision_function(rows), on_gpu.decision_function(rows))
    assert np.array_equal(vars(on_cpu).get("calibration_"), vars(on_gpu).get("calibration_"))


@each_variant
def test_weights_stay_on_the_gpu_between_rounds(emulated, variant):
    rows, y = (emulated.cupy.asarray(part) for part in (np.tile(X, (10, 1)), np.tile(Y, 10)))

    def traffic(n_rounds):
        emulated.counters.reset()
        BoostClassifier(variant, n_rounds, calibrate=False).fit(rows, y)
        counts = emulated.counters
        bytes_moved = counts.bytes_to_host + counts.bytes_to_device
        return np.array([bytes_moved, counts.synchronisations, counts.launches])

    traffic(1)  # The first use of the device tries it out.
    bytes_moved, synchronisations, launches = traffic(3) - traffic(2)
    assert bytes_moved < 1000
    assert (synchronisations, launches) == (0, 2)  # the graph, and a copy of its tree


def test_a_saved_model_gives_the_same_scores(device, tmp_path):
    model = BoostClassifier("logit", 4, 2).fit(X, trees.as_classes(SIGNAL, 3))
    gpuml.save(model, tmp_path / "model")
    assert np.array_equal(gpuml.load(tmp_path / "model").predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize(
    "options",
    [{"variant": "brown"}, {"n_estimators": 0}, {"weight_trim_rate": 95}, {"learning_rate": 0}],
    ids=str,
)
def test_a_bad_parameter_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        BoostClassifier(**options).fit(X, Y)


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks([BoostClassifier(n_estimators=10)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_classes_boosted_side_by_side_are_each_their_own_two_class_model():
    X = np.random.default_rng(0).normal(size=(20_000, 16))
    y = X[:, :5].argmax(axis=1)
    options = {"n_estimators": 4, "max_depth": 3, "device": "cpu", "calibrate": False}
    scores = BoostClassifier(**options, n_jobs=2).fit(X, y).decision_function(X)
    for label in range(5):
        alone = BoostClassifier(**options, n_jobs=1).fit(X, y == label)
        assert np.array_equal(scores[:, label], alone.decision_function(X))


@pytest.mark.parametrize("failure", [KeyboardInterrupt, MemoryError])
def test_a_failure_in_one_class_is_reported_and_calls_off_the_tree_of_another(failure, monkeypatch):
    grow, endings = Rounds._grow, queue.Queue()
    both_began, fit_ended = threading.Barrier(2, timeout=60), threading.Event()

    def grow_or_fail(booster, *arguments):
        if both_began.wait() == 0:
            raise failure
        fit_ended.wait(60)
        try:
            return grow(booster, *arguments)
        except BaseException as error:
            endings.put(type(error))
            raise

    X = np.random.default_rng(0).normal(size=(20_000, 16))
    model = BoostClassifier(device="cpu", n_jobs=2).fit(X[:9], np.arange(9) % 3)
    monkeypatch.setattr(Rounds, "_grow", grow_or_fail)
    with pytest.raises(failure):
        model.fit(X, np.arange(len(X)) % 4)
    fit_ended.set()
    assert endings.get(timeout=60) is CancelledError
    assert len(model.classes_) == 3
