import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn import ensemble
from sklearn._loss import PinballLoss
from sklearn.base import clone
from sklearn.metrics import get_scorer, log_loss, mean_pinball_loss
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuml
from gpuml import HistGradientBoostingClassifier as Classifier
from gpuml import HistGradientBoostingRegressor as Regressor
from gpuml.data.streaming import column_blocks
from gpuml.models.ensemble.rounds import EarlyStopping
from tests.support import trees

RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 30, (3000, 5)).astype(np.float64)
Y = np.sin(X[:, 0] / 4) * X[:, 1] + X[:, 2] % 5 * 2 + RANDOM.normal(0, 3, len(X))
X[RANDOM.random(X.shape) < [0.05, 0.05, 0.05, 0, 0]] = np.nan
CLASSES, WEIGHTS = np.digitize(Y, [0, 8]), RANDOM.uniform(0.5, 3, len(X))


def scores(model, rows):
    return getattr(model, "decision_function", model.predict)(rows)


@pytest.mark.parametrize(
    ("kind", "y", "settings"),
    [
        (Regressor, Y, {}),
        (Regressor, Y, {"max_leaf_nodes": None, "max_depth": 6, "l2_regularization": 3.0}),
        (Regressor, Y, {"categorical_features": [0, 2]}),
        (Regressor, Y, {"monotonic_cst": [0, 1, 0, -1, 0]}),
        (Regressor, Y, {"interaction_cst": [[0, 1], [1, 2]]}),
        (Regressor, Y, {"interaction_cst": "pairwise"}),
        (Regressor, Y.clip(0), {"loss": "poisson", "l2_regularization": 1.0}),
        (Regressor, abs(Y), {"loss": "gamma", "interaction_cst": "no_interactions"}),
        (Classifier, Y > 3, {"class_weight": {False: 1, True: 3}}),
        (Classifier, CLASSES, {"categorical_features": [2], "max_leaf_nodes": 12}),
    ],
)
def test_the_trees_are_scikit_learns_where_bins_are_exact(kind, y, settings):
    model = kind(max_iter=5, category_penalty=0, **settings).fit(X, y, WEIGHTS)
    peer = getattr(ensemble, kind.__name__)(max_iter=5, **settings).fit(X, y, WEIGHTS)
    np.testing.assert_allclose(scores(model, X), scores(peer, X), atol=1e-5)
    sizes = [len(tree.nodes) for own in peer._predictors for tree in own]
    assert model.forest_.tree_sizes.tolist() == sizes
    for name in ("n_iter_", "n_trees_per_iteration_", "is_categorical_", "do_early_stopping_"):
        np.testing.assert_array_equal(getattr(model, name), getattr(peer, name))
    if kind is Classifier:
        np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-5)


@pytest.mark.parametrize(("loss", "quantile"), [("absolute_error", 0.5), ("quantile", 0.9)])
def test_quantiles_are_as_good_as_scikit_learns(loss, quantile):
    model, peer = (
        kind(loss, quantile=quantile, max_iter=30).fit(X, Y, WEIGHTS)
        for kind in (Regressor, ensemble.HistGradientBoostingRegressor)
    )
    assert model.baseline_ == np.quantile(Y, quantile, method="inverted_cdf", weights=WEIGHTS)
    own, other = (mean_pinball_loss(Y, m.predict(X), alpha=quantile) for m in (model, peer))
    assert own < 1.03 * other


def test_quantile_trees_are_scikit_learns_but_for_ties():
    class WithoutTies(PinballLoss):
        def gradient_hessian(self, y_true, raw_prediction, sample_weight, gradient_out, **others):
            super().gradient_hessian(y_true, raw_prediction, sample_weight, gradient_out, **others)
            gradient_out[y_true == raw_prediction.ravel()] = 0

    model = Regressor("quantile", quantile=0.7, max_iter=4, max_leaf_nodes=12).fit(X, Y, WEIGHTS)
    loss = WithoutTies(WEIGHTS, quantile=0.7)
    peer = ensemble.HistGradientBoostingRegressor(loss, max_iter=4, max_leaf_nodes=12)
    np.testing.assert_allclose(model.predict(X), peer.fit(X, Y, WEIGHTS).predict(X), atol=1e-5)


def test_a_gpu_fits_the_same_model(gpu, monkeypatch):
    monkeypatch.setattr(column_blocks, "_LEAST_BLOCK_BYTES", 10_000)
    frame = (
        pd.DataFrame(X[:600])
        .assign(many=np.where(np.arange(600) < 300, np.arange(600), CLASSES[:600]))
        .astype({"many": "category"})
    )
    model = Classifier(
        max_iter=2, max_leaf_nodes=4, early_stopping=True, max_bins=9, random_state=0
    )
    found = clone(model).fit(frame, CLASSES[:600])
    expected = model.set_params(device="cpu").fit(frame, CLASSES[:600])
    trees.assert_same_forest(found.forest_, expected.forest_)
    np.testing.assert_array_equal(found.validation_score_, expected.validation_score_)
    np.testing.assert_array_equal(scores(found, frame), scores(expected, frame))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("max_bins", [4, 255])
