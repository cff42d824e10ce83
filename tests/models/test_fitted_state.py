"""For every estimator: kernels get checked attributes, and an edit is either seen or refused."""

import copy
import dataclasses
import pickle
import sys
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

import gpuml
from tests.support.catalogue import CLASSIFIERS, NAMES, answers, each_estimator, make, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
INCREMENTAL = [name for name in NAMES if hasattr(getattr(gpuml, name), "partial_fit")]
# With another number of rows these make another model, which is as valid.
ANY_LENGTH = {
    ("KMeans", "cluster_centers_"),
    ("KNeighborsClassifier", "classes_"),
    ("NearestNeighbors", "rows_"),
}


def used(name, **settings):
    X, y = problem(name)
    model = make(name, device="cpu", **settings).fit(X, y)
    return model, X, answers(model, X)


def arrays_in(value):
    if isinstance(value, np.ndarray):
        yield value
    elif isinstance(value, list | tuple):
        for item in value:
            yield from arrays_in(item)
    elif dataclasses.is_dataclass(value):
        yield from arrays_in(list(vars(value).values()))


def fitted(model):
    return {name: value for name, value in vars(model).items() if name.endswith("_")}


def outcome(model, X):
    try:
        return answers(model, X)
    except ValueError as error:
        return str(error)


@each_estimator
def test_an_edit_in_place_is_seen_or_refused(name):
    model, X, _ = used(name)
    for array in arrays_in(list(fitted(model).values())):
        with suppress(ValueError):
            array[...] = np.flip(array) * 2
        np.testing.assert_array_equal(outcome(model, X), outcome(copy.deepcopy(model), X))


@each_estimator
@pytest.mark.parametrize(
    "damage",
    [lambda a: a[:1], lambda a: a[..., :1], lambda a: np.concatenate([a, a]), lambda a: a[None]],
    ids=["fewer rows", "fewer columns", "more rows", "another axis"],
)
def test_an_array_of_another_shape_is_refused_unless_the_model_still_holds(name, damage):
    model, X, before = used(name)
    arrays = {key: a for key, a in fitted(model).items() if isinstance(a, np.ndarray) and a.ndim}
    for key, array in arrays.items():
        twin = copy.copy(model)
        setattr(twin, key, damage(array))
        result = outcome(twin, X)
        if (name, key) in ANY_LENGTH and damage(array).shape[1:] == array.shape[1:]:
            continue
        if isinstance(result, str):
            assert "no longer fit together" in result, key
        else:
            np.testing.assert_array_equal(result, before, key)


def test_a_forest_with_a_bad_column_index_is_refused():
    model, X, _ = used("RandomForestRegressor")
    feature = model.forest_.feature
    model.forest_ = dataclasses.replace(model.forest_, feature=feature + 99 * (feature >= 0))
    with pytest.raises(ValueError, match="no longer fit together"):
        model.predict(X)


@pytest.mark.parametrize("suffix", ["gpuml", "yml"])
def test_a_damaged_model_is_not_saved_and_can_be_mended(suffix, tmp_path):
    model, X, before = used("SVC")
    intercepts, model.intercept_ = model.intercept_, model.intercept_[:1]
    for use in (
        lambda: gpuml.save(model, tmp_path / f"model.{suffix}"),
        lambda: pickle.loads(pickle.dumps(model)).predict(X),
    ):
        with pytest.raises(ValueError, match="no longer fit together"):
            use()
    assert not any(tmp_path.iterdir())
    model.intercept_ = intercepts
    np.testing.assert_array_equal(answers(model, X), before)


def test_every_edit_through_a_held_array_is_seen(device):
    X, _ = problem("KMeans")
    model = make("KMeans", device=device).fit(X)
    centres = model.cluster_centers_
    for row in range(3):
        centres[0] = X[row]
        assert model.transform(X)[row, 0] == pytest.approx(0, abs=1e-6)


def test_an_intercept_can_be_moved_in_place(device):
    X, y = problem("SVR")
    model = make("SVR", device=device).fit(X, y)
    before = model.predict(X)
    model.intercept_ += 5
    model.intercept_[0] += 5
    np.testing.assert_allclose(model.predict(X), before + 10)


