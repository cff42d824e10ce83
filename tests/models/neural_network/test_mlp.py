"""The perceptrons, against scikit-learn from equal weights and against OpenCV's RPROP."""

import json
from pathlib import Path

import numpy as np
import pytest
from sklearn import neural_network
from sklearn.datasets import (
    load_digits,
    load_wine,
    make_classification,
    make_multilabel_classification,
)
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.estimator_checks import parametrize_with_checks

from gpuml import MLPClassifier, MLPRegressor
from gpuml.models.neural_network.activations import DEFAULT_ALPHA_AND_BETA

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


def table(n_rows=60, n_classes=3):
    return make_classification(n_rows, 5, n_informative=3, n_classes=n_classes, random_state=0)


def targets_for(task):
    X, y = table(n_classes=2 if task == "binary" else 3)
    if task == "multilabel":
        return make_multilabel_classification(60, 5, n_classes=3, length=5, random_state=0)
    return X, np.stack([np.sin(X[:, 0]), X[:, 1] * X[:, 2]], 1) if task == "regression" else y


@pytest.mark.parametrize(
    ("task", "options"),
    [
        ("multiclass", {}),
        ("binary", {"activation": "tanh", "solver": "sgd"}),
        ("multilabel", {"activation": "logistic"}),
        ("regression", {"solver": "sgd", "nesterovs_momentum": False, "batch_size": 1}),
    ],
)
def test_follows_scikit_learn_from_equal_weights(device, task, options):
    X, y = targets_for(task)
    settings = {"batch_size": 25, "alpha": 0.1, "shuffle": False, "warm_start": True} | options
    settings |= {"hidden_layer_sizes": (6, 4), "max_iter": 1, "random_state": 0}
    if task == "regression":
        ours = MLPRegressor(scale_inputs=False, scale_targets=False, **settings)
    else:
        ours = MLPClassifier(scale_inputs=False, **settings)
    theirs = getattr(neural_network, type(ours).__name__)(**settings).fit(X, y)
    ours.fit(X, y)
    ours.coefs_, ours.intercepts_ = (
        [*map(np.copy, a)] for a in (theirs.coefs_, theirs.intercepts_)
    )
    for model in (ours, theirs):
        model.set_params(max_iter=3).fit(X, y)
    for mine, expected in zip(ours.coefs_, theirs.coefs_, strict=True):
        np.testing.assert_allclose(mine, expected, atol=1e-9)
    method = "predict" if task == "regression" else "predict_proba"
    np.testing.assert_allclose(getattr(ours, method)(X), getattr(theirs, method)(X), atol=1e-9)
    np.testing.assert_allclose(ours.predict(X), theirs.predict(X), atol=1e-9)
    if task != "regression":  # where scikit-learn reports the mean over the outputs
        np.testing.assert_allclose(ours.loss_curve_[1:], theirs.loss_curve_[1:], rtol=2e-3)


@pytest.mark.parametrize("activation", ["symmetric_sigmoid", "gaussian"])
def test_rprop_follows_opencv_from_equal_weights(device, activation):
    """The file holds what cv2 4.14 had after 1 epoch, and after 25 more with UPDATE_WEIGHTS."""
    known = json.loads(Path(__file__).with_name("opencv_rprop.json").read_text())
    X, y, run = np.array(known["X"]), np.array(known["y"]), known[activation]
    model = MLPRegressor((4, 3), activation, activate_output=True, solver="rprop", alpha=0, tol=0)
    model.set_params(warm_start=True, max_iter=1).fit(X, y)
    model.coefs_ = [np.array(layer[:-1]) for layer in run["before"]]
    model.intercepts_ = [np.array(layer[-1]) for layer in run["before"]]
    model.set_params(max_iter=25).fit(X, y)
    for matrix, bias, expected in zip(model.coefs_, model.intercepts_, run["after"], strict=True):
        np.testing.assert_allclose(np.vstack([matrix, bias]), expected, atol=1e-12)
    np.testing.assert_allclose(model.predict(X), run["predicted"], atol=1e-9)


