"""What a user of pandas and scikit-learn would write in place of `gpuml train` and `predict`.

peer_command.py train TABLE MODEL_FILE MODULE CLASS SETTINGS_AS_JSON
peer_command.py predict MODEL_FILE TABLE ANSWERS
"""

import json
import sys
from importlib import import_module

import joblib
import pandas as pd


def train(table, model_file, module, name, settings):
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

    X = pd.read_csv(table)
    y, is_tree = X.pop("class"), module in ("tree", "ensemble")
    coder = OrdinalEncoder() if is_tree else OneHotEncoder(sparse_output=False)
    columns = make_column_transformer(
        (coder, make_column_selector(dtype_exclude="number")),
        remainder="passthrough" if is_tree else StandardScaler(),
    )
    estimator = getattr(import_module(f"sklearn.{module}"), name)(**json.loads(settings))
    model = make_pipeline(columns, estimator).fit(X, y)
    print("Train error", 1 - model.score(X, y))
    joblib.dump(model, model_file)


def predict(model_file, table, answers):
    predictions = joblib.load(model_file).predict(pd.read_csv(table))
    pd.DataFrame({"prediction": predictions}).to_csv(answers, index=False)


if __name__ == "__main__":
    {"train": train, "predict": predict}[sys.argv[1]](*sys.argv[2:])
