"""A fitted network, made ready on a device."""

from typing import Any

from gpuml.kernels.dense.mlp import LEAKY, Network, forward_of
from gpuml.models._base import weight_checks as checks
from gpuml.models.neural_network import inputs
from gpuml.runtime.backend import Array, Backend, HostArray


class Predictor:
    def __init__(
        self,
        backend: Backend,
        network: Network,
        layers: tuple[list[HostArray], list[HostArray]],
        scaling: tuple[HostArray, HostArray],
        dtype: Any,
    ) -> None:
        """`layers` are the matrices and the biases, and `scaling` the centres and the scales."""
        weights = inputs.flat_weights(backend, network, *layers, dtype)
        no_rows = inputs.inputs_of(backend, backend.xp.empty((0, 0), dtype), *scaling)
        self._backend, self._forward = backend, forward_of(backend, network, weights, *no_rows[1:])

    def __call__(self, rows: Array) -> Array:
        outputs = self._forward(self._backend.contiguous(rows))
        checks.refuse_overflow(self._backend, outputs)
        return outputs


def needs_of(network: Network) -> tuple[int, bool]:
    """The bytes that a row takes, and whether a NaN or an infinity is sure to reach its outputs."""
    return 16 * int(network.widths.sum()), network.hidden.kind == network.output.kind == LEAKY
