import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from gpuml import load
from tests.support.requirements import data_file


def test_reports_device_task_errors_and_ranked_importances(gpuml, device):
    done = gpuml("train shop.csv --test-fraction 0.2 --set n_estimators=25 -o m --device", device)
    assert done.code == 0
    for line in (f"Device       {device}", "classification", "240 to train, 60 to test"):
        assert line in done.out
    assert all(f"{name} error" in done.out for name in ("Train", "Test", "OOB"))
    assert done.out.index("town") < done.out.index("size") < done.out.index("noise")
    assert (load("m").device, load("m").verbose, load("m").n_estimators_) == (None, 0, 25)


def test_json_is_all_of_standard_output_and_repeats(gpuml):
    command = "train shop.csv --target size --task regression --test-fraction 0.5 --json"
    first, again, other = (json.loads(gpuml(command, *more).out) for more in ([], [], ["--seed=1"]))
    assert first["task"] == "regression"
    assert 0 < first["train_error"] < first["oob_error"]
    assert sum(first["importances"].values()) == pytest.approx(1)
    assert next(iter(first["importances"])) == "bought"
    assert first["test_error"] == again["test_error"] != other["test_error"]


def test_errors_are_those_of_the_saved_model(gpuml):
    test = gpuml.table.assign(size=gpuml.table["size"] + 0.25, noise=0)
    test.iloc[:, ::-1].to_csv("test.csv", index=False, sep=";")
    report = json.loads(gpuml("train shop.csv --target noise --test test.csv --json -o m").out)
    assert report["test_error"] == pytest.approx((load("m").predict(test) ** 2).mean())


def test_a_tree_shows_its_top_and_boosting_works(gpuml):
    assert "|-- town in {Bern}: yes (100% of" in gpuml("train shop.csv --model tree").out
    report = json.loads(gpuml("train shop.csv --model boost --test-fraction 0.2 --json -o m").out)
    assert (report["model"], report["test_error"]) == ("BoostClassifier", 0)
    assert gpuml("predict m shop.csv --proba").code == 0


@pytest.mark.parametrize("target", ["noise", "bought"])
def test_the_default_model_holds_nothing_for_each_row(gpuml, target):
    gpuml.table.assign(name=[f"Patient {row}" for row in range(300)]).to_csv("t.csv", index=False)
    command = f"train t.csv --target {target} --set n_estimators=20 -o m"
    assert "'name' looks like an identifier" in gpuml(command).err
    lengths = {len(value) for value in vars(load("m")).values() if isinstance(value, np.ndarray)}
    assert (300 in lengths, b"Patient" in Path("m").read_bytes()) == (False, False)
    assert (gpuml("predict m t.csv").err, load("m").oob_error_ >= 0) == ("", True)
    gpuml(command, "--set", "oob_score=True", "--categorical", "name")
    assert (len(load("m").oob_tree_counts_), b"Patient" in Path("m").read_bytes()) == (300, True)


def test_no_error_is_made_up(gpuml):
    report = json.loads(gpuml("train shop.csv --set bootstrap=false --json").out)
    assert (report["test_error"], report["oob_error"]) == (None, None)
    assert report["importance_kind"] == "impurity"


def test_unseen_labels_categories_and_rows_without_a_target_are_reported(gpuml):
    Path("test.csv").write_text("0,Bern,1,yes\n0,Rome,1,maybe\n0,Oslo,1,?\n0,Oslo,1,no\n")
    done = gpuml("train shop.csv --test test.csv --json")
    assert json.loads(done.out)["test_error"] == pytest.approx(1 / 3)
    for part in ("'Rome'", "'maybe'", "Left out 1 row"):
        assert part in done.err


def test_labels_that_never_match_give_no_error_rate_until_mapped(gpuml):
    Path("train.csv").write_text("x,y\n" + "1,<=5\n9,>5\n" * 20)
    Path("test.csv").write_text("x,y\n1,<=5.\n9,>5.\n")
    done = gpuml("train train.csv --test test.csv")
    assert (done.code, done.out) == (1, "")
    assert "--label-map '<=5.=<=5' --label-map '>5.=>5'" in done.err
    done = gpuml("train train.csv --test test.csv --label-map <=5.=<=5 --label-map >5.=>5 --json")
    assert json.loads(done.out)["test_error"] == 0