@pytest.mark.parametrize("loss", ["log_loss", "squared_error"])
@pytest.mark.parametrize("activation", DEFAULT_ALPHA_AND_BETA)
def test_every_activation_learns_unscaled_digits(activation, loss):
    X, y = load_digits(return_X_y=True)
    X, names = X.astype(np.float32) * 1000 + 1e6, y.astype(str)
    model = MLPClassifier(64, activation, loss=loss, learning_rate_init=0.01, max_iter=40)
    model.set_params(random_state=0).fit(X[::2], names[::2])
    assert model.score(X[1::2], names[1::2]) > 0.8
    probabilities = model.predict_proba(X)
    np.testing.assert_allclose(probabilities.sum(axis=1), 1, atol=1e-5)
    assert (model.classes_[probabilities.argmax(axis=1)] == model.predict(X)).mean() > 0.999


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_far_inputs_give_finite_outputs_of_the_right_sign(device, dtype):
    X, y = np.arange(4, dtype=dtype)[:, None], [-1, -1, 1, 1]
    model = MLPRegressor(4, "symmetric_sigmoid", solver="rprop", activate_output=True, max_iter=40)
    predicted = model.set_params(random_state=0).fit(X, y).predict([*X, [-1e6], [1e6]])
    assert np.sign(predicted).tolist() == [*y, -1, 1]


def test_the_units_of_inputs_and_targets_do_not_matter():
    X, y = targets_for("regression")
    plain = MLPRegressor(max_iter=20, random_state=0).fit(X, y)
    moved = MLPRegressor(max_iter=20, random_state=0).fit(X * 1e-9 + 1e-3, y * 1e12 - 1e14)
    np.testing.assert_allclose(
        moved.predict(X * 1e-9 + 1e-3) / 1e12 + 100, plain.predict(X), atol=1e-5
    )


def test_nguyen_widrow_gives_hidden_units_one_length():
    model = MLPClassifier(9, "tanh", max_iter=1, learning_rate_init=1e-12).fit(*table())
    np.testing.assert_allclose(np.linalg.norm(model.coefs_[0], axis=0), 0.7 * 9 ** (1 / 5))


def test_weights_count_as_repeated_rows(device):
    (X, y), counts = table(30), np.arange(30) % 4
    make = lambda: MLPClassifier(5, solver="rprop", alpha=1, max_iter=10, random_state=0)  # noqa: E731
    weighted, repeated = make().fit(X, y, counts), make().fit(X.repeat(counts, 0), y.repeat(counts))
    np.testing.assert_allclose(weighted.loss_curve_, repeated.loss_curve_)
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X))


@pytest.mark.parametrize("solver", ["adam", "sgd", "rprop"])
def test_partial_fits_continue_the_solver(device, solver):
    X, y = table()
    settings = {"solver": solver, "batch_size": 32, "shuffle": False, "random_state": 0}
    whole, pieces = MLPClassifier(5, max_iter=3, **settings).fit(X, y), MLPClassifier(5, **settings)
    for _ in range(3):
        pieces.partial_fit(X, y, classes=[2, 0, 1])
    assert (pieces.loss_curve_, pieces.t_) == (pytest.approx(whole.loss_curve_, 1e-12), 180)
    assert pieces.partial_fit(X[y == 2], y[y == 2]).classes_.tolist() == [0, 1, 2]


@pytest.mark.parametrize("task", ["binary", "multiclass", "multilabel", "regression"])
def test_early_stopping_keeps_the_best_epoch(device, task):
    X, y = targets_for(task)
    model = (MLPRegressor if task == "regression" else MLPClassifier)(8, early_stopping=True)
    model.set_params(validation_fraction=0.3, n_iter_no_change=2, learning_rate_init=0.2)
    scores = model.set_params(random_state=0).fit(X, y).validation_scores_
    weights, best = model.coefs_[0], np.argmax(scores)
    assert best + 1 < model.n_iter_ < 200
    np.testing.assert_array_equal(model.set_params(max_iter=best + 1).fit(X, y).coefs_[0], weights)


def test_an_adaptive_rate_goes_on_where_a_constant_one_stops():
    def epochs(schedule):
        model = MLPClassifier(solver="sgd", learning_rate=schedule, tol=10, n_iter_no_change=1)
        return model.fit(*table()).n_iter_

    assert (epochs("constant"), epochs("adaptive")) == (3, 13)


def test_running_out_of_epochs_warns():
    with pytest.warns(ConvergenceWarning, match="max_iter=2"):
        MLPClassifier(max_iter=2).fit(*table())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"solver": "sgd", "learning_rate_init": 1e30}, "diverged"),
        ({"hidden_layer_sizes": (3, 0)}, "hidden_layer_sizes must be"),
        ({"hidden_layer_sizes": (10**5, 10**5), "warm_start": False}, "Too many weights"),
        ({"hidden_layer_sizes": 7}, r"layers of \[5, 4, 2\], not \[5, 7, 2\]"),
        ({"solver": "newton"}, "solver must be one of"),
        ({"batch_size": 0}, "batch_size must be"),
        ({"early_stopping": True, "validation_fraction": 0.001}, "two rows or more"),
    ],
    ids=str,
)
def test_a_refused_fit_keeps_the_model(change, message):
    X, y = targets_for("regression")
    model = MLPRegressor(4, max_iter=30, warm_start=True, random_state=0).fit(X, y)
    before = model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.set_params(**change).fit(X, y)
    np.testing.assert_array_equal(model.predict(X), before)
    assert len(model.loss_curve_) == 30


