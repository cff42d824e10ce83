import io
import json
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from gpuml import load
from gpuml.cli import selection
from gpuml.cli.scores import Predictions, Scorer


def reported(gpuml, arguments):
    result = gpuml(f"train --json {arguments}")
    assert result.code == 0, result.err
    return json.loads(result.out)


@pytest.mark.parametrize(
    "option", ["--drop leak,noise", "--drop leak --drop 1", "--columns size,town"]
)
def test_columns_are_left_out(gpuml, option):
    gpuml.table.assign(leak=gpuml.table["bought"]).iloc[:, [4, 0, 1, 2, 3]].to_csv(
        "raw.csv", index=False
    )
    reported(gpuml, f"raw.csv --model tree -o m {option}")
    assert load("m").feature_names_in_.tolist() == ["town", "size"]
    assert gpuml("predict m shop.csv").out.split()[1:] == gpuml.table["bought"].tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--drop nose", "'nose' is not a column. Did you mean 'noise'?"),
        ("--drop bought", "names the target"),
        ("--drop 0,1,2", "leaves no column"),
        ("--cv 1", "--cv must be from 2"),
        ("--model best --set deep=1", "no parameter 'deep'"),
    ],
)
def test_mistakes_are_named(gpuml, arguments, message):
    assert message in gpuml(f"train shop.csv {arguments}").err


def test_files_without_names_may_lack_the_dropped_column(gpuml):
    def predicted(columns):
        gpuml.table.iloc[:, columns].to_csv("new.csv", index=False, header=False)
        return gpuml("predict m new.csv")

    gpuml.table.to_csv("bare.csv", index=False, header=False)
    reported(gpuml, "bare.csv --model tree --drop 0 -o m")
    for columns in ([0, 1, 2, 3], [1, 2]):
        assert predicted(columns).out.split()[1:] == gpuml.table["bought"].tolist()
    assert "lacks either the target or" in predicted([0, 1, 2]).err


def test_kept_columns_arrive_as_they_were_written(gpuml):
    ids = [f"{number:04}" for number in range(298)] + ["=1+1", "a,\nb"]
    gpuml.table.assign(id=ids).to_csv("new.csv", index=False)
    reported(gpuml, "shop.csv --model tree -o m")
    result = gpuml("predict m new.csv --keep id,size")
    found = pd.read_csv(io.StringIO(result.out), dtype=str)
    assert found.columns.tolist() == ["id", "size", "prediction"]
    assert found["id"].tolist() == [*ids[:-2], "'=1+1", "a,\nb"]
    assert found["size"].astype(int).equals(gpuml.table["size"])
    assert "apostrophe" in result.err


@pytest.mark.parametrize("target", ["bought", "town"])
def test_class_scores_are_scikit_learns(gpuml, target):
    gpuml.table[:200].to_csv("a.csv", index=False)
    (test := gpuml.table[200:]).to_csv("b.csv", index=False)
    arguments = f"a.csv --test b.csv --target {target} --columns noise,size --model logistic"
    found = reported(gpuml, f"{arguments} -o m")["scores"]["test"]
    model, y = load("m"), test[target]
    shares = gpuml.table[target][:200].value_counts(normalize=True).sort_index().to_numpy()
    own = model.predict_proba(test[["noise", "size"]]).astype(float)
    for scores, p in (
        (found, own / own.sum(1)[:, None]),
        (found["baseline"], np.tile(shares, (100, 1))),
    ):
        labels = model.classes_[p.argmax(axis=1)]
        auc = metrics.roc_auc_score(y, p[:, 1] if p.shape[1] == 2 else p, multi_class="ovr")
        assert scores["auc"] == pytest.approx(auc, abs=1e-3)
        assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, p), 1e-5)
        assert scores["error"] == pytest.approx(1 - metrics.accuracy_score(y, labels))
        assert [*scores["recall"].values()] == metrics.recall_score(
            y, labels, average=None
        ).tolist()
    assert f"baseline {found['baseline']['error']:.2%}" in gpuml(f"train {arguments}").out


