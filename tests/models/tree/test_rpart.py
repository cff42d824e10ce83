"""Surrogates and pruning against R's rpart. rpart/make.R wrote the expected values."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import gpuml
from tests.models.tree.rpart.tables import write_table
from tests.support.requirements import data_file

SHIPPED = {
    "wine": ("wine.data", 13),
    "diabetes": ("diabetes.data", 10),
    "diabetes-numbers": ("complete.data", 10),
}
CASES = SHIPPED | {
    "votes": ("house-votes-84.data", 0),
    "doors": ("automobile.data", 5),
    "price": ("automobile.data", 25),
    "price-numbers": ("automobile.data", 25),
}
pytestmark = [
    pytest.mark.parametrize("case", CASES),
    pytest.mark.usefixtures("device"),
    pytest.mark.filterwarnings("ignore:.*with no target"),
]


def expected(case, part):
    return pd.read_csv(Path(__file__).with_name("rpart") / f"{case}-{part}.csv")


def model_and_data(case, folder):
    name, target = CASES[case]
    path = write_table(name, folder) if case in SHIPPED else data_file(name)
    data = gpuml.TrainData.from_file(path, target)
    data = data.subset(~data.missing_mask.all(axis=1))
    if case.endswith("numbers"):
        data = data.subset(columns=np.equal(data.variable_types, "number"))
    options = {
        "min_samples_split": 20,
        "min_samples_leaf": 7,
        "max_depth": 4,
        "use_surrogates": True,
    }
    if data.task == "regression":
        return gpuml.DecisionTreeRegressor(**options), data
    return gpuml.DecisionTreeClassifier(pruning_cost="error", **options), data


def test_splits_surrogates_and_importances(case, tmp_path):
    model, data = model_and_data(case, tmp_path)
    tree, names = model.fit(data).forest_, np.array([f"c{at}" for at in data.X.columns])
    owners = np.repeat(np.arange(len(tree.feature)), tree.surrogates.counts)
    found = {
        (tree.n_rows[n], names[tree.feature[n]]): [] for n in np.flatnonzero(tree.feature >= 0)
    }
    for node, column, adj in zip(
        owners, tree.surrogates.feature, tree.surrogates.agreement, strict=True
    ):
        found[tree.n_rows[node], names[tree.feature[node]]].append((names[column], round(adj, 6)))
    assert found == {
        key: list(zip(rows["column"], rows["adj"].round(6), strict=True))[1:]
        for key, rows in expected(case, "splits").groupby(["rows", "primary"])
    }
    shares = expected(case, "importance").set_index("column")["share"].reindex(names, fill_value=0)
    np.testing.assert_allclose(model.feature_importances_, shares, atol=1e-9)


def test_pruning_sequence_and_cross_validation(case, tmp_path):
    model, data = model_and_data(case, tmp_path)
    table = expected(case, "pruning").query("cp >= 0 or error < error.shift()")[::-1]
    path = model.cost_complexity_pruning_path(data)
    root_cost = path.impurities[-1]
    assert path.n_leaves.tolist() == (table["splits"] + 1).tolist()
    np.testing.assert_allclose(path.ccp_alphas / root_cost, table["cp"].clip(0), atol=1e-9)
    np.testing.assert_allclose(path.impurities / root_cost, table["error"])
    results = model.set_params(cv_folds=np.arange(len(data)) % 5).fit(data).cv_results_
    # rpart sends a category that a node never saw by its surrogates, and gpuml to the heavier
    # child. And its surrogates' thresholds can lie elsewhere in a gap. That moves held-out rows.
    slack = 0.03 if case in ("price", "diabetes") else 1e-7
    np.testing.assert_allclose(results["error"] / root_cost, table["cv_error"], slack)
    np.testing.assert_allclose(results["standard_error"] / root_cost, table["cv_spread"], slack)
    best = table.loc[table["cv_error"][::-1].idxmin()]
    close = table[table["cv_error"] <= best["cv_error"] + best["cv_spread"]]
    assert model.get_n_leaves() == close["splits"].min() + 1
    assert model.set_params(one_standard_error=False).fit(data).get_n_leaves() == best["splits"] + 1
