"""The five SVMs, against LIBSVM through scikit-learn and against the optimality conditions."""

import numpy as np
import pytest
from sklearn import svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_breast_cancer, make_classification
from sklearn.exceptions import ConvergenceWarning
from sklearn.metrics import pairwise
from sklearn.utils.estimator_checks import parametrize_with_checks

import gpuml
from gpuml.models.svm import duals

NAMES = ["SVC", "NuSVC", "SVR", "NuSVR", "OneClassSVM"]


def table(name="SVC", n_rows=90, n_classes=2, dtype=np.float64):
    X, y = make_classification(
        n_rows, 6, n_informative=4, n_classes=n_classes, flip_y=0.05, random_state=0
    )
    return X.astype(dtype), np.sin(X[:, 0]) + X[:, 1] / 3 if name.endswith("R") else y


@pytest.fixture
def small_sets(monkeypatch):
    """Small problems then take many rounds, as large ones do."""
    monkeypatch.setattr(duals.smo, "set_size", lambda *_: 32)


def dual_objective(name, model, gram, y):
    """What the solver minimises, from the public attributes."""
    values, rows = model.dual_coef_[0], model.support_
    if name == "NuSVC":  # Its coefficients are divided by the margin.
        values = values / np.abs(values).sum()
    quadratic = values @ gram[np.ix_(rows, rows)] @ values / 2
    if name.endswith("R"):
        return quadratic - y[rows] @ values + getattr(model, "epsilon", 0) * np.abs(values).sum()
    return quadratic - (name == "SVC") * np.abs(values).sum()


def outputs(model, X):
    return getattr(model, "decision_function", model.predict)(X)


@pytest.mark.parametrize("fits_one_set", [False, True])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", NAMES)
def test_reaches_libsvms_optimum(device, name, dtype, fits_one_set, request):
    if not fits_one_set:
        request.getfixturevalue("small_sets")
    X, y = table(name, dtype=dtype)
    weights = np.random.default_rng(0).uniform(0.5, 2, len(X))
    ours = getattr(gpuml, name)(gamma=0.2).fit(X, y, weights)
    theirs = getattr(svm, name)(gamma=0.2, tol=1e-7).fit(X, y, weights)
    gram = pairwise.rbf_kernel(X.astype(float), gamma=0.2)
    expected = dual_objective(name, theirs, gram, y)
    assert dual_objective(name, ours, gram, y) == pytest.approx(expected, rel=1e-4)
    np.testing.assert_allclose(outputs(ours, X), outputs(theirs, X), atol=5e-3)


@pytest.mark.parametrize("name", NAMES)
def test_meets_the_optimality_conditions_on_many_rows(name):
    X, y = table(name, 3000, dtype=np.float32)
    model = getattr(gpuml, name)(gamma=0.2, cache_size=1).fit(X, y)
    gram = pairwise.rbf_kernel(X.astype(float), gamma=0.2)
    expected = dual_objective(name, getattr(svm, name)(gamma=0.2).fit(X, y), gram, y)
    assert dual_objective(name, model, gram, y) == pytest.approx(expected, rel=1e-3)
    values = np.zeros(len(X))
    values[model.support_] = model.dual_coef_[0]
    decisions, sizes = gram @ values + model.intercept_, np.abs(values)
    limit = sizes.max() if name == "NuSVC" else 1
    if name.endswith("R"):
        errors = np.abs(y - decisions)
        is_free = (sizes > 0) & (sizes < 1)
        slack = (0.1 if name == "SVR" else np.median(errors[is_free])) - errors
    else:
        slack = decisions if name == "OneClassSVM" else (2 * y - 1) * decisions - 1
    assert sizes.max() <= limit
    assert values.sum() == pytest.approx(1500 if name == "OneClassSVM" else 0, abs=1e-8)
    assert slack[sizes < limit].min() > -1.1e-3 * limit
    assert slack[sizes > 0].max() < 1.1e-3 * limit


