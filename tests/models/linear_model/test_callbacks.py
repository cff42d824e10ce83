import pytest
from sklearn.metrics import log_loss

import gpuml
from tests.support.sparse import documents

callback = pytest.importorskip("sklearn.callback")


def test_a_monitor_scores_each_iteration():
    X, y = documents(60, 600)
    monitor = callback.ScoringMonitor(scoring=["neg_log_loss"])
    model = gpuml.LogisticRegression().set_callbacks(monitor).fit(X, y)
    log = monitor.get_logs().data_as_pandas
    scores = log[log.task_name == "lbfgs-iter"].neg_log_loss.tolist()
    assert len(scores) == model.n_iter_[0] > 1
    assert scores[0] != scores[-1] == pytest.approx(-log_loss(y, model.predict_proba(X)))
