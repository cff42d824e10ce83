import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gpuml import explain, load


def explained(gpuml, *options):
    done = gpuml("predict m shop.csv --explain", *options)
    assert done.code == 0, done.err
    return pd.read_csv(io.StringIO(done.out))


@pytest.mark.parametrize("model", ["tree", "logistic"])
def test_two_classes_get_the_seconds_contributions(gpuml, model):
    gpuml(f"train shop.csv -o m --model {model}")
    table = explained(gpuml, "--proba")
    names = ["base[yes]", "shap(noise)[yes]", "shap(town)[yes]", "shap(size)[yes]"]
    assert list(table) == ["prediction", "p(no)", "p(yes)", *names]
    total = table[names].sum(axis=1)
    chances = total if model == "tree" else 1 / (1 + np.exp(-total))
    np.testing.assert_allclose(chances, table["p(yes)"], atol=1e-5)


def test_each_of_several_classes_gets_its_own_in_every_batch(gpuml, monkeypatch):
    gpuml("train shop.csv -o m --model tree --target town")
    monkeypatch.setattr("gpuml.cli.predict._BYTES_PER_CELL", 2**17)
    table, wanted = explained(gpuml), explain(load("m"), gpuml.table)
    assert table.shape == (300, 1 + 3 * 4)
    np.testing.assert_allclose(table["shap(size)[Graz]"], wanted.values[:, 1, 1], atol=1e-12)


def test_a_regressors_add_up_and_names_stay_text(gpuml):
    gpuml.table.rename(columns={"size": "a;=1+1"}).to_csv("shop.csv", index=False)
    gpuml("train shop.csv -o m --model tree --target noise")
    table = explained(gpuml)
    assert list(table) == ["prediction", "base", "shap(town)", "shap(a;'=1+1)", "shap(bought)"]
    np.testing.assert_allclose(table.iloc[:, 1:].sum(axis=1), table["prediction"], atol=1e-12)


def test_another_model_is_refused_and_nothing_is_written(gpuml):
    gpuml("train shop.csv -o m --model bayes")
    done = gpuml("predict m shop.csv --explain -o out.csv")
    assert done.code != 0
    assert "has no exact SHAP values" in done.err
    assert not Path("out.csv").exists()
