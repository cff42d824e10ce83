import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpuml import MLPRegressor, RandomForestClassifier, load, save


def predictions(gpuml, text, *options):
    Path("new.csv").write_text(text)
    done = gpuml("predict m new.csv", *options)
    assert done.code == 0, done.err
    return done.out.split("\n")[1:-1]


@pytest.mark.parametrize(
    "text",
    [
        "noise,town,size\n0,Bern,1\n0,Oslo,1\n",
        "size;ID;Town;noise;bought\n1;a;Bern;0,5;\n1;b;Oslo;0,25;\n",
        "0,Bern,1\n0,Oslo,1\n",
        "0,Bern,1,no\n0,Oslo,1,yes\n",
        "0,Bern,1,\n0,Oslo,1,\n",
        "?,Bern,NA\n0,Oslo,1\n",
    ],
)
def test_columns_are_matched_by_name_or_position(gpuml, text):
    gpuml("train shop.csv -o m")
    assert predictions(gpuml, text) == ["yes", "no"]
    first_row_only = text[: text.rindex("\n", 0, -1) + 1]
    assert predictions(gpuml, first_row_only) == ["yes"]


@pytest.mark.parametrize("text", ["y,n\n", "left,y,n\n", "first,second\ny,n\n"])
def test_one_row_of_text_for_a_model_without_names(gpuml, text):
    Path("votes.data").write_text("left,y,n\nright,n,y\n" * 10)
    gpuml("train votes.data --target 0 -o m")
    assert predictions(gpuml, text) == ["left"]


def test_an_index_or_identifier_never_shifts_the_columns(gpuml):
    Path("train.csv").write_text("10.5,0.5,yes\n0.5,0.5,no\n" * 10)
    gpuml("train train.csv -o m")
    for text in (",a,b\n0,10.5,0.3\n1,0.2,0.3\n", "0,1\n10.5,0.3\n0.2,0.3\n"):
        assert predictions(gpuml, text) == ["yes", "no"]
    Path("new.csv").write_text("id,a,b\n1,10.5,0.3\n")
    assert "holds none of the classes" in gpuml("predict m new.csv").err


def test_no_row_is_dropped_in_silence(gpuml):
    gpuml("train shop.csv --target size -o m --set n_estimators=2")
    rows = "".join(f"{town},0,no\n" for town in ("Bern", "Oslo", "Graz", "Total"))
    assert len(predictions(gpuml, "town,noise,bought\n" + rows)) == 4
    Path("new.csv").write_text("New York,,\n" + rows)
    assert "a title or a row" in gpuml("predict m new.csv").err


def test_files_of_one_column_and_columns_that_were_empty(gpuml):
    Path("train.csv").write_text("town,y\n" + "New York,a\nLos Angeles,b\n" * 9)
    gpuml("train train.csv -o m")
    assert predictions(gpuml, "town\nNew York\nLos Angeles\n") == ["a", "b"]
    Path("train.csv").write_text("x;note;y\n" + "1,5;;a\n1000,5;;b\n" * 9)
    gpuml("train train.csv -o m")
    assert predictions(gpuml, "x,note\n1.125,hello\n") == ["a"]


def test_a_later_file_is_read_as_the_training_file_was(gpuml):
    rows = "20/01/2024;1,5;A1;early\n20/06/2024;1,5;01;late\n" * 10
    Path("days.csv").write_text("day;amount;code;when\n" + rows)
    gpuml("train days.csv -o m --missing=-")
    assert predictions(gpuml, "01/06/2024;1,500;01\n06/01/2024;-;A1\n") == ["late", "early"]


def test_probabilities_and_numbers_are_written_in_full(gpuml, device):
    gpuml("train shop.csv --set n_estimators=7 --set max_depth=2 -o m")
    written = pd.read_csv(io.StringIO(gpuml("predict m shop.csv --proba").out))
    assert written.columns.tolist() == ["prediction", "p(no)", "p(yes)"]
    np.testing.assert_allclose(written.iloc[:, 1:], load("m").predict_proba(gpuml.table), 1e-14)
    gpuml("train shop.csv --target noise --set n_estimators=2 -o m")
    assert gpuml("predict m shop.csv -o out.csv").out == ""
    np.testing.assert_allclose(pd.read_csv("out.csv").iloc[:, 0], load("m").predict(gpuml.table))


def test_a_model_saved_from_python_predicts(gpuml):
    save(RandomForestClassifier(1, bootstrap=False).fit([[0, 0], [0, 1]], [4, 5]), "m")
    assert predictions(gpuml, "0,1\n0,0\n") == ["5", "4"]


def test_labels_never_become_formulas(gpuml):
    labels = ["=1+1", "@x", "-", "-1", "<=50K", "-a"]
    save(RandomForestClassifier(1, bootstrap=False).fit(np.eye(6), labels), "m")
    text = "\n".join(",".join(row) for row in np.eye(6).astype(str))
    assert predictions(gpuml, text) == ["'=1+1", "'@x", "-", "-1", "<=50K", "'-a"]


