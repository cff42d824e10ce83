"""Fitting a model for the command line, and telling how it did."""

import json
import sys
import time
from collections import Counter
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np

from gpuml.cli.scores import Predictions, Scorer, Scores, table_of
from gpuml.cli.terminal import say
from gpuml.data.train_data import TrainData
from gpuml.runtime.backend import HostArray, describe, to_host

_IMPORTANCES_SHOWN = 20
_LEVELS_SHOWN = 3
_BAR_WIDTH = 30
_USEFUL_AUC = 0.6
_PARTS = {"train": "Train", "test": "Test", "cv": "CV", "oob": "OOB"}


@dataclass
class Report:
    device: str
    model: str
    task: str
    n_train: int
    n_test: int
    column_kinds: dict[str, int]
    fit_seconds: float
    train_error: float
    test_error: float | None
    oob_error: float | None
    importance_kind: str | None
    importances: dict[str, float]
    """Largest first."""
    top_of_tree: list[str]
    cv_error: float | None
    scores: dict[str, Scores]
    """By the keys of `_PARTS`."""
    comparison: list[dict[str, Any]] = field(default_factory=list)
    """The models that `--model best` tried, best first."""
    comparison_baseline: float | None = None

    def as_json(self) -> str:
        return json.dumps(asdict(self), indent=2)

    def cautions(self) -> list[str]:
        """A note if the model is no better than a constant answer on the rows held out."""
        own = next((self.scores[key] for key in ("test", "cv", "oob") if key in self.scores), None)
        if own is None or own["error"] < own["baseline"]["error"]:
            return []
        text = "On held-out rows, the model's error is no lower than a constant answer's."
        ranks = " It still ranks the rows better than chance, as its AUC shows."
        return [text + ranks * ((own.get("auc") or 0) > _USEFUL_AUC)]

    def show(self) -> None:
        kinds = ", ".join(f"{count} {kind}" for kind, count in self.column_kinds.items())
        say(f"Device       {self.device}")
        say(f"Task         {self.task}")
        say(f"Rows         {self.n_train:,} to train, {self.n_test:,} to test")
        say(f"Columns      {kinds}")
        say(f"Model        {self.model}, fitted in {self.fit_seconds:.2f} s")
        parts = {_PARTS[key]: own for key, own in self.scores.items()}
        for name, own in parts.items():
            error, baseline = (self._figure(one["error"]) for one in (own, own["baseline"]))
            unit = " (MSE)" * (self.task != "classification")
            say(f"{name + ' error':<13}{error}{unit}, baseline {baseline}")
        if self.comparison:
            self._show_comparison()
        # Scores on the training rows flatter a model, so they are shown only for want of others.
        for line in ("", *table_of({k: v for k, v in parts.items() if k != "Train"} or parts)):
            say(line)
        if self.top_of_tree:
            for line in ("", *self.top_of_tree):
                say(line)
        if self.importances:
            self._show_importances()

    def _figure(self, error: float) -> str:
        return f"{error:.2%}" if self.task == "classification" else f"{error:.6g}"

    def _show_comparison(self) -> None:
        assert self.comparison_baseline is not None
        width = max(len(one["name"]) for one in self.comparison)
        say()
        say(f"Models by cross-validated error (baseline {self._figure(self.comparison_baseline)})")
        for one in self.comparison:
            result = f"skipped. {one['skipped']}"
            if one["error"] is not None:
                auc = "" if one["auc"] is None else f"AUC {one['auc']:.4f}   "
                result = f"{self._figure(one['error']):<11} {auc}{one['seconds']:.2f} s"
            say(f"  {one['name']:<{width}}  {result}")

    def _show_importances(self) -> None:
        shown = list(self.importances.items())[:_IMPORTANCES_SHOWN]
        width, largest = max(len(name) for name, _ in shown), shown[0][1] or 1
        say()
        say(f"Importances ({self.importance_kind})")
        for name, share in shown:
            bar = "#" * round(_BAR_WIDTH * share / largest)
            say(f"  {name:<{width}}  {share:.3f}  {bar}".rstrip())
        if len(self.importances) > len(shown):
            say(f"  and {len(self.importances) - len(shown)} more; --json lists all")


def fit_and_measure(
    model: Any, train: TrainData, test: TrainData | None, folded: Predictions | None = None
) -> Report:
    """`folded` are the predictions of a cross-validation."""
    from gpuml.models.known_answers import resolve_for

    learner = getattr(model, "estimator", model)
    settings = learner.get_params(deep=False)
    device = describe(resolve_for(learner, settings["device"], settings.get("n_jobs")))
    _set_verbose(learner, int(sys.stderr.isatty()))
    started = time.perf_counter()
    model.fit(train)
    seconds = time.perf_counter() - started
    for estimator in (learner, getattr(model, "estimator_", learner)):
        _set_verbose(estimator, 0)  # The progress bar belongs to this command, not to the model.
    kind, importances = _importances(model, train)
    scorer = Scorer(train)
    tested = None if test is None else scorer.predictions(model, test)
    held_out = {"test": tested, "cv": folded, "oob": scorer.out_of_bag(model)}
    parts = {"train": scorer.predictions(model, train, is_brief=any(held_out.values()))} | held_out
    scores = {key: scorer.scores(own) for key, own in parts.items() if own is not None}
    errors = {key: own["error"] for key, own in scores.items()}
    return Report(
        scores=scores,
        cv_error=errors.get("cv"),
        device=device,
        model=type(learner).__name__,
        task=str(train.task),
        n_train=len(train),
        n_test=0 if test is None else len(test),
        column_kinds=dict(Counter(train.variable_types)),
        fit_seconds=seconds,
        train_error=errors["train"],
        test_error=errors.get("test"),
        oob_error=getattr(model, "oob_error_", None),
        importance_kind=kind,
        importances=importances,
        top_of_tree=model.export_text(_LEVELS_SHOWN).split("\n")
        if hasattr(model, "export_text")
        else [],
    )


def _set_verbose(estimator: Any, level: int) -> None:
    if "verbose" in estimator.get_params(deep=False):
        estimator.set_params(verbose=level)


def truth_and_prediction(model: Any, data: TrainData) -> tuple[HostArray, HostArray]:
    return to_host(data.y), to_host(model.predict(data.X))


def _importances(model: Any, train: TrainData) -> tuple[str | None, dict[str, float]]:
    sources = {"out-of-bag permutation": "oob_importances_", "impurity": "feature_importances_"}
    names = train.names or [f"column {position}" for position in train.X.columns]
    for kind, attribute in sources.items():
        shares = getattr(model, attribute, None)
        if shares is not None and shares.any():
            return kind, {names[i]: float(shares[i]) for i in np.argsort(-shares, kind="stable")}
    return None, {}
