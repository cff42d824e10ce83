"""The score of a model of densities."""

from typing import Any

import numpy as np

from gpuml.data.arguments import predictions_and_targets
from gpuml.data.validation import as_sample_weight
from gpuml.runtime.backend import resolve


def mean_and_count(model: Any, X: Any, sample_weight: Any) -> tuple[float, float]:
    """The weighted mean of the rows' log-likelihoods, and their total weight."""
    scores, _, sample_weight = predictions_and_targets(model.score_samples, X, None, sample_weight)
    if len(scores) == 0:
        raise ValueError("X has 0 sample(s); at least 1 is required.")
    weights = as_sample_weight(resolve("cpu"), sample_weight, len(scores))
    count = len(scores) if weights is None else weights.sum()
    return float(np.average(scores, weights=weights)), float(count)