def test_rows_reach_the_leaves_that_they_were_counted_in(dtype, max_bins):
    rows, y = trees.awkward_table(20_000, dtype=dtype)
    rows[:, 4] = np.nextafter(dtype(1e9), dtype(np.inf) * np.sign(rows[:, 4]))
    settings = {"max_bins": max_bins, "categorical_features": [1], "early_stopping": False}
    model = Regressor(max_iter=3, **settings).fit(rows, y)
    forest = model.forest_
    counts = np.bincount((model.apply(rows) + forest.roots).ravel(), minlength=len(forest.n_rows))
    np.testing.assert_array_equal(counts, forest.n_rows * (forest.feature < 0))
    assert len(set(forest.threshold[forest.feature == 0])) in range(3, max_bins)


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error", "poisson", "gamma"])
@pytest.mark.parametrize("unit", [2.0**-200, 2.0**200])
def test_units_do_not_matter(loss, unit):
    model = Regressor(loss, max_iter=14, early_stopping=True, random_state=0)
    expected = clone(model).fit(X, abs(Y), WEIGHTS).predict(X)
    found = model.fit(X * unit, abs(Y) * unit, WEIGHTS * unit).predict(X * unit)
    assert model.n_iter_ == 14
    assert np.corrcoef(found / unit, expected)[0, 1] > 0.999


@pytest.mark.parametrize("loss", ["poisson", "gamma"])
def test_tiny_hessians_do_not_throw_the_fit_off(loss):
    random = np.random.default_rng(0)
    rows = random.normal(size=(10_000, 2))
    means = np.exp(rows @ [2.2, 1] - 5)
    y = random.poisson(means) if loss == "poisson" else random.gamma(2, means / 2)
    ratios = Regressor(loss).fit(rows, y).predict(rows) / means
    assert np.abs(np.log(ratios[means > 0.5])).mean() < 0.5


@pytest.mark.parametrize(("loss", "weight"), [("absolute_error", 1), ("squared_error", 0)])
def test_an_outlier_that_the_loss_ignores_does_no_harm(loss, weight):
    model, weights = Regressor(loss, max_iter=20, early_stopping=True), np.r_[weight, WEIGHTS[1:]]
    near, far = (
        model.set_params(random_state=0).fit(X, np.r_[outlier, Y[1:]], weights).predict(X)
        for outlier in (1e3, 1e36)
    )
    np.testing.assert_allclose(far, near, atol=1e-6)


def test_monotonic_predictions_hold_for_quantiles_too():
    frame = pd.DataFrame(X, columns=[*"abcde"])
    model = Regressor("quantile", quantile=0.3, monotonic_cst={"b": -1}, max_iter=30).fit(frame, Y)
    steps = np.diff([model.predict(frame[:200].assign(b=value)) for value in range(30)], axis=0)
    assert steps.min() < steps.max() <= 0


def test_early_stopping_keeps_the_best_round():
    train, val = slice(0, 600), slice(600, None)
    settings = {"learning_rate": 0.5, "max_iter": 40, "n_iter_no_change": 4}
    model = Classifier(**settings).fit(
        X[train], CLASSES[train], X_val=X[val], y_val=CLASSES[val], sample_weight_val=WEIGHTS[val]
    )
    whole = Classifier(**settings).fit(X[train], CLASSES[train])
    losses = [
        log_loss(CLASSES[val], stage, sample_weight=WEIGHTS[val])
        for stage in whole.staged_predict_proba(X[val])
    ]
    assert 1 < model.n_iter_ == np.argmin(losses) + 1 < 20
    np.testing.assert_allclose(-model.validation_score_[1:], losses[: model.n_iter_])
    assert -model.train_score_[-1] == pytest.approx(
        log_loss(CLASSES[train], model.predict_proba(X[train]))
    )
    np.testing.assert_array_equal(model.predict(X), [*whole.staged_predict(X)][model.n_iter_ - 1])


@pytest.mark.parametrize("scoring", ["neg_log_loss", None])
def test_early_stopping_by_a_scorer(scoring):
    labels = np.array(["a", "b", "c"])[CLASSES]
    model = Classifier(scoring=scoring, max_iter=4)
    model.fit(X[:600], labels[:600], X_val=gpuml.TrainData(X[600:], labels[600:]))
    scorer = get_scorer(scoring or "accuracy")
    assert model.validation_score_[-1] == pytest.approx(scorer(model, X[600:], labels[600:]))
    assert model.train_score_[-1] == pytest.approx(scorer(model, X[:600], labels[:600]))


