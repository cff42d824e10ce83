"""How good predictions are, beside the best that a constant answer does."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpuml.data.train_data import TrainData
from gpuml.runtime.backend import HostArray, to_host

Scores = dict[str, Any]
"""Figures by name, and under "recall" by class. None stands for one that is not defined."""

_LEAST_PROBABILITY = 1e-15  # One sure mistake must not make the log loss infinite.
_NAMES = {"error": "Error", "auc": "AUC", "log_loss": "Log loss", "r2": "R2", "mae": "MAE"}
_RECALLS_SHOWN = 30


class Predictions(NamedTuple):
    """Classes are numbers: their places among the training labels, and -1 for any other."""

    truth: HostArray
    answers: HostArray
    evidence: HostArray | None = None
    """(rows, classes): higher for a likelier class."""
    is_probability: bool = False


class Scorer:
    """It knows the training targets, from which the baseline is made."""

    def __init__(self, train: TrainData) -> None:
        import pandas as pd

        self._y, self.classes = to_host(train.y), None
        if train.task == "classification":
            codes, self.classes = pd.factorize(self._y, sort=True)
            self._index, self._shares = pd.Index(self.classes), np.bincount(codes) / len(codes)

    def encoded(self, y: Any) -> HostArray:
        found: HostArray = to_host(y)
        return found.astype(float) if self.classes is None else self._index.get_indexer(found)

    def predictions(self, model: Any, data: TrainData, *, is_brief: bool = False) -> Predictions:
        """With `is_brief`, only the answers."""
        found = Predictions(self.encoded(data.y), self.encoded(model.predict(data.X)))
        methods = [name for name in ("predict_proba", "decision_function") if hasattr(model, name)]
        if self.classes is None or is_brief or not methods:
            return found
        given, is_probability = to_host(getattr(model, methods[0])(data.X)), "proba" in methods[0]
        given = np.column_stack([-given, given]) if given.ndim == 1 else given
        shape = getattr(getattr(model, "estimator_", model), "decision_function_shape", None)
        if shape == "ovo" and not is_probability and len(model.classes_) > 2:
            return found  # Its columns are pairs of classes.
        # A fold may lack a class.
        evidence = np.full((len(given), len(self.classes)), 0.0 if is_probability else given.min())
        evidence[:, self.encoded(model.classes_)] = given
        return found._replace(evidence=evidence, is_probability=is_probability)

    def out_of_bag(self, model: Any) -> Predictions | None:
        if getattr(model, "oob_error_", None) is None or not hasattr(model, "oob_tree_counts_"):
            return None
        has_votes = model.oob_tree_counts_ > 0
        truth = self.encoded(self._y)[has_votes]
        if self.classes is None:
            return Predictions(truth, model.oob_prediction_[has_votes])
        votes = model.oob_decision_function_[has_votes][:, np.argsort(self.encoded(model.classes_))]
        return Predictions(truth, votes.argmax(axis=1), votes, True)

    def scores(self, found: Predictions) -> Scores:
        """With the same figures for a constant answer under "baseline"."""
        truth, n_rows = found.truth, len(found.truth)
        if self.classes is None:
            baseline = _regression_scores(truth, np.full(n_rows, self._y.mean(dtype=float)))
            baseline["mae"] = float(np.abs(truth - np.median(self._y)).mean())
            return _regression_scores(truth, found.answers) | {"baseline": baseline}
        own = self._class_scores(found)
        commonest = Predictions(truth, np.full(n_rows, self._shares.argmax()))
        baseline = self._class_scores(commonest)
        baseline["auc"] = None if own["auc"] is None else 0.5
        if found.is_probability:
            baseline["log_loss"] = _log_loss(truth, self._shares[truth])
        return own | {"baseline": baseline}

    def _class_scores(self, found: Predictions) -> Scores:
        assert self.classes is not None
        truth, is_right, evidence = found.truth, found.truth == found.answers, found.evidence
        counts, hits = (
            np.bincount(truth + 1, own, len(self.classes) + 1)[1:] for own in (None, is_right)
        )
        present = np.flatnonzero(counts).tolist()
        recall = {str(self.classes[at]): float(hits[at] / counts[at]) for at in present}
        scores = {
            "error": float(np.mean(~is_right)),
            "auc": None,
            "log_loss": None,
            "recall": recall,
        }
        if evidence is not None and present and counts.max() < len(truth):
            from sklearn.metrics import roc_auc_score

            areas = [roc_auc_score(truth == at, evidence[:, at]) for at in present]
            scores["auc"] = float(np.mean(areas))
        if evidence is not None and found.is_probability:
            scores["log_loss"] = _log_loss(truth, evidence[np.arange(len(truth)), truth])
        return scores


def table_of(parts: dict[str, Scores]) -> Iterator[str]:
    """Lines with a column for each set of rows, and each baseline in brackets."""
    is_classes = "recall" in next(iter(parts.values()))
    rows = [["Scores (baseline)", *parts]]
    for key, name in _NAMES.items():
        form = (
            ".2%" if is_classes and key == "error" else ".6g" if key in ("error", "mae") else ".4f"
        )
        cells = [_cell(own.get(key), own["baseline"].get(key), form) for own in parts.values()]
        rows += [["  MSE" if key == "error" and not is_classes else f"  {name}", *cells]] * any(
            cells
        )
    labels = list(dict.fromkeys(label for own in parts.values() for label in own.get("recall", ())))
    for label in labels[:_RECALLS_SHOWN]:
        pairs = ((own["recall"], own["baseline"]["recall"]) for own in parts.values())
        cells = [_cell(own.get(label), base.get(label), ".2%") for own, base in pairs]
        rows.append([f"  Recall of {label}", *cells])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    for row in rows:
        yield "   ".join(map(str.ljust, row, widths)).rstrip()
    if len(labels) > _RECALLS_SHOWN:
        yield f"  and {len(labels) - _RECALLS_SHOWN} more classes; --json lists all"


def _cell(value: float | None, baseline: float | None, form: str) -> str:
    return "" if value is None else f"{value:z{form}} ({baseline:z{form}})"


def _regression_scores(truth: HostArray, answers: HostArray) -> Scores:
    errors, variance = truth - answers, float(truth.var())
    squares = float(np.square(errors).mean())
    r2 = 1 - squares / variance if variance else None
    return {"error": squares, "r2": r2, "mae": float(np.abs(errors).mean())}


def _log_loss(truth: HostArray, of_truth: HostArray) -> float:
    return float(-np.log(np.maximum(of_truth * (truth >= 0), _LEAST_PROBABILITY)).mean())