def test_cross_validation_predicts_each_row_from_the_others(gpuml):
    (table := gpuml.table[:30]).to_csv("few.csv", index=False)
    arguments = "--target noise --columns size --model linear --set alpha=0 --cv 30"
    found, y = reported(gpuml, f"few.csv {arguments}")["scores"]["cv"], table["noise"]
    expected = cross_val_predict(LinearRegression(), table[["size"]], y, cv=LeaveOneOut())
    assert found["r2"] == pytest.approx(metrics.r2_score(y, expected), 1e-4)
    assert found["mae"] == pytest.approx(metrics.mean_absolute_error(y, expected), 1e-5)
    assert found["baseline"]["error"] == pytest.approx(y.var(ddof=0))


def test_a_class_with_one_row_is_cross_validated(gpuml):
    gpuml.table.loc[0, "bought"] = "maybe"
    gpuml.table.to_csv("rare.csv", index=False)
    scores = reported(gpuml, "rare.csv --model svm --cv 3")["scores"]["cv"]
    assert (scores["recall"]["maybe"], scores["log_loss"]) == (0, None)
    assert scores["recall"]["yes"] > 0.9


def test_the_best_model_is_saved(gpuml):
    random = np.random.default_rng(0)
    table = pd.DataFrame(random.normal(size=(90, 3)), columns=list("abc"))
    table.assign(y=table @ [1, 2, 3] + random.normal(0, 0.1, 90)).to_csv("line.csv", index=False)
    found = reported(gpuml, "line.csv --model best --set n_neighbors=80 -o m")
    assert type(load("m").estimator_).__name__ == found["model"] == "Ridge"
    *fitted, last = found["comparison"]
    assert fitted[0]["error"] == found["cv_error"] == min(one["error"] for one in fitted)
    assert found["comparison_baseline"] == found["scores"]["cv"]["baseline"]["error"]
    assert last["name"] == "knn"
    assert "n_neighbors" in last["skipped"]


@pytest.mark.parametrize(("error", "winner"), [(0.23, "logistic"), (0.26, "svm")])
def test_the_auc_decides_between_errors_within_a_standard_error(gpuml, monkeypatch, error, winner):
    results = {"svm": (0.22, 0.51), "logistic": (error, 0.7)}

    def tried(name, build, data, *_):
        error, auc = results.get(name, (0.4, 0.9))
        truth = Scorer(data).encoded(data.y)
        return selection.Candidate(name, error, 1.0, auc=auc), Predictions(truth, truth)

    monkeypatch.setattr(selection, "_tried", tried)
    assert reported(gpuml, "shop.csv --model best")["comparison"][0]["name"] == winner


def test_a_model_that_does_not_beat_the_baseline_gets_a_note(gpuml):
    assert "constant answer" in gpuml("train shop.csv --model tree --cv 3 --columns noise").err
    assert "constant answer" not in gpuml("train shop.csv --model tree --cv 3").err


def test_scores_for_pairs_of_three_classes_give_no_auc(gpuml):
    arguments = "shop.csv --target town --model svm --set decision_function_shape="
    assert reported(gpuml, f"{arguments}ovo")["scores"]["train"]["auc"] is None
    assert reported(gpuml, f"{arguments}ovr")["scores"]["train"]["auc"] > 0.7


def test_only_a_terminal_gets_progress_bars(gpuml, monkeypatch):
    command = "train shop.csv --set n_estimators=30 --cv 2"
    assert "%|" not in gpuml(command).err
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True)
    shown = gpuml(command).err
    assert all(part in shown for part in ("2/2", "30/30", "Importances: 100%"))


def test_an_svm_without_probabilities_names_the_setting(gpuml):
    reported(gpuml, "shop.csv --model svm -o m")
    assert "--set probability=True" in gpuml("predict m shop.csv --proba").err
    reported(gpuml, "shop.csv --model svm --set probability=True -o m")
    assert gpuml("predict m shop.csv --proba").out.startswith("prediction,p(no),p(yes)")


def test_a_workbooks_dates_are_kept_without_a_time_unless_they_have_one(gpuml):
    start = pd.Timestamp("2024-01-31")
    moments = {"day": start, "at": start + pd.to_timedelta([0, 90], "min")}
    gpuml.table[:2].assign(**moments).to_excel("new.xlsx", index=False)
    reported(gpuml, "shop.csv --model tree -o m")
    rows = gpuml("predict m new.xlsx --keep day,at").out.splitlines()[1:]
    kept = [row.rpartition(",")[0] for row in rows]
    assert kept == ["2024-01-31,2024-01-31 00:00:00", "2024-01-31,2024-01-31 01:30:00"]
    assert "should end in .csv" in gpuml("predict m new.xlsx -o out.xlsx").err
