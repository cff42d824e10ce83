"""One fit: from a table and its responses to trees."""

from collections.abc import Callable, Iterable
from functools import partial
from itertools import starmap
from typing import TYPE_CHECKING, Any

import numpy as np

from gpuml.data.streaming.column_blocks import ColumnBlocks
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.kernels.trees.binning import MISSING_BIN, NO_EDGE
from gpuml.kernels.trees.boost import Objective, Rows
from gpuml.kernels.trees.forest import Forest
from gpuml.kernels.trees.grow import BinnedTable
from gpuml.kernels.trees.grow.best_first import Features
from gpuml.kernels.trees.predict import add_votes
from gpuml.models._base import params
from gpuml.models.ensemble.gradient_boosting import losses, settings
from gpuml.models.ensemble.gradient_boosting.booster import GradientBooster
from gpuml.models.ensemble.gradient_boosting.category_bins import (
    CategoryBins,
    crowded_columns,
    out_of_fold_matrix,
    without_rare,
)
from gpuml.models.ensemble.gradient_boosting.validation import (
    GivenRows,
    ScoredRows,
    ScorerHistory,
    hold_out,
    validation_errors,
)
from gpuml.models.ensemble.rounds import EarlyStopping, run_rounds
from gpuml.models.tree.binning import (
    bin_table,
    binned_bytes,
    codes_like,
    joined_blocks,
    stratified_sample,
)
from gpuml.models.tree.machines import ONE_MACHINE, Machines
from gpuml.runtime import limits
from gpuml.runtime.backend import Array, HostArray, to_host

if TYPE_CHECKING:
    from gpuml.models.ensemble.gradient_boosting.base import GradientBoosting

_MIN_ROWS_TO_STOP_EARLY = 10_001
_MAX_SCORED_TRAINING_ROWS = 10_000
_MAX_LEARNING_RATE = 1e6
# Where hessians are tiny, as for a rare class, a Newton step overshoots by orders of magnitude, and
# later rounds never recover. This bounds what a tree adds to a logarithm.
_MAX_LOG_STEP = 2.0
_BYTES_PER_SCORE = 16  # with its gradient and hessian