def test_lists_and_whole_numbers_can_be_assigned():
    model, X, _ = used("SVMSGDClassifier")
    model.coef_, model.intercept_ = [[1, 0, 0, 2]], [3]
    np.testing.assert_allclose(model.decision_function(X), X[:, 0] + 2 * X[:, 3] + 3)


def test_an_assigned_array_cannot_be_changed_unseen():
    model, X, before = used("VariationalPCA")
    stack = np.stack([-model.components_] * 2)
    model.components_ = stack[0]
    np.testing.assert_allclose(model.transform(X), -before)
    stack[:] = 0
    np.testing.assert_allclose(copy.deepcopy(model).transform(X), -before)


def test_a_layer_replaced_in_its_list_is_seen():
    model, X, _ = used("MLPRegressor")
    model.coefs_[-1] = np.zeros_like(model.coefs_[-1])
    assert np.ptp(model.predict(X)) == 0


def test_results_that_no_call_reads_stay_writable():
    X, _ = problem("KMeans")
    model = make("KMeans")
    model.fit_predict(X)[:] = model.labels_[:] = -1
    assert set(model.predict(X)) == {0, 1, 2}


@each_estimator
def test_a_fit_leaves_the_users_arrays_writable(name):
    X, y = problem(name)
    answers(make(name).fit(X, y), X)
    assert X.flags.writeable
    assert y.flags.writeable


@pytest.mark.parametrize("name", INCREMENTAL)
def test_other_threads_see_the_old_model_or_the_new_during_partial_fit(name):
    model, X, before = used(name)
    seen = {}

    def look(*_):  # The profiler stands in for another thread, at every call and return.
        state = fitted(model)
        seen.setdefault(tuple(map(id, state.values())), (state, copy.copy(model)))

    sys.setprofile(look)
    try:
        model.partial_fit(*problem(name, seed=1))
    finally:
        sys.setprofile(None)
    old, new = (answers(twin, X) for _, twin in seen.values())
    np.testing.assert_array_equal(old, before)
    np.testing.assert_array_equal(new, answers(model, X))


def test_a_query_keeps_its_model_through_a_refit():
    X, y = problem("KNeighborsClassifier")
    model = make("KNeighborsClassifier").fit(X, y)
    before = model.predict(X)

    class Refitting:
        def __array__(self, dtype=None, copy=None):
            model.fit(X[:6], y[:6] + 10)
            return X

    np.testing.assert_array_equal(model.predict(Refitting()), before)
    assert model.predict(X).min() >= 10


@each_estimator
def test_numpys_global_seed_makes_a_fit_repeatable(name):
    X, y = problem(name)

    def seeded():
        np.random.seed(3)  # noqa: NPY002
        model = make(name)
        unseeded = {"random_state": None} if "random_state" in model.get_params() else {}
        return answers(model.set_params(**unseeded).fit(X, y), X)

    np.testing.assert_array_equal(seeded(), seeded())


def test_a_warning_points_at_the_users_line():
    with pytest.warns(ConvergenceWarning) as caught:
        make("LogisticRegression", max_iter=1).fit(*problem(CLASSIFIERS[0]))
    assert caught[0].filename == __file__


def test_a_subclass_keeps_its_own_attributes_and_the_callers_rows_writable():
    @dataclass
    class Note:
        text: str

    class Remembering(gpuml.KMeans):
        def fit(self, X, y=None):
            super().fit(X)
            self.rows_, self.note_ = X, Note("mine")
            return self

    rows = np.arange(12.0).reshape(6, 2)
    model = Remembering(2, device="cpu").fit(rows)
    assert np.array_equal(model.predict(rows), model.labels_)
    assert model.rows_ is rows
    assert rows.flags.writeable


def test_an_optional_attribute_can_be_set_to_none():
    rows, labels = (
        np.array([[0, 0.1], [1, 0.3], [0, 0.2], [1, 5], [0, 6], [1, 7]]),
        [0, 0, 0, 1, 1, 1],
    )
    model = gpuml.NormalBayesClassifier(device="cpu").fit(rows, labels)
    assert model.binary_values_ is not None
    model.binary_values_ = None
    assert model.predict(rows).tolist() == labels
