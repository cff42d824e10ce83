"""Forward passes, gradients and minibatch descent for fully connected networks.

With no hidden layer a network is a linear model. Arrays are C-ordered and have the dtype of the
rows unless stated. Sums have a fixed order, which on the CPU does not depend on the number of
threads. The bodies agree to rounding.
"""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpuml.kernels._cpu.simd import padded
from gpuml.runtime.backend import Array, Backend, HostArray

LEAKY, TANH, GAUSSIAN = range(3)
SOFTMAX, LOGISTIC, SQUARED = range(3)


class Activation(NamedTuple):
    """LEAKY is z above zero and `rate` z below, with rate >= 0. TANH is `height` tanh(`rate` z)
    + `shift`. GAUSSIAN is `height` exp(-`rate` z^2)."""

    kind: int
    rate: float
    height: float = 1.0
    shift: float = 0.0


IDENTITY = Activation(LEAKY, 1.0)


class Network(NamedTuple):
    """Weights are one flat array. From `offsets[l]` it holds a `widths[l]` x `widths[l + 1]`
    matrix: a row for each of `sizes[l]` inputs, then the biases, and zeros everywhere else."""

    sizes: HostArray
    widths: HostArray
    offsets: HostArray
    hidden: Activation
    output: Activation
    """IDENTITY unless the loss is SQUARED."""
    loss: int
    """Cross-entropy over the outputs, or of each output, or half the squared error."""

    @classmethod
    def of(
        cls, sizes: Any, dtype: Any, loss: int, hidden: Any = IDENTITY, output: Any = IDENTITY
    ) -> "Network":
        sizes = np.array(sizes, np.int64)
        widths = padded(sizes + 1, dtype)
        return cls(
            sizes, widths, np.append(0, (widths[:-1] * widths[1:]).cumsum()), hidden, output, loss
        )

    def matrices(self, flat: Array) -> list[Array]:
        """A view of each layer's matrix, padding included."""
        spans, shapes = pairwise(self.offsets.tolist()), pairwise(self.widths.tolist())
        return [
            flat[slice(*span)].reshape(shape) for span, shape in zip(spans, shapes, strict=True)
        ]

    def layers(self, flat: Array) -> list[Array]:
        """A view of each layer's (inputs + 1, outputs) weights, with the biases last."""
        shapes = zip(self.matrices(flat), pairwise(self.sizes.tolist()), strict=True)
        return [matrix[: n_in + 1, :n_out] for matrix, (n_in, n_out) in shapes]

    def places(self) -> HostArray:
        """The flat index of each weight and bias, layer by layer."""
        return np.concatenate([layer.ravel() for layer in self.layers(np.arange(self.offsets[-1]))])

    def penalised(self, dtype: Any) -> HostArray:
        """A flat array with 1 for each weight that is not a bias."""
        mask = np.zeros(self.offsets[-1], dtype)
        for layer in self.layers(mask):
            layer[:-1] = 1
        return mask


class Inputs(NamedTuple):
    """The network sees (rows - centres) * factors."""

    rows: Array
    centres: Array
    factors: Array


class Targets(NamedTuple):
    codes: Array
    """int32: the output whose target is `on`, where the others' is `off`. Or empty."""
    values: Array
    """(rows, outputs) if there are no codes, and otherwise (0, outputs)."""
    weights: Array
    """A factor on each row's loss. Or empty."""
    off: float = 0.0
    on: float = 1.0


class Rule(NamedTuple):
    """For a batch's mean gradient g, with `penalty` w / rows added for weights that are not biases.

    Adam keeps running means m of g and v of g^2, and adds -rate m / (sqrt(v) + epsilon).
    Otherwise m becomes momentum m - rate g and is added, or with Nesterov's momentum m - rate g.
    """

    is_adam: bool
    is_nesterov: bool
    momentum: float
    square_momentum: float
    epsilon: float
    penalty: float
    updates_first: bool = False
    """Each layer is updated before the error passes back through it. Needs batches of one row."""


class Learner(Protocol):
    """A network with its training rows. Losses are sums over rows, as float64 on the device."""

    def gradient(self, weights: Array, start: int, stop: int) -> tuple[Array, Array]:
        """The loss of a range of rows that is not empty, and its gradient as float64."""

    def descend(
        self,
        weights: Array,
        state: Array,
        rule: Rule,
        batch: int,
        order: HostArray,
        rates: HostArray,
    ) -> Array:
        """Update `weights` and `state`, which is (m, v), once for each `batch` rows of the int32
        `order`, with a float64 rate for each step. Every call must pass the same first four."""


def learner_for(backend: Backend, network: Network, inputs: Inputs, targets: Targets) -> Learner:
    learner: Learner = backend.body(__name__).Learner(backend, network, inputs, targets)
    return learner


def copies_of_rows(backend: Backend) -> int:
    """How many copies of its rows a `Learner` keeps."""
    return int(backend.body(__name__).COPIES_OF_ROWS)


def forward_of(
    backend: Backend, network: Network, weights: Array, centres: Array, factors: Array
) -> Callable[[Array], Array]:
    """From rows to (rows, outputs), after the output activation. Any thread may call it."""
    body = backend.body(__name__)
    run: Callable[[Array], Array] = body.Forward(backend, network, weights, centres, factors)
    return run


def forward(backend: Backend, network: Network, weights: Array, inputs: Inputs) -> Array:
    return forward_of(backend, network, weights, inputs.centres, inputs.factors)(inputs.rows)


def placed(backend: Backend, flat: HostArray) -> Array:
    """Weights or their state on the device, aligned as its body likes. Host arrays are copied."""
    return backend.body(__name__).placed(backend, flat)
