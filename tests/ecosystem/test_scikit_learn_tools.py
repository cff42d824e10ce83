"""Every table estimator works inside the tools that scikit-learn's users reach for."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler, scale

from tests.support.catalogue import answers, each_estimator, make, pipeline_digest, problem

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")


@each_estimator
def test_a_pipeline_equals_its_steps(name):
    X, y = problem(name)
    pipeline = make_pipeline(StandardScaler(), make(name)).fit(X, y)
    alone = make(name).fit(scale(X), y)
    assert pipeline_digest(pipeline, X) == pytest.approx(np.abs(answers(alone, scale(X))).mean())


# joblib replaces a worker that has grown, as by compiling. As an error, its warning hangs the pool.
@pytest.mark.filterwarnings("ignore:A worker stopped while some jobs")
@each_estimator
def test_a_grid_search_in_two_processes_equals_one_in_this(name):
    X, y = problem(name)
    pipeline = make_pipeline(StandardScaler(), make(name))
    grid = {"standardscaler__with_std": [False, True], f"{name.lower()}__device": ["cpu"]}

    def scores(n_jobs):
        search = GridSearchCV(
            pipeline, grid, scoring=pipeline_digest, n_jobs=n_jobs, cv=KFold(2), error_score="raise"
        )
        return search.fit(X, y).cv_results_["mean_test_score"]

    np.testing.assert_allclose(scores(2), scores(1), rtol=1e-9)


@each_estimator
def test_copies_give_the_same_answers(name, tmp_path):
    X, y = problem(name)
    model = make(name).fit(X, y)
    expected = answers(model, X)
    joblib.dump(model, tmp_path / "model.joblib")
    for copy in (
        clone(model).fit(X, y),
        pickle.loads(pickle.dumps(model)),
        joblib.load(tmp_path / "model.joblib"),
        joblib.load(tmp_path / "model.joblib", mmap_mode="r"),
    ):
        np.testing.assert_array_equal(answers(copy, X), expected)


@each_estimator
def test_threads_fit_their_own_models_and_share_one(name):
    problems = [problem(name, seed, 400) for seed in range(6)]
    shared = make(name).fit(*problems[0])
    untouched = pickle.loads(pickle.dumps(shared))

    def work(data, model):
        return answers(make(name).fit(*data), data[0]), answers(model, data[0])

    with ThreadPoolExecutor(6) as pool:
        together = list(pool.map(work, problems, [shared] * 6))
    np.testing.assert_allclose(together, [work(data, untouched) for data in problems], atol=1e-9)
