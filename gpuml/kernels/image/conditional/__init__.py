"""The missing pixels of patches, as their expectation under a mixture of Gaussians.

With precision matrix P, the missing pixels M of a patch have the mean `-inv(P[M, M]) P[M, K] x[K]`
given the known ones K. The same Cholesky factor gives the likelihood of those. A patch's contrast
is integrated out, which makes each component a Student's t: the log joint density is

    offset - (log det P[M, M] + (|K| - 1) * log(floor + distance / |K|)) / 2

where `distance` is the least `x P x` over the missing pixels.
"""

from typing import NamedTuple

import numpy as np

from gpuml.runtime.backend import Array, Backend

SIDE, SIZE = 8, 64
N_COMPONENTS = 32
MOST_PLANES = 4


class PatchPrior(NamedTuple):
    precisions: Array
    """float32 (N_COMPONENTS, SIZE, SIZE). Each matrix has the flat patch as its only null vector,
    so that a patch's level has no prior."""
    offsets: Array
    """float32 (patches, N_COMPONENTS), or (N_COMPONENTS,) if all patches share them."""
    floor: float


class Expectations(NamedTuple):
    patches: Array
    """float32 (patches, planes, SIZE), with the known pixels as they were."""
    responsibilities: Array
    """float32 (patches, N_COMPONENTS)"""
    spreads: Array
    """float32 (patches,): the expected `floor + distance / |K|`."""


def expectations(backend: Backend, patches: Array, known: Array, prior: PatchPrior) -> Expectations:
    """`patches` is float32 (patches, planes, SIZE), and `known` is uint8 (patches, SIZE), with at
    least one pixel of each patch set. Both are C-contiguous. The first plane decides the
    responsibilities, and the others share them. The bodies agree within rounding."""
    xp, count = backend.xp, len(patches)
    out = Expectations(
        patches.copy(), xp.empty((count, N_COMPONENTS), np.float32), xp.empty(count, np.float32)
    )
    offsets = backend.contiguous(xp.broadcast_to(prior.offsets, out.responsibilities.shape))
    backend.body(__name__).expectations(backend, known, prior._replace(offsets=offsets), out)
    return out