def gram_by_formula(kernel, A, B):
    if kernel == "intersection":
        return np.minimum(A[:, None], B[None]).sum(axis=2)
    options = {"gamma": 0.3, "coef0": -0.5, "degree": 3, "filter_params": True}
    return pairwise.pairwise_kernels(A, B, kernel, **options)


@pytest.mark.parametrize("kernel", ["linear", "poly", "sigmoid", "chi2", "intersection"])
def test_each_kernel_equals_its_precomputed_matrix(device, kernel):
    X, y = table(n_rows=50, n_classes=3)
    X = np.maximum(X, 0) / 4
    gram, new = gram_by_formula(kernel, X[:40], X[:40]), gram_by_formula(kernel, X[40:], X[:40])
    options = {"tol": 1e-6, "decision_function_shape": "ovo"}
    expected = svm.SVC(kernel="precomputed", **options).fit(gram, y[:40]).decision_function(new)
    direct = gpuml.SVC(kernel=kernel, gamma=0.3, coef0=-0.5, **options).fit(X[:40], y[:40])
    looked_up = gpuml.SVC(kernel="precomputed", **options).fit(gram, y[:40])
    np.testing.assert_allclose(direct.decision_function(X[40:]), expected, atol=1e-4)
    np.testing.assert_allclose(looked_up.decision_function(new), expected, atol=1e-4)


@pytest.mark.usefixtures("small_sets")
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SVC", {"class_weight": {"a": 3.0}, "cache_size": 1e-6}),
        ("SVC", {"class_weight": "balanced", "break_ties": True}),
        ("NuSVC", {"nu": 0.4}),
    ],
)
def test_several_classes_have_scikit_learns_attributes(device, name, options):
    X, codes = table(n_rows=80, n_classes=4)
    y = np.array(["d", "a", "c", "b"])[codes]
    ours, theirs = (getattr(m, name)(tol=1e-6, **options).fit(X, y) for m in (gpuml, svm))
    for attribute in ("support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"):
        np.testing.assert_allclose(getattr(ours, attribute), getattr(theirs, attribute), atol=1e-3)
    np.testing.assert_allclose(ours.class_weight_, theirs.class_weight_)
    np.testing.assert_allclose(
        ours.decision_function(X * 2), theirs.decision_function(X * 2), atol=1e-4
    )
    assert ours.predict(X * 2).tolist() == theirs.predict(X * 2).tolist()


@pytest.mark.usefixtures("small_sets")
def test_a_gpus_result_does_not_depend_on_its_free_memory(gpu):
    X, y = table(n_rows=120, n_classes=3)
    whole, part = (gpuml.SVC(cache_size=size).fit(X, y) for size in (None, 64 * 120 * 8 / 2**20))
    np.testing.assert_array_equal(whole.dual_coef_, part.dual_coef_)