@pytest.mark.parametrize("options", [[], ["--proba"]])
def test_no_separator_makes_a_formula_of_part_of_a_label(gpuml, options):
    labels = ["a;=1", "b\t@c", 'c;"=1', "d\r=1", "e\n+x", "f,=1", "g; -1+x"]
    save(RandomForestClassifier(1, bootstrap=False).fit(np.eye(7), labels), "m")
    np.savetxt("new.csv", np.eye(7), delimiter=",")
    gpuml("predict m new.csv -o out.csv", *options)
    for separator in ",;\t":
        with Path("out.csv").open(newline="") as stream:
            rows = list(csv.reader(stream, delimiter=separator))
        assert not [cell for row in rows for cell in row if cell.strip().startswith(tuple("=+-@"))]
    assert [text.replace("'", "") for text in pd.read_csv("out.csv")["prediction"]] == labels


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_several_targets_get_a_column_each(gpuml):
    X = np.random.default_rng(0).normal(size=(9, 3))
    save(model := MLPRegressor(4, max_iter=1).fit(X, X[:, :2]), "m")
    np.savetxt("new.csv", X, delimiter=",")
    assert [gpuml("predict m new.csv -o out.csv").code for _ in "12"] == [0, 0]
    written = pd.read_csv("out.csv")
    assert written.columns.tolist() == ["prediction_0", "prediction_1"]
    np.testing.assert_allclose(written, model.predict(X))


def test_only_earlier_predictions_are_replaced_without_force(gpuml):
    gpuml("train shop.csv --set n_estimators=1 -o m")
    command = "predict m shop.csv -o out.csv"
    assert [gpuml(command, *more).code for more in (["--proba"], [], [])] == [0, 0, 0]
    ours = Path("out.csv").read_bytes()
    Path("kept.csv").write_bytes(ours)
    assert "--force" in gpuml("predict m shop.csv -o kept.csv").err
    assert "--force" in gpuml("train shop.csv -o out.csv").err
    for content in (b"a|b|y\n1|2|x\n", b"prediction\nyes\n", ours.replace(b"yes", b"YES", 1)):
        Path("out.csv").write_bytes(content)
        assert ("--force" in gpuml(command).err, Path("out.csv").read_bytes()) == (True, content)
    assert gpuml(command, "--force").code == 0
    assert len(pd.read_csv("out.csv")) == 300


def test_without_a_cache_an_output_is_written_but_not_replaced(gpuml, monkeypatch):
    monkeypatch.setattr("gpuml.runtime.disk_cache.user_folder", lambda: Path("shop.csv"))
    command = "train shop.csv --model tree -o m"
    assert [gpuml(command, *more).code for more in ([], [], ["--force"])] == [0, 1, 0]


def test_a_later_file_must_have_the_same_units_and_centuries(gpuml):
    Path("train.csv").write_text("mass,born,y\n" + "5 kg,15-Mar-50,a\n5 kg,15-Mar-80,b\n" * 9)
    gpuml("train train.csv --model tree --first-year 1930 -o m")
    assert predictions(gpuml, "mass,born\n5,15-Mar-55\n7,15-Mar-10\n") == ["a", "b"]
    assert predictions(gpuml, "5kg,15-Mar-55\n") == ["a"]
    Path("new.csv").write_text("mass,born\n5 lb,15-Mar-55\n")
    assert "is in 'lb', but in training it was in 'kg'" in gpuml("predict m new.csv").err


def test_a_libsvm_file_need_not_have_every_feature(gpuml):
    Path("train.svm").write_text("+1 1:0.5 2:1\n-1 1:0.5 3:1\n" * 9)
    gpuml("train train.svm -o m")
    assert predictions(gpuml, "0 2:1\n") == ["1"]
    assert predictions(gpuml, "0 3:1 7:2\n") == ["-1"]
    assert "Left out 1 value" in gpuml("predict m new.csv").err
    save(RandomForestClassifier(1, bootstrap=False).fit([[0, 0], [0, 1]], [4, 5]), "m")
    assert predictions(gpuml, "0 2:1\n0 1:1\n") == ["5", "4"]


@pytest.mark.parametrize(
    ("arguments", "text", "message"),
    [
        ("m new.csv", "town,size\nBern,1\n", "lacks columns that the model needs: 'bought'"),
        ("m new.csv", "1,2\n", "has 2 columns, but the model takes 3, or 4"),
        ("m new.csv", "Bern,1,no\nOslo,big,no\nOslo,2,no\n", "data row 2 has 'big'"),
        ("m new.csv", "Bern,1,no,\n", "ends in a separator"),
        ("m shop.csv --proba", "", "gives no probabilities"),
        ("shop.csv m", "", "not a gpuml model"),
        ("m new.csv -o shop.csv", "Bern,1,no\n", "--force"),
        ("m shop.csv -o m", "", "named twice"),
        ("m shop.csv -o ./shop.csv", "", "named twice"),
    ],
)
def test_a_mistake_gets_one_line_and_overwrites_nothing(gpuml, arguments, text, message):
    gpuml("train shop.csv --target noise --set n_estimators=1 -o m")
    Path("new.csv").write_text(text)
    gpuml("predict m shop.csv -o out.csv")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = gpuml(f"predict -o out.csv {arguments}")
    assert (done.code, done.out, done.err.count("\n")) == (1, "", 1)
    assert message in done.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before
