"""Whether responses are classes or quantities."""

from typing import Any, Literal

import numpy as np

from gpuml.runtime.backend import to_host

Task = Literal["classification", "regression"]
TASKS: tuple[Task, ...] = ("classification", "regression")


def likely_task(responses: Any) -> Task:
    """Text is classes and fractions are quantities. Whole numbers are classes if they are very
    few, or if they run like codes: with few gaps and, past a dozen, with none of them rare."""
    values = to_host(responses)
    if values.dtype.kind not in "iuf" or str(getattr(responses, "dtype", "")) == "category":
        return "classification"
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) == 0 or (distinct != np.floor(distinct)).any():
        return "regression"
    has_few_gaps = float(distinct[-1]) - float(distinct[0]) < 2 * len(distinct)
    none_rare = len(distinct) <= 12 or 5 * counts.min() >= counts.mean() >= 5
    recur = len(distinct) <= max(2, len(values) // 2)
    is_classes = recur and (len(distinct) <= 5 or (has_few_gaps and none_rare))
    return "classification" if is_classes else "regression"
