"""ONNX Runtime's answers for a table, beside the estimator's."""

import numpy as np
import onnxruntime
import pandas as pd
from sklearn.base import is_classifier

from gpuml.files.onnx.writing import serialized

_DTYPES = {"float": np.float32, "double": np.float64, "int64": np.int64}


def session_of(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])


def _cells(column, kind):
    if kind == "string":
        return np.array(["" if pd.isna(cell) else str(cell) for cell in column], object)
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0)).dt.total_seconds()
    return np.asarray(column.astype(_DTYPES[kind]))


def run(content, X):
    """The outputs by name."""
    session, table = session_of(content), pd.DataFrame(X)
    kinds = {item.name: item.type[7:-1] for item in session.get_inputs()}
    columns = [table.iloc[:, at] for at in range(table.shape[1])]
    if session.get_inputs()[0].shape[1] == len(columns):
        feed = {
            name: np.stack([_cells(c, kind) for c in columns], 1) for name, kind in kinds.items()
        }
    else:
        pairs = zip(kinds.items(), columns, strict=True)
        feed = {name: _cells(column, kind)[:, None] for (name, kind), column in pairs}
    outputs = dict(
        zip((o.name for o in session.get_outputs()), session.run(None, feed), strict=True)
    )
    for item in session.get_outputs():
        if item.type.startswith("tensor"):
            assert outputs[item.name].shape == (len(table), *item.shape[1:])
    return outputs


def assert_same(model, X, tolerance=1e-6, content=None):
    """Labels are equal, and numbers within `tolerance` of their size or of their spread."""
    outputs = run(content or serialized(model), X)
    for name, found in outputs.items():
        if "label" in name:
            assert found.tolist() == model.predict(X).tolist()
            continue
        methods = {
            "probabilities": ["predict_proba", "decision_function"],
            "scores": ["decision_function", "transform"],
            "variable": ["predict", "transform"],
            "score_samples": ["score_samples"],
        }[name.rstrip("0123456789")]
        expected = next(getattr(model, method) for method in methods if hasattr(model, method))(X)
        if expected.ndim == 1:
            expected = np.c_[-expected, expected] if is_classifier(model) else expected[:, None]
        spread = 1 if name == "probabilities" else expected.std()
        np.testing.assert_allclose(found, expected, tolerance, tolerance * spread, equal_nan=False)
    return outputs
