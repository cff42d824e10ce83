"""Cross-validation, and the choice of the best model by it."""

import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from gpuml.cli.scores import Predictions, Scorer
from gpuml.data.train_data import TrainData
from gpuml.runtime.backend import HostArray

DEFAULT_FOLDS = 5
_MOST_COMPARED_ROWS = 50_000
_MOST_SVM_ROWS = 20_000  # Its time grows with their square.


class Candidate(NamedTuple):
    name: str
    error: float | None = None
    seconds: float | None = None
    skipped: str | None = None
    """Why it has no error."""
    auc: float | None = None


class Comparison(NamedTuple):
    ranking: list[Candidate]
    """The winner, then the other models by rising error."""
    baseline: float
    """A constant answer's error on the same rows."""
    folded: Predictions | None
    """The winner's, unless the models were compared on a sample."""
    notes: list[str]


def cross_validate(
    model: Any, train: TrainData, n_folds: int, seed: int, *, is_shown: bool = True
) -> Predictions:
    """For each row, the predictions of a model that was trained on the other folds."""
    from sklearn.base import clone

    from gpuml.models._base.progress import progress_bar

    scorer, parts = Scorer(train), []
    folds = _folds(scorer.encoded(train.y), n_folds, seed, is_stratified=scorer.classes is not None)
    model = clone(model)
    if getattr(model, "oob_importance", False):  # The folds have no use for those results.
        model.set_params(oob_importance=False, oob_score=False)
    with progress_bar(n_folds, "fold", shown=is_shown and sys.stderr.isatty()) as advance:
        for fold in range(n_folds):
            fitted = clone(model).fit(train.subset(folds != fold))
            parts.append(scorer.predictions(fitted, train.subset(folds == fold)))
            advance(1)
    truth, answers, evidence, is_probability = zip(*parts, strict=True)
    pooled = None if any(own is None for own in evidence) else np.concatenate(evidence)
    return Predictions(np.concatenate(truth), np.concatenate(answers), pooled, all(is_probability))


def compare(
    names: list[str], build: Callable[[str], Any], train: TrainData, n_folds: int, seed: int
) -> Comparison:
    """Cross-validate each model on the same folds."""
    from gpuml.models._base.progress import progress_bar

    sample, notes, found, folded = train, [], [], {}
    if len(train) > _MOST_COMPARED_ROWS:
        sample = train.split(_MOST_COMPARED_ROWS / len(train), seed=seed)[1]
        notes.append(f"The models were compared on a sample of {len(sample):,} rows.")
    _require_rows(len(sample), n_folds)
    with progress_bar(len(names), "model", shown=sys.stderr.isatty()) as advance:
        for name in names:
            if name == "svm" and len(train) > _MOST_SVM_ROWS:
                found.append(
                    Candidate(name, skipped=f"It is slow on over {_MOST_SVM_ROWS:,} rows.")
                )
            else:
                candidate, folded[name] = _tried(name, build, sample, n_folds, seed)
                found.append(candidate)
            advance(1)
    found.sort(key=lambda one: np.inf if one.error is None else one.error)
    if (best := folded.get(found[0].name)) is None:
        raise ValueError(f"No model could be fitted. For {found[0].name}: {found[0].skipped}")
    if winner := _winner(found, len(sample)):
        found.insert(0, found.pop(winner))
        notes.append(
            f"{found[0].name} has the highest AUC of the models that are within one standard error "
            "of the lowest error."
        )
    baseline = Scorer(sample).scores(best)["baseline"]["error"]
    return Comparison(found, baseline, folded[found[0].name] if sample is train else None, notes)


def _winner(ranking: list[Candidate], n_rows: int) -> int:
    """Its place. Where a class is rare, every error is close to the baseline's, and the lowest
    often belongs to a model that never predicts that class. So the AUC decides near ties."""
    lowest = ranking[0].error
    if lowest is None or ranking[0].auc is None:
        return 0
    bound = lowest + np.sqrt(lowest * (1 - lowest) / n_rows)
    close = [one.auc or 0 for one in ranking if one.error is not None and one.error <= bound]
    return int(np.argmax(close))


def _tried(
    name: str, build: Callable[[str], Any], data: TrainData, n_folds: int, seed: int
) -> tuple[Candidate, Predictions | None]:
    started = time.perf_counter()
    try:
        with warnings.catch_warnings(action="ignore"):  # The winner's own fit will give its own.
            predictions = cross_validate(build(name), data, n_folds, seed, is_shown=False)
    except (ValueError, MemoryError) as error:
        return Candidate(name, skipped=str(error)), None
    seconds, scores = time.perf_counter() - started, Scorer(data).scores(predictions)
    return Candidate(name, scores["error"], seconds, auc=scores.get("auc")), predictions


def _require_rows(n_rows: int, n_folds: int) -> None:
    if not 2 <= n_folds <= n_rows:
        raise ValueError(f"--cv must be from 2 to the {n_rows:,} training rows, not {n_folds}.")


def _folds(targets: HostArray, n_folds: int, seed: int, *, is_stratified: bool) -> HostArray:
    """Unlike scikit-learn's stratified folds, these allow classes with fewer rows than folds."""
    _require_rows(len(targets), n_folds)
    order = np.random.default_rng(seed).permutation(len(targets))
    if is_stratified:
        order = order[np.argsort(targets[order], kind="stable")]
    return np.argsort(order) % n_folds
