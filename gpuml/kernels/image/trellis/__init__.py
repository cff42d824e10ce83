"""Trellis-coded quantisation (Marcellin and Fischer, 1990), with the four states of H.266.

Two quantisers take turns: one has the even multiples of the step, and the other has zero and the
odd multiples. The parity of each index chooses the next state, and the state the quantiser. The
Viterbi algorithm finds the path through a patch with the least squared error plus weighted bits.
"""

from functools import cache

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray

LARGEST_VALUE = 2**26
N_CONTEXTS = 256
"""A context is a running mean of the path's magnitudes, in sixteenths of a step."""
_ERROR_PER_BIT = 0.27  # the Lagrange multiplier, in squared steps
_BITS_TO_START = 4.0  # A patch with any coefficient must name its component and its last one.


def quantise(backend: Backend, coefficients: Array, labels: Array, step: float) -> Array:
    """The int32 multiples of `step` that stand for float32 `coefficients`.

    Both are flat, and laid out by `labels` as `quadtree` describes. A patch's first coefficient,
    its mean, is rounded to an even multiple. The path starts at the second, in state 0. No
    coefficient may exceed LARGEST_VALUE steps. The bodies agree exactly.
    """
    values = backend.xp.empty(len(coefficients), np.int32)
    costs, start_cost = backend.asarray(_costs()), _ERROR_PER_BIT * _BITS_TO_START
    backend.body(__name__).quantise(
        backend, coefficients, labels, 1 / step, costs, start_cost, values
    )
    return values


@cache
def _costs() -> HostArray:
    """(2 quantisers, contexts, 3): the weighted bits of a zero, of any other value, and of each
    step of its magnitude. They are those of a Laplace distribution about the context's mean."""
    scale = 0.55 + np.arange(N_CONTEXTS) / 16
    zero_up_to, smallest = np.array([[1.25], [0.85]]), np.array([[2], [1]])
    nonzero, slope = np.exp(-zero_up_to / scale), np.minimum(np.log2(np.e) / scale, 0.7)
    first = 1 - np.log2(nonzero * (1 - 2 ** (-2 * slope)))
    bits = np.broadcast_arrays(-np.log2(1 - nonzero), first - slope * smallest, slope)
    costs: HostArray = _ERROR_PER_BIT * np.stack(bits, axis=2)
    return costs
