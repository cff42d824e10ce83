"""A network's loss on its examples: gradients as sums over chunks, and minibatch steps."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gpuml.data.streaming.chunks import Chunk, Encoding, joined
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.data.streaming.sources import RowSource
from gpuml.kernels.dense.mlp import (
    Inputs,
    Learner,
    Network,
    Rule,
    Targets,
    copies_of_rows,
    forward,
    learner_for,
    placed,
)
from gpuml.models._dense.examples import Examples, ExampleSet, Selection
from gpuml.models._dense.forward import kernel_scaling
from gpuml.models.preprocessing.scaler import clipped
from gpuml.runtime.backend import Array, Backend, HostArray

_BYTES_BESIDE_ROWS = 32  # for each row: its code, target, weight and place in the order


def training_rows(
    backend: Backend, source: RowSource, encoding: Encoding, is_clipped: bool = False
) -> ChunkedRows:
    row_bytes = encoding.columns.count * np.dtype(encoding.columns.dtype).itemsize
    work_bytes = (copies_of_rows(backend) + is_clipped) * row_bytes + _BYTES_BESIDE_ROWS
    return ChunkedRows(backend, source, encoding, work_bytes)


class LossSpec(NamedTuple):
    """What each chunk needs to make its `Learner`. It is all on the host."""

    network: Network
    centres: HostArray
    scales: HostArray
    target_range: tuple[float, float]
    """The targets of a wrong class's output and of the right one's."""
    mean_weight: float
    bounds: HostArray | None
    """What the rows are clipped to."""

    def inputs(self, backend: Backend, rows: Array) -> Inputs:
        rows = clipped(backend, rows, self.bounds)
        return Inputs(rows, *kernel_scaling(backend, self.centres, self.scales, rows.dtype))

    def learner(self, backend: Backend, examples: Examples) -> Learner:
        rows, targets, weights = examples
        weights = None if weights is None else weights / self.mean_weight
        xp, dtype, has_codes = backend.xp, rows.dtype, targets.ndim == 1
        given = Targets(
            targets if has_codes else xp.empty(0, np.int32),
            xp.empty((0, 1), dtype) if has_codes else backend.contiguous(targets, dtype),
            xp.empty(0, dtype) if weights is None else weights.astype(dtype),
            *self.target_range,
        )
        return learner_for(backend, self.network, self.inputs(backend, rows), given)


class TrainingLoss:
    """Losses and gradients are sums over rows whose weights have a mean of 1."""

    def __init__(
        self,
        examples: ExampleSet,
        network: Network,
        centres: HostArray,
        scales: HostArray,
        bounds: HostArray | None = None,
        target_range: tuple[float, float] = (0.0, 1.0),
    ) -> None:
        self.backend, self.examples, self.n_rows = examples.backend, examples, examples.n_rows
        mean_weight = examples.total_weight / self.n_rows
        self.spec = LossSpec(network, centres, scales, target_range, mean_weight, bounds)

    def gradient(self, weights: Array) -> tuple[Array, Array]:
        """The loss of all the examples, and its gradient."""
        return self.examples.rows.total(_gradient, self.examples.selection, self.spec, weights)

    def descend(
        self,
        weights: Array,
        state: Array,
        rule: Rule,
        batch: int,
        order: HostArray,
        rates: HostArray,
    ) -> Array:
        """As `Learner.descend`. Rows that are not kept are fetched some batches at a time."""
        chunk, settings = self.examples.rows.kept_chunk(), (weights, state, rule, batch)
        if chunk is not None:
            learner = _learner(self.backend, chunk, self.examples.selection, self.spec)
            return learner.descend(*settings, order, rates)
        loss, step = 0.0, self._rows_at_a_time(batch)
        for first in range(0, len(order), step):
            own = order[first : first + step]
            own_rates = rates[first // batch : (first + step) // batch]
            in_turn = np.arange(len(own), dtype=np.int32)
            loss = loss + self._learner_of(own).descend(*settings, in_turn, own_rates)
        return loss

    def minibatches(self, order: HostArray, batch: int) -> Iterator[tuple[Learner, int, int]]:
        """Round and round the examples in `order`: a learner, and the range of its rows."""
        is_kept = self.examples.rows.kept_chunk() is not None
        step, learner = len(order) if is_kept else self._rows_at_a_time(batch), None
        while True:
            for first in range(0, len(order), step):
                own = order[first : first + step]
                if learner is None or step < len(order):
                    learner = self._learner_of(own)
                for start in range(0, len(own), batch):
                    yield learner, start, min(start + batch, len(own))

    def outputs(self, weights: Array) -> tuple[Array, Array, Array]:
        """Each example's outputs, its targets, and its share of the weight."""
        parts = self.examples.rows.map(_outputs, self.examples.selection, self.spec, weights)
        found = zip(*(part for part in parts if part is not None), strict=True)
        outputs, targets, shares = (self.backend.asarray(joined(own)) for own in found)
        return outputs, targets, shares / self.examples.total_weight

    def _rows_at_a_time(self, batch: int) -> int:
        return batch * max(self.examples.rows.rows_to_take() // batch, 1)

    def _learner_of(self, positions: HostArray) -> Learner:
        return self.spec.learner(self.backend, self.examples.take(positions))


def _learner(backend: Backend, chunk: Chunk, selection: Selection, spec: LossSpec) -> Learner:
    return chunk.cached(
        "learner", lambda: spec.learner(backend, selection.examples(backend, chunk))
    )


def _gradient(
    backend: Backend, chunk: Chunk, selection: Selection, spec: LossSpec, weights: Array
) -> tuple[Array, Array]:
    count = len(selection.examples(backend, chunk).rows)
    if count == 0:
        return backend.xp.zeros(()), backend.xp.zeros(len(weights))
    with np.errstate(all="ignore"):
        return _learner(backend, chunk, selection, spec).gradient(
            placed(backend, weights), 0, count
        )


def _outputs(
    backend: Backend, chunk: Chunk, selection: Selection, spec: LossSpec, weights: Array
) -> tuple[Array, Array, Array] | None:
    rows, targets, shares = selection.examples(backend, chunk)
    if len(rows) == 0:
        return None
    outputs = forward(backend, spec.network, placed(backend, weights), spec.inputs(backend, rows))
    return outputs, targets, backend.xp.ones(len(rows)) if shares is None else shares