@pytest.mark.parametrize("kind", [MLPClassifier, MLPRegressor])
def test_a_first_small_batch_does_not_fix_the_scaling(kind):
    X, y = load_wine(return_X_y=True)
    y, classes = (y, {"classes": [0, 1, 2]}) if kind is MLPClassifier else (1000 * y, {})
    model = kind(random_state=0).partial_fit(X[:1], y[:1], **classes)
    for _ in range(60):
        model.partial_fit(X, y)
    assert model.score(X, y) > (0.95 if classes else 0.85)
    np.testing.assert_allclose(model.input_scales_, X.std(axis=0), rtol=0.01)
    np.testing.assert_array_equal(
        model.input_centres_, model.partial_fit(X[:9], y[:9]).input_centres_
    )


def test_an_activated_outputs_range_grows_with_the_first_batches():
    model = MLPRegressor(2, "tanh", activate_output=True)
    for y in ([5], [5], [0, 6], [19]):
        model.partial_fit(np.c_[y], y)
    assert (*model.target_centres_, *model.target_scales_) == pytest.approx((9.5, 10))


def test_a_column_that_varies_only_later_is_scaled_then():
    X, y = table(1200)
    model = MLPClassifier(4).partial_fit(X * [0, 1, 1, 1, 1], y, classes=[0, 1, 2])
    model.partial_fit(X * [1e6, 1, 1, 1, 1], y)
    assert model.input_scales_[0] == pytest.approx(1e6 * X[:, 0].std(), rel=0.01)


def test_partial_fit_refuses_a_new_label():
    X, y = table()
    with pytest.raises(ValueError, match=r"not among the classes: \[2\]"):
        MLPClassifier().partial_fit(X, y, classes=[0, 1])


@pytest.mark.parametrize(
    ("options", "most_launches"),
    [({"solver": "rprop"}, 4), ({"batch_size": 1}, 12), ({"batch_size": 9}, 14)],
    ids=str,
)
def test_an_epoch_takes_few_launches_and_one_synchronisation(emulated, options, most_launches):
    def cost(n_epochs):
        emulated.counters.reset()
        MLPClassifier(3, max_iter=n_epochs, **options).fit(*table(288))
        return np.array([emulated.counters.launches, emulated.counters.synchronisations])

    cost(1)  # The first fit also tries the card out.
    assert (cost(2) - cost(1) <= [most_launches, 1]).all()


@parametrize_with_checks([MLPClassifier(max_iter=100), MLPRegressor(max_iter=100)])
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


@pytest.mark.parametrize(("rows", "code"), [(5, 99_999_999), (slice(0, None, 20), -999)])
def test_codes_among_the_targets_are_imputed(device, rows, code):
    X = np.random.default_rng(0).normal(size=(200, 1))
    y = X[:, 0].copy()
    y[rows] = code
    model = MLPRegressor((), solver="rprop", tol=0.01, random_state=0)
    with pytest.warns(UserWarning, match=f"holds {code}, far from"):
        assert model.fit(X, y).score(X, X[:, 0]) > 0.95


def test_rare_large_values_that_carry_the_signal_are_learnt():
    X = np.random.default_rng(0).uniform(0, 100, (500, 1))
    X[1::50, 0] = np.linspace(1e4, 1e5, 10)
    model = MLPRegressor(16, solver="rprop", random_state=0, device="cpu")
    assert model.fit(X, 3 * X[:, 0]).score(X, 3 * X[:, 0]) > 0.99


@pytest.mark.parametrize("row", [0, 3, 50])
def test_a_code_in_a_batch_of_one_row_does_not_set_the_scale(row):
    X = np.random.default_rng(0).normal(size=(60, 2))
    y = X[:, 1].copy()
    X[row, 0] = y[row] = 99_999_999
    model = MLPRegressor(4, random_state=0, device="cpu")
    with pytest.warns(UserWarning, match="missing-value code"):
        [model.partial_fit(X[at : at + 1], y[at : at + 1]) for at in range(len(X))]
    np.testing.assert_allclose([*model.input_scales_, *model.target_scales_], 1, atol=0.2)
