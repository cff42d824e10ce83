"""What a converter returns, and the link functions that classifiers share."""

from typing import NamedTuple

import numpy as np

from gpuml.files.onnx.graph import Value, concatenate


class Answers(NamedTuple):
    """The matrices have `width` columns. A graph keeps only the answers that are asked for."""

    width: int
    label: Value | None = None
    """int64 (rows,): an index into `classes_`, if there are any."""
    probabilities: Value | None = None
    scores: Value | None = None
    """From `decision_function`, or the distances of k-means."""
    variable: Value | None = None
    """From a regressor's `predict`, or from `transform`."""
    score_samples: Value | None = None


def classified(scores: Value, n_functions: int) -> Answers:
    """By a softmax of the scores. A lone function is the log-odds of the second of two classes."""
    if n_functions > 1:
        return Answers(n_functions, scores.argmax(), scores.apply("Softmax", axis=1), scores)
    both = concatenate([-scores, scores])
    label = (scores > 0).astype(np.int64).reshape(-1)
    return Answers(2, label, both.apply("Sigmoid"), both)


def log_sigmoid(scores: Value) -> Value:
    return scores.apply("Min", 0) - ((-scores.apply("Abs")).apply("Exp") + 1).apply("Log")
