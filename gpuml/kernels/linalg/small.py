"""Where algebra on small matrices is quickest."""

from dataclasses import replace

import numpy as np

from gpuml.runtime.backend import Backend

_LARGEST_SIDE = 256  # The host multiplies two such matrices in the time of a few launches.


def backend_for_algebra(backend: Backend, side: int) -> Backend:
    """For a long series of operations on matrices of this side, which never meet the rows."""
    return replace(backend, xp=np, gpu_index=None) if side <= _LARGEST_SIDE else backend