def test_equal_numbers_match_as_labels(gpuml):
    Path("train.csv").write_text("x,y\n" + "1,1.0\n5,2.0\n9,2.5\n" * 20)
    Path("test.csv").write_text("x,y\n1,1.0\n5,2\n")
    done = gpuml("train train.csv --test test.csv --task classification --json")
    assert json.loads(done.out)["test_error"] == 0


def test_text_labels_map_onto_numbers(gpuml):
    Path("train.csv").write_text("x,y\n" + "1,0\n9,1\n" * 20)
    Path("test.csv").write_text("x,y\n1,0\n9,spam\n")
    done = gpuml("train train.csv --test test.csv --label-map spam=1 --json -o m")
    assert json.loads(done.out)["test_error"] == 0
    assert load("m").classes_.tolist() == [0, 1]


@pytest.mark.parametrize("target", ["noise", "bought"])
def test_plots_treat_names_as_text(gpuml, target):
    odd = gpuml.table.rename(columns={"town": "$\\frac{$"}).replace("yes", "$\\oops$")
    odd.to_csv("odd.csv", index=False)
    assert gpuml("train odd.csv --plot out.png --target", target).code == 0
    with Image.open("out.png") as picture:
        assert len(picture.convert("RGB").getcolors(2**24)) > 100


def test_control_characters_never_reach_the_terminal(gpuml):
    gpuml.table.rename(columns={"town": "\x1b[2Jtown"}).to_csv("odd.csv", index=False)
    assert "\\x1b[2Jtown" in gpuml("train odd.csv").out


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("absent.csv", "absent.csv: No such file"),
        (".", "a folder with no Parquet"),
        ("shop.csv --target colour", "'colour' is not a column"),
        ("shop.csv --target 4", "columns 0 to 3"),
        ("shop.csv --task regression", "data row 1 has 'no'"),
        ("shop.csv --test-fraction 20", "between 0 and 1"),
        ("shop.csv --test shop.csv --test-fraction 0.1", "not allowed with"),
        ("shop.csv --set depth=3", "Did you mean max_depth"),
        ("shop.csv --set max_depth", "PARAM=VALUE"),
        ("shop.csv --set max_depth=deep", "max_depth must be a whole number"),
        ("shop.csv --seed -1", "--seed"),
        ("shop.csv --device tpu", "'cuda:N'"),
        ("shop.csv --device cuda:99", "cannot be used"),
        ("shop.csv --model boost --target noise", "does not do regression"),
        ("shop.csv --model oracle", "invalid choice"),
        ("shop.csv --label-map maybe=no", "OLD=NEW"),
        ("shop.csv --encoding runes", "not a known text encoding"),
        ("shop.csv -o shop.csv", "named twice"),
        ("shop.csv -o notes.txt", "--force"),
        ("shop.csv --plot notes.txt", "--force"),
        ("shop.csv -o absent/m", "does not exist"),
    ],
)
def test_a_mistake_gets_one_line_and_overwrites_nothing(gpuml, arguments, message):
    Path("notes.txt").write_text("keep me")
    gpuml("train shop.csv --set n_estimators=1 -o m")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    done = gpuml(f"train -o m {arguments}")
    assert (done.code != 0, done.out, done.err.count("\n")) == (True, "", 1)
    assert message in done.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_letters_from_a_raw_file_to_predictions(gpuml):
    letters = data_file("letter-recognition.data")
    done = gpuml("train --target 0 --test-fraction 0.2 -o letters.gpuml --json", letters)
    assert json.loads(done.out)["test_error"] < 0.045
    lines = letters.read_text().splitlines()[:3]
    Path("new.csv").write_text("".join(f"{line[2:]}\n" for line in lines))
    assert gpuml("predict letters.gpuml new.csv -o predictions.csv").code == 0
    assert Path("predictions.csv").read_text().split() == ["prediction", "T", "I", "D"]


def test_info_says_what_is_usable(gpuml, device):
    out = gpuml("info").out
    assert "usable:     cpu" in out
    assert f"default:    {device}" in out
    assert "usable:     cuda:0" in out or "not usable: cuda, because" in out


def test_the_demo_runs_as_a_module():
    out = subprocess.check_output([sys.executable, "-m", "gpuml", "demo"], text=True)
    assert float(out.split("Test error")[1].split("%")[0]) < 8
    assert "\\" not in out