@pytest.mark.parametrize("name", NAMES)
def test_a_linear_model_has_scikit_learns_weights(name):
    X, y = table(name, n_classes=3)
    options = {"kernel": "linear", "tol": 1e-7} | ({"nu": 0.77} if "Nu" in name else {})
    ours, theirs = (getattr(m, name)(**options).fit(X + 2, y) for m in (gpuml, svm))
    np.testing.assert_allclose(ours.coef_, theirs.coef_, rtol=1e-3, atol=1e-3)
    np.testing.assert_allclose(outputs(ours, X), outputs(theirs, X), rtol=1e-3, atol=2e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_an_offset_changes_nothing(kernel):
    X, y = table()
    X = np.round(X * 8).astype(np.float32) / 8
    near, far = (gpuml.SVC(kernel=kernel, tol=1e-5).fit(X + o, y) for o in (0, 1e6))
    np.testing.assert_allclose(far.decision_function(X + 1e6), near.decision_function(X), atol=1e-3)


def test_threads_do_not_change_the_model():
    X, y = table(n_rows=4000, n_classes=4, dtype=np.float32)
    one, three = (gpuml.SVC(n_jobs=n).fit(X, y) for n in (1, 3))
    np.testing.assert_array_equal(one.dual_coef_, three.dual_coef_)
    np.testing.assert_array_equal(one.decision_function(X), three.decision_function(X))


def test_rows_of_zero_weight_are_left_out():
    X, y = table(n_classes=3)
    kept = (y != 1) & (np.arange(len(y)) % 5 > 0)
    weighted, cut = (
        gpuml.SVC(gamma=1).fit(X, y, kept * 1.0),
        gpuml.SVC(gamma=1).fit(X[kept], y[kept]),
    )
    np.testing.assert_array_equal(weighted.support_, np.flatnonzero(kept)[cut.support_])
    np.testing.assert_array_equal(weighted.predict(X), cut.predict(X))


@pytest.mark.parametrize("name", NAMES)
def test_rows_of_zero_weight_do_not_set_gamma(name):
    X, y = table(name)
    X[:5] = -9999
    weighted = getattr(gpuml, name)().fit(X, y, np.arange(len(X)) >= 5)
    assert weighted.kernel_[1] == pytest.approx(1 / (6 * X[5:].var()))


@pytest.mark.parametrize("fill", [99_999_999, 1e37])
def test_a_fill_value_does_not_set_gamma(device, fill):
    X, y = table(dtype=np.float32)
    clean, X[5, 0] = X.copy(), fill
    assert gpuml.SVC().fit(X, y).score(clean, y) > svm.SVC().fit(clean, y).score(clean, y) - 0.05


@pytest.mark.parametrize("nu", [1e-5, 1e-9])
def test_a_one_class_svm_with_a_small_nu_keeps_its_rows(device, nu):
    X = np.random.default_rng(0).random((200, 4), np.float32)
    ours = gpuml.OneClassSVM(nu=nu, gamma=1).fit(X)
    theirs = svm.OneClassSVM(nu=1e-3, gamma=1, tol=1e-9).fit(X)  # the same hard boundary
    np.testing.assert_allclose(
        ours.score_samples(X) / ours.offset_, theirs.score_samples(X) / theirs.offset_, atol=0.05
    )
    assert (ours.predict(X) == 1).mean() > 0.9


def test_a_narrow_margin_is_resolved_and_a_missing_one_is_reported():
    X, y = load_breast_cancer(return_X_y=True)
    ours, theirs = (m.fit(X, y) for m in (gpuml.NuSVC(nu=0.1), svm.NuSVC(nu=0.1, tol=1e-9)))
    np.testing.assert_allclose(ours.decision_function(X), theirs.decision_function(X), 0.05, 0.05)
    with pytest.raises(ValueError, match="no margin between the classes 0 and 1"):
        gpuml.NuSVC(nu=0.1, kernel="linear").fit(X[:100, :1], np.arange(100) % 2)
    with pytest.warns(ConvergenceWarning, match="no margin"):
        gpuml.NuSVC(nu=0.1).fit(X[:100, :1], np.arange(100) % 2)


def test_calibration_gives_probabilities():
    X, y = table(n_rows=200, n_classes=3)
    ours, theirs = (CalibratedClassifierCV(m.SVC(tol=1e-6), ensemble=False) for m in (gpuml, svm))
    expected = theirs.fit(X, y).predict_proba(X)
    np.testing.assert_allclose(ours.fit(X, y).predict_proba(X), expected, atol=1e-3)


def test_unscaled_input_ends_with_a_warning():
    X, y = np.arange(0, 9000, 300, dtype=np.float32)[:, None], np.arange(30) % 2
    with pytest.warns(ConvergenceWarning, match="Scale X"):
        model = gpuml.SVC(kernel="poly", gamma=1).fit(X, y)
    assert model.fit_status_ == 1
    assert np.isfinite(model.decision_function(X)).all()


def test_max_iter_counts_steps(device):
    with pytest.warns(ConvergenceWarning, match="after 7 steps"):
        assert gpuml.SVC(max_iter=7).fit(*table()).n_iter_.tolist() == [7]


def test_a_class_of_one_row_and_a_tube_that_holds_every_row(device):
    X, y = np.arange(21.0)[:, None], np.repeat([0, 1, 2], [10, 10, 1])
    assert gpuml.SVC(C=1000, gamma=0.5).fit(X, y).predict(X).tolist() == y.tolist()
    flat = gpuml.SVR(epsilon=5).fit(X, y)
    assert (len(flat.support_), flat.predict(X[:2]).tolist()) == (0, [1, 1])
    assert flat.predict(X[:0]).shape == (0,)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (gpuml.NuSVC(nu=0.5), r"largest feasible nu is 0\.18"),
        (gpuml.SVC(C=0), "C must be above 0"),
        (gpuml.SVC(kernel="chi2"), "column 0 is negative in row 0"),
        (gpuml.SVC(kernel="precomputed"), "must be square"),
        (gpuml.SVC(kernel="poly", gamma=1e9, degree=9), "overflow float32"),
        (gpuml.SVC(class_weight={0: 0}), "only one class"),
        (gpuml.SVR(gamma="wide"), "gamma must be one of"),
        (gpuml.OneClassSVM(nu=2), "nu must be"),
    ],
    ids=str,
)
def test_bad_input_is_named(device, model, message):
    with pytest.raises(ValueError, match=message):
        model.fit(np.arange(-1, 21, dtype=np.float32)[:, None], np.repeat([0, 1], [20, 2]))


