"""A network set against its examples: gradients as sums over chunks, and minibatch steps."""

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
    copies_of_rows,
    forward,
    learner_for,
    placed,
)
from gpuml.models.neural_network import inputs
from gpuml.models.neural_network.examples import Examples, ExampleSet, Selection
from gpuml.runtime.backend import Array, Backend, HostArray

_BYTES_BESIDE_ROWS = 32  # for each row: its code, target, weight and place in the order


def rows_to_learn(backend: Backend, source: RowSource, encoding: Encoding) -> ChunkedRows:
    row_bytes = encoding.columns.count * np.dtype(encoding.columns.dtype).itemsize
    work_bytes = copies_of_rows(backend) * row_bytes + _BYTES_BESIDE_ROWS
    return ChunkedRows(backend, source, encoding, work_bytes)


class Lesson(NamedTuple):
    """What makes a learner of some examples. It is all on the host."""

    network: Network
    centres: HostArray
    scales: HostArray
    levels: tuple[float, float]
    """The targets of a wrong class's output and of the right one's."""
    mean_weight: float

    def inputs(self, backend: Backend, rows: Array) -> Inputs:
        return inputs.inputs_of(backend, rows, self.centres, self.scales)

    def learner(self, backend: Backend, examples: Examples) -> Learner:
        rows, wanted, weights = examples
        weights = None if weights is None else weights / self.mean_weight
        targets = inputs.targets_of(backend, wanted, weights, rows.dtype, self.levels)
        return learner_for(backend, self.network, self.inputs(backend, rows), targets)


class Learning:
    """Losses and gradients are sums over rows whose weights have a mean of 1."""

    def __init__(
        self,
        examples: ExampleSet,
        network: Network,
        centres: HostArray,
        scales: HostArray,
        levels: tuple[float, float] = (0.0, 1.0),
    ) -> None:
        self.backend, self.examples, self.n_rows = examples.backend, examples, examples.n_rows
        self.lesson = Lesson(network, centres, scales, levels, examples.total_weight / self.n_rows)

    def gradient(self, weights: Array) -> tuple[Array, Array]:
        """The loss of all the examples, and its gradient."""
        return self.examples.rows.total(_gradient, self.examples.selection, self.lesson, weights)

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
            learner = _learner(self.backend, chunk, self.examples.selection, self.lesson)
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

    def answers(self, weights: Array) -> tuple[Array, Array, Array]:
        """Each example's outputs, what was wanted, and its share of the weight."""
        parts = self.examples.rows.map(_answers, self.examples.selection, self.lesson, weights)
        found = zip(*(part for part in parts if part is not None), strict=True)
        outputs, wanted, shares = (self.backend.asarray(joined(own)) for own in found)
        return outputs, wanted, shares / self.examples.total_weight

    def _rows_at_a_time(self, batch: int) -> int:
        return batch * max(self.examples.rows.rows_to_take() // batch, 1)

    def _learner_of(self, positions: HostArray) -> Learner:
        return self.lesson.learner(self.backend, self.examples.take(positions))


def _learner(backend: Backend, chunk: Chunk, selection: Selection, lesson: Lesson) -> Learner:
    return chunk.kept(
        "learner", lambda: lesson.learner(backend, selection.examples(backend, chunk))
    )


def _gradient(
    backend: Backend, chunk: Chunk, selection: Selection, lesson: Lesson, weights: Array
) -> tuple[Array, Array]:
    count = len(selection.examples(backend, chunk).rows)
    if count == 0:
        return backend.xp.zeros(()), backend.xp.zeros(len(weights))
    with np.errstate(all="ignore"):
        return _learner(backend, chunk, selection, lesson).gradient(
            placed(backend, weights), 0, count
        )


def _answers(
    backend: Backend, chunk: Chunk, selection: Selection, lesson: Lesson, weights: Array
) -> tuple[Array, Array, Array] | None:
    rows, wanted, shares = selection.examples(backend, chunk)
    if len(rows) == 0:
        return None
    outputs = forward(
        backend, lesson.network, placed(backend, weights), lesson.inputs(backend, rows)
    )
    return outputs, wanted, backend.xp.ones(len(rows)) if shares is None else shares