def test_no_round_is_run_that_could_be_spared():
    for history in RANDOM.integers(0, 6, (200, 30)).cumsum(axis=1) % 17:
        expected = next(
            n for n in range(3, 31) if n == 30 or history[n - 2 : n + 1].max() <= history[n - 3] + 1
        )
        n_done = 0
        while n_done < 30 and (
            count := EarlyStopping(history[: n_done + 1].copy, 3, 1).rounds_to_go()
        ):
            n_done += count
        assert min(n_done, 30) == expected


@pytest.mark.parametrize(("size", "n_left"), [(0.2, 2401), (300, 2701), (None, 3000)])
def test_the_held_out_rows_are_stratified_and_unseen(size, n_left):
    y = np.where(np.arange(len(X)) == 7, 2, Y > 3)
    model = Classifier(max_iter=1, early_stopping=True, validation_fraction=size).fit(X, y)
    assert abs(model.forest_.n_rows[0] - n_left) <= 1
    shares = np.exp(model.baseline_) / np.exp(model.baseline_).sum()
    np.testing.assert_allclose(shares, np.bincount(y) / len(y), atol=1e-3)
    assert (len(model.train_score_), len(model.validation_score_)) == (2, 2 * bool(size))


@pytest.mark.parametrize(("kind", "y"), [(Classifier, CLASSES), (Regressor, Y)])
def test_a_warm_start_from_a_file_equals_one_fit(kind, y, tmp_path):
    settings = {"subsample": 0.7, "max_features": 0.5, "early_stopping": True, "warm_start": True}
    gpuml.save(kind(max_iter=2, random_state=2**64 - 1, **settings).fit(X, y), tmp_path / "m.gpuml")
    model = gpuml.load(tmp_path / "m.gpuml").set_params(max_iter=5, random_state=1).fit(X, y)
    expected = kind(max_iter=5, random_state=2**64 - 1, **settings).fit(X, y)
    trees.assert_same_forest(model.fit(X, y).forest_, expected.forest_)
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)
    np.testing.assert_array_equal(scores(pickle.loads(pickle.dumps(model)), X), scores(expected, X))
    with pytest.raises(ValueError, match="at least n_iter_=5"):
        model.set_params(max_iter=4).fit(X, y)