class Training:
    """Sets the fitted attributes of a model that knows its columns. The rows of X_val, if there
    are any, follow the others as held-out rows."""

    def __init__(
        self,
        model: "GradientBoosting",
        table: ColumnBlocks,
        responses: tuple[Any, Any],
        given: GivenRows | None,
        machines: Machines,
    ) -> None:
        self.model, self.backend, self.machines = model, table.rows.backend, machines
        self.max_bins = params.whole_number("max_bins", model.max_bins, 2, MISSING_BIN)
        self.patience = params.whole_number("n_iter_no_change", model.n_iter_no_change, 1)
        self.tol = params.real_number("tol", model.tol, 0)
        self.scorer = _scorer(model)
        self.table, self.given, self.n_own_rows = table, given, len(table.rows)
        self.first_row, self.n_rows = machines.place(self.n_own_rows)
        self.stops_early = self._stops_early()
        self.n_done = model.n_iter_ if "forest_" in vars(model) else 0
        self.n_rounds = model._rounds_to_go()
        self._read_responses(*responses)
        limits.refuse_above(limits.MAX_TREES, model.max_iter * self.loss.n_outputs, "trees")

    def run(self, advance: Callable[[int], None]) -> None:
        model, n_rounds = self.model, self.n_rounds
        booster = self._booster()
        model.do_early_stopping_, stopping = self.stops_early, None
        if self.stops_early:
            history = self._history(booster)
            # `tol` suits losses near 1. Those of small targets would never beat it.
            tol = self.tol * (1.0 if self.scorer else min(self.units.loss, 1.0))
            stopping = EarlyStopping(
                lambda: history()[:, -1], self.patience, tol, bool(self.scorer)
            )
        if n_rounds == 0:
            return
        forest, _ = run_rounds(booster, n_rounds, advance, stopping)
        if not np.isfinite(forest.mean).all():
            raise ValueError(f"The fit diverged. Lower learning_rate from {model.learning_rate}.")
        scores = np.empty((0, 0))
        if self.stops_early:
            scores, fewest = history(), int(self.n_done == 0)
            n_rounds = fewest + int(scores[fewest:, -1].argmax())
            forest = forest.keeping(forest.tree_of_nodes() < n_rounds * self.loss.n_outputs)
        for column, name in enumerate(("train_score_", "validation_score_")):
            own = np.empty(0)
            if column < scores.shape[1]:
                earlier = vars(model).get(name, own)[:-1]
                earlier = earlier if len(earlier) else np.full(self.n_done, np.nan)
                own = np.append(earlier, scores[: n_rounds + 1, column])
            setattr(model, name, own)
        model.forest_ = Forest.join([model.forest_, forest]) if self.n_done else forest
        model.columns_, model.category_places_ = without_rare(
            model.columns_, model.category_places_
        )

    def _stops_early(self) -> bool:
        choice = self.model.early_stopping
        if isinstance(choice, str):
            params.choice("early_stopping", choice, ("auto",))
            return self.given is not None or self.n_rows >= _MIN_ROWS_TO_STOP_EARLY
        if not params.flag("early_stopping", choice) and self.given is not None:
            raise ValueError("X_val and y_val are for early stopping, but early_stopping=False.")
        return bool(choice)

    def _read_responses(self, y: Any, weights: Any) -> None:
        """Set the loss, and the targets, weights and held-out mask of the training rows."""
        model, backend, machines = self.model, self.backend, self.machines
        self.loss, self.targets, self.weights = model._responses(
            backend, self.n_own_rows, y, weights, machines
        )
        weights, self.weight_unit = losses.relative_weights(self.weights, machines)
        self.is_held_out: Array | None = None
        fraction = self._validation_fraction()
        if fraction and self.stops_early and self.given is None:
            n_strata = self.loss.n_classes or 1
            strata = (self.targets * bool(self.loss.n_classes)).astype(np.int32)
            if weights is not None:
                strata[weights == 0] = n_strata
            self.is_held_out = hold_out(backend, strata, n_strata, fraction, model.seed_, machines)
        if self.is_held_out is not None:
            weights = (1.0 if weights is None else weights) * ~self.is_held_out
        self.sample = losses.Sample(self.targets, weights, machines)
        losses.check_targets(self.loss, self.targets, machines)
        self.units = losses.units_of(self.loss, self.sample, self.weight_unit)
        if self.n_done == 0:
            model.link_, model.baseline_ = (
                self.loss.link,
                losses.baseline_of(self.loss, self.sample),
            )
        elif model.link_ != self.loss.link:
            raise ValueError("warm_start needs a loss with the same link as in the first fit.")

    def _validation_fraction(self) -> float:
        size = self.model.validation_fraction
        if size is None:
            return 0.0
        count = params.count_or_share("validation_fraction", size, 1, self.n_rows)
        if count >= self.n_rows and (self.stops_early or not params.is_whole(size)):
            raise ValueError(f"validation_fraction={size} leaves no rows to train on.")
        return count / int(self.n_rows) * (1 + 2**-40)  # so that a count is not rounded down

    def _booster(self) -> GradientBooster:
        model, columns, units = self.model, self.model.columns_, self.units
        rate = settings.positive("learning_rate", model.learning_rate, _MAX_LEARNING_RATE)
        growth = settings.newton_limits(model, self.n_rows, units.weight * units.gradient)
        if self.loss.link != "identity":
            growth = growth._replace(max_value=_MAX_LOG_STEP / rate)
        directions = settings.monotonic_directions(
            model.monotonic_cst, columns, self.loss.n_outputs
        )
        groups = settings.interaction_groups(model.interaction_cst, columns)
        objective = Objective(
            self.loss.kind,
            self.loss.quantile,
            rate,
            settings.positive("subsample", model.subsample, 1),
            int(np.uint64(model.seed_).view(np.int64)),
            self.stops_early and not self.scorer,
        )
        table, scores = self._binned()
        n_bins = to_host((table.edges != NO_EDGE).sum(axis=1, dtype=np.int32))
        is_categorical = np.zeros(columns.count, np.uint8)
        for index, own in columns.categories.items():
            is_categorical[index] = 1
            n_bins[index] = MISSING_BIN if index in model.category_places_ else max(len(own), 1)
        features = Features(n_bins, is_categorical, directions, groups)
        options = features, growth, objective, units, self.machines, self.n_done
        rows = self._kernel_rows(table, scores)
        if not self.scorer:
            del self.table, self.given
        return GradientBooster(table, rows, *options)

    def _binned(self) -> tuple[BinnedTable, Array]:
        """With the rows' first scores."""
        model, n_columns = self.model, self.model.columns_.count
        row_bytes = binned_bytes(n_columns) + _BYTES_PER_SCORE * self.loss.n_outputs
        self.backend.require_memory(self.n_own_rows * row_bytes, "the binned rows")
        if self.n_done:
            blocks: Iterable[BinnedTable] = [whole := self._binned_block(0, self.table.rows)]
        else:
            model.category_places_, blocks = {}, starmap(self._binned_block, self.table)
        table = joined_blocks(blocks, n_columns)
        del self.sample
        model._note_nan(to_host(table.codes.has_missing).nonzero()[0].tolist())
        return table, self._first_scores(self.n_own_rows, whole.values if self.n_done else None)

    def _binned_block(self, first: int, rows: ChunkedRows) -> BinnedTable:
        model, columns = self.model, rows.encoding.columns
        crowded = model.category_places_ if self.n_done else crowded_columns(columns)
        bins = CategoryBins(rows, crowded, self.sample, self.loss, self.is_held_out)
        if self.n_done:
            bins.keep(model.category_places_)
        else:
            model.category_places_ |= {first + at: own for at, own in bins.places.items()}
        matrix = model._whole_matrix(rows, rows.map(out_of_fold_matrix, bins))
        del bins
        return bin_table(self.backend, matrix, [*columns.categories], self.max_bins, self.machines)

    def _kernel_rows(self, table: BinnedTable, scores: Array) -> Rows:
        xp, codes, given = self.backend.xp, table.codes, self.given
        if given and given.rows:
            matrix = self.model._whole_matrix(given.rows)
            more = codes_like(table, matrix)
            codes = codes._replace(
                by_row=xp.vstack([codes.by_row, more.by_row]),
                by_column=xp.hstack([codes.by_column, more.by_column]),
            )
            scores = xp.hstack([scores, self._first_scores(len(matrix), matrix)])
        if given:
            with validation_errors():
                self._append_responses(given)
        weights, scale = self.weights, self.units.score
        if weights is not None:
            weights = weights / self.units.weight / self.units.gradient
        elif self.units.gradient != 1:
            weights = xp.full(len(self.targets), 1 / self.units.gradient)
        return Rows(
            codes,
            self.targets if scale == 1 else self.targets / scale,
            xp.empty(0) if weights is None else weights,
            xp.empty(0, np.uint8) if self.is_held_out is None else self.is_held_out.view(np.uint8),
            scores,
            self.first_row,
            self.n_rows + (given.n_all_rows if given else 0),
        )

    def _append_responses(self, given: GivenRows) -> None:
        xp, n_given = self.backend.xp, given.n_all_rows
        _, targets, weights = self.model._responses(
            self.backend, n_given, given.y, given.weights, ONE_MACHINE, is_validation=True
        )
        own = slice(given.first_row, given.first_row + len(given.rows or ()))
        self.targets = xp.concatenate([self.targets, targets[own]])
        losses.check_targets(self.loss, self.targets, self.machines)
        if weights is not None or self.weights is not None:
            earlier = xp.ones(self.n_own_rows) if self.weights is None else self.weights
            weights = xp.ones(n_given) if weights is None else weights / weights.max()
            self.weights = xp.concatenate([earlier, weights[own] * self.weight_unit])
        self.is_held_out = xp.arange(len(self.targets)) >= self.n_own_rows

    def _first_scores(self, n_rows: int, matrix: Array) -> Array:
        """Only a warm start reads `matrix`."""
        model, backend = self.model, self.backend
        scores = backend.xp.empty((self.loss.n_outputs, n_rows))
        scores[:] = backend.asarray(model.baseline_ / self.units.score)[:, None]
        if self.n_done:
            sums = backend.xp.tile(backend.asarray(model.baseline_), (len(matrix), 1))
            add_votes(backend, model._node_table(backend), model._votes(backend), matrix, sums)
            scores[:] = sums.T / self.units.score
        return scores

    def _history(self, booster: GradientBooster) -> Any:
        """A function that gives the scores so far: a column for the training rows, and one for the
        held-out rows if there are any."""
        xp, is_held_out = self.backend.xp, self.is_held_out
        masks = (
            [xp.ones(len(self.targets), bool)]
            if is_held_out is None
            else [~is_held_out, is_held_out]
        )
        if self.scorer:
            sets = [self._scored_rows(mask, is_held_out=bool(at)) for at, mask in enumerate(masks)]
            history = ScorerHistory(self.scorer, sets, partial(self._stand_in, booster))
            return lambda: history.up_to(booster.next_round - self.n_done)
        weights = 1.0 if self.weights is None else self.weights / self.weight_unit
        samples = [losses.Sample(self.targets, weights * mask, self.machines) for mask in masks]
        factors = np.array([-self.units.loss * sample.one / sample.total for sample in samples])
        return lambda: booster.loss_sums()[:, : len(masks)] * factors

    def _scored_rows(self, mask: Array, *, is_held_out: bool) -> ScoredRows:
        indices = np.flatnonzero(to_host(mask))
        if not is_held_out and len(indices) > _MAX_SCORED_TRAINING_ROWS:
            indices = indices[stratified_sample(0, len(indices), _MAX_SCORED_TRAINING_ROWS)]
        rows, own = self.table.rows, indices
        if is_held_out and self.given and self.given.rows:
            rows, own = self.given.rows, indices - self.n_own_rows
        table = (rows.source.take(own) or rows.take(own).batch).table
        placed = self.backend.asarray(indices)
        y = to_host(self.targets[placed])
        y = self.model.classes_[y.astype(np.intp)] if self.loss.n_classes else y
        weights = None if self.weights is None else to_host(self.weights[placed])
        return ScoredRows(placed, table, y, weights)

    def _stand_in(self, booster: GradientBooster, rows: ScoredRows) -> "GradientBoosting":
        own = booster.rounds.scores()[:, rows.indices]
        scores: HostArray = to_host(own).T * self.units.score
        return self.model._answering(rows.X, scores)


def _scorer(model: "GradientBoosting") -> Any:
    if isinstance(model.scoring, str) and model.scoring == "loss":
        return None
    from sklearn.metrics import check_scoring

    return check_scoring(model, model.scoring)