@pytest.mark.usefixtures("small_sets")
def test_a_round_reads_back_a_few_numbers(emulated, monkeypatch):
    rounds, choose = [], duals.smo.choose_sets

    def counted(*arguments):
        rounds.append((emulated.counters.synchronisations, emulated.counters.bytes_to_host))
        choose(*arguments)

    monkeypatch.setattr(duals.smo, "choose_sets", counted)
    gpuml.SVC().fit(*table(n_classes=3))
    assert len(rounds) > 3
    assert (np.diff(rounds, axis=0).max(axis=0) <= [3, 64]).all()


def expected_failures(model):
    reason = "gamma='scale' ignores weights, and the solver stops at a tolerance"
    failures = {
        f"check_sample_weight_equivalence_on_{form}_data": reason for form in ("dense", "sparse")
    }
    if isinstance(model, gpuml.NuSVC):
        failures = dict.fromkeys(failures, "its small classes make nu=0.5 infeasible")
        failures["check_class_weight_classifiers"] = "such uneven weights make nu infeasible"
    return failures


@pytest.mark.filterwarnings("ignore")
@parametrize_with_checks(
    [getattr(gpuml, name)() for name in NAMES], expected_failed_checks=expected_failures
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_a_small_wide_table_gives_libsvms_decisions(device):
    X = np.random.default_rng(0).normal(size=(40, 512))
    y = np.arange(40) % 3
    ours, theirs = (module.SVC(tol=1e-6, decision_function_shape="ovo") for module in (gpuml, svm))
    np.testing.assert_allclose(
        ours.fit(X, y).decision_function(X + 0.3),
        theirs.fit(X, y).decision_function(X + 0.3),
        atol=1e-4,
    )


@pytest.mark.parametrize("name", ["SVC", "NuSVC"])
def test_many_small_pairs_in_several_batches_give_libsvms_decisions(device, name):
    X, y = np.random.default_rng(0).normal(size=(61, 3)), np.arange(61) % 7
    ours, theirs = (
        getattr(module, name)(gamma=2, tol=1e-7, decision_function_shape="ovo")
        for module in (gpuml, svm)
    )
    with gpuml.use_memory_budget(2**19):  # four pairs at a time
        ours.fit(X, y)
    expected = theirs.fit(X, y).decision_function(X + 0.3)
    np.testing.assert_allclose(ours.decision_function(X + 0.3), expected, atol=1e-4)