@pytest.mark.parametrize("n_classes", [0, 4])
def test_many_categories_are_learnt_and_identifiers_are_not(n_classes):
    random = np.random.default_rng(0)
    shops, effects = random.integers(0, 600, 12_000), random.normal(size=600)
    frame = pd.DataFrame({"shop": shops, "id": np.arange(len(shops)) // 2, "noise": shops * 0})
    frame = frame.assign(noise=random.integers(0, 200, len(shops))).astype(str)
    y = effects[shops] + random.normal(0, 0.3, len(shops))
    model = (Classifier if n_classes else Regressor)(max_iter=30)
    y = trees.as_classes(y, n_classes) if n_classes else y
    model.fit(frame[:9000], y[:9000])
    assert model.score(frame[9000:], y[9000:]) > (0.68 if n_classes else 0.89)
    assert model.feature_importances_[0] > 0.9
    assert len(model.columns_.categories[1]) == len(model.category_places_[1]) == 0
    continued = pickle.loads(pickle.dumps(model)).set_params(warm_start=True, max_iter=31)
    expected = model.set_params(max_iter=31).fit(frame[:9000], y[:9000])
    continued.fit(frame[:9000], y[:9000])
    np.testing.assert_allclose(scores(continued, frame), scores(expected, frame), atol=1e-9)


def test_many_categories_tell_many_classes_apart():
    shops = np.random.default_rng(0).integers(0, 400, 6000)
    frame = pd.DataFrame({"shop": shops}).astype(str)
    model = Classifier(max_iter=2).fit(frame[:5000], shops[:5000] % 20)
    assert model.score(frame[5000:], shops[5000:] % 20) > 0.97


@pytest.mark.parametrize("loss", ["squared_error", "absolute_error"])
def test_frequent_categories_interact_and_outliers_do_not_sort_the_others(loss):
    random = np.random.default_rng(0)
    is_frequent, sign = random.random(12_000) < 0.5, random.choice([-1, 1], 12_000)
    shops = random.integers(0, np.where(is_frequent, 20, 400))
    frame = pd.DataFrame({"shop": shops.astype(str), "sign": sign})
    truth = shops % 2 * np.where(shops < 20, sign, 1)
    noise = random.standard_cauchy(len(frame)) * 0.2 * (loss == "absolute_error")
    model = Regressor(loss, max_iter=40, early_stopping=False).fit(frame, truth + noise)
    assert model.score(frame, truth) > 0.95


def test_a_warm_start_on_other_rows_learns_from_the_bins_that_it_predicts_with():
    random = np.random.default_rng(0)
    shops = random.integers(0, 300, 16_000)
    frame, y = pd.DataFrame({"shop": shops}).astype(str), random.normal(size=300)[shops]
    model = Regressor(max_iter=5, warm_start=True).fit(frame[:4000], y[:4000])
    model.set_params(max_iter=40).fit(frame[4000:], -y[4000:])
    assert model.score(frame, -y) > 0.9


@pytest.mark.parametrize("sign", [1, -1])
def test_a_median_is_learnt_where_most_targets_are_equal(sign):
    y = sign * np.where(X[:, 3] > 20, X[:, 4] + 1, 0)
    model = Regressor("absolute_error", max_iter=50).fit(X, y)
    assert np.abs(model.predict(X) - y).mean() < 0.1 * np.abs(y).mean()


def test_a_mapped_table_under_a_budget_gives_the_same_model(tmp_path):
    rows = np.column_stack([X, np.arange(len(X)) % 300])
    np.save(tmp_path / "rows.npy", rows)
    for categorical in (None, [5]):
        model = Regressor(max_iter=2, categorical_features=categorical)
        expected = clone(model).fit(rows, Y)
        with gpuml.use_memory_budget(50_000):
            model.fit(np.load(tmp_path / "rows.npy", "r"), Y)
        trees.assert_same_forest(model.forest_, expected.forest_)


def test_a_table_is_binned_a_few_columns_at_a_time(monkeypatch):
    rows = np.arange(len(X))
    frame = pd.DataFrame(X).assign(
        none=np.nan,
        day=pd.to_datetime(Y.round() + rows % 9, unit="D"),
        few=(CLASSES + rows % 3).astype(str),
        many=(CLASSES * 200 + rows % 200).astype(str),
    )
    model = Regressor(max_iter=3, max_features=0.4, random_state=0)
    expected = clone(model).fit(frame, Y, X_val=frame[:99], y_val=Y[:99])
    monkeypatch.setattr(column_blocks, "_LEAST_BLOCK_BYTES", 50_000)
    model.fit(frame, Y, X_val=frame[:99], y_val=Y[:99])
    assert {6, 7, 8} <= set(model.forest_.feature)
    trees.assert_same_forest(model.forest_, expected.forest_)
    np.testing.assert_array_equal(model.validation_score_, expected.validation_score_)
    np.testing.assert_array_equal(model.predict(frame), expected.predict(frame))
    frame.loc[7, 4] = np.inf
    with pytest.raises(ValueError, match=r"column 4 contains infinity.*row 7"):
        model.fit(frame, Y)


def test_the_progress_bar_counts_rounds(capsys):
    Classifier(max_iter=3, verbose=1).fit(X, CLASSES)
    assert "3/3" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("model", "arguments", "message"),
    [
        (Regressor("poisson"), {}, "non-negative y"),
        (Regressor("gamma"), {"y": Y.clip(0)}, "strictly positive"),
        (Regressor("gamma"), {"y": abs(Y), "X_val": X, "y_val": Y}, "X_val.*strictly positive"),
        (Regressor("quantile"), {}, "quantile must"),
        (Regressor(learning_rate=0), {}, "learning_rate"),
        (Regressor("absolute_error", learning_rate=1e6), {}, "diverged"),
        (Regressor(max_bins=256), {}, "max_bins"),
        (Regressor(monotonic_cst=[1]), {}, "5 features"),
        (Regressor(monotonic_cst=[2] * 5), {}, "only -1, 0 and 1"),
        (Regressor(monotonic_cst={0: 1}, categorical_features=[0]), {}, "is categorical"),
        (Regressor(interaction_cst=[0, 1]), {}, "groups of columns"),
        (Regressor(interaction_cst=[[5]]), {}, "not one of the 5 columns"),
        (Regressor(validation_fraction=1.0), {}, "no rows to train on"),
        (Regressor(early_stopping=False), {"X_val": X, "y_val": Y}, "early_stopping=False"),
        (Regressor(), {"y_val": Y}, "need X_val"),
        (Regressor(), {"X_val": X}, "X_val"),
        (Regressor(), {"X_val": X[:, :2], "y_val": Y}, "X_val.*2 features"),
        (Classifier(monotonic_cst=[1] * 5), {"y": CLASSES}, "more than two classes"),
        (Classifier(), {"y": CLASSES, "X_val": X, "y_val": CLASSES + 1}, r"lack: \[3\]"),
        (Classifier(class_weight={0: 0, 1: 1}), {"y": Y > 0, "X_val": X, "y_val": Y > 99}, "zero"),
    ],
)
def test_bad_input_is_refused(model, arguments, message):
    with pytest.raises(ValueError, match=message):
        model.fit(X, **{"y": Y} | arguments)


@parametrize_with_checks([Classifier(max_iter=5), Regressor(max_iter=10)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)
