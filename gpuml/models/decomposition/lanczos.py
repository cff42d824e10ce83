"""The leading eigenpairs of an operator, by block Lanczos with thick restarts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_SPARE_BLOCKS = 12
_DEPENDENT = 1e-13  # a squared length, beside the block's largest
_NEGLIGIBLE = 1e-13  # a residual, beside the largest eigenvalue
_LEAST_LARGEST = 1e-3  # Beside the trace. An operator may be nothing but rounding.
_RESOLVED = 1e-4  # an eigenvalue, beside the largest
_TIE = 100  # tolerances


class Eigenpairs(NamedTuple):
    values: HostArray
    """Falling."""
    vectors: Array
    """As rows."""
    has_converged: bool


def basis_size(count: int, width: int) -> int:
    """The most vectors that are held. The operator must be larger."""
    return max(2 * count + _SPARE_BLOCKS * width // 2, _SPARE_BLOCKS * width)


def lanczos(
    backend: Backend,
    apply: Callable[[Array], Array],
    start: Array,
    count: int,
    max_steps: int,
    tol: float,
    random: np.random.Generator,
    rounding: float = 0.0,
) -> Eigenpairs:
    """`apply` is a positive semi-definite matrix times (size, width), the shape of `start`, with
    a trace near 1. It ends once each residual is within `tol` of its eigenvalue, or within the
    `rounding` of `apply`. Values below that are zero. All is float64."""
    (size, width), block, used = start.shape, start.T, 0
    capacity = min(basis_size(count, width), max_steps * width)
    backend.require_memory(16 * capacity * size, "the Lanczos vectors")
    basis, projected = backend.xp.empty((capacity, size)), np.zeros((capacity, capacity))
    for step in range(1, max_steps + 1):
        new = slice(used, used := used + width)
        basis[new] = _orthonormal(backend, block, basis[: new.start], random)
        image = apply(basis[new].T).T
        overlaps = image @ basis[:used].T
        block, projected[new, :used] = image - overlaps @ basis[:used], to_host(overlaps)
        values, rotation = (own[..., ::-1] for own in np.linalg.eigh(projected[:used, :used]))
        # Only the last block's image leaves the basis, so it holds every residual.
        last = rotation[new, :count]
        squares = (last * (to_host(block @ block.T) @ last)).sum(axis=0)
        allowed = tol * values[:count] + _NEGLIGIBLE * max(values[0], _LEAST_LARGEST) + rounding
        has_converged = used >= count and bool((squares <= allowed**2).all())
        if has_converged or step == max_steps:
            break
        if used + width > capacity:
            kept = (count + used - width) // 2
            basis[:kept] = backend.contiguous(rotation[:, :kept].T) @ basis[:used]
            projected[:kept, :kept], used = np.diag(values[:kept]), kept
    vectors = backend.contiguous(rotation[:, :count].T) @ basis[:used]
    return Eigenpairs(np.where(values > rounding, values, 0)[:count], vectors, has_converged)


def n_trusted(values: HostArray, width: int, tol: float) -> int:
    """How many of the leading values are surely right. Those far below the largest are lost in its
    rounding, and of an eigenvalue that is repeated only `width` copies may have been found."""
    count = int((values >= _RESOLVED * values[0]).sum())
    ends = np.searchsorted(-values, -values * (1 - min(_TIE * tol, _RESOLVED)), side="right")
    is_full = (ends - np.arange(len(values)) >= width) & (ends < len(values))
    return int(ends[is_full].min(initial=count))


def _orthonormal(
    backend: Backend, block: Array, basis: Array, random: np.random.Generator
) -> Array:
    """Rows that span `block`, which is nearly orthogonal to `basis`, and are orthogonal to it.
    Random rows stand in for those that depend on the others."""
    for is_repeat in (False, True):
        if is_repeat:
            block -= (block @ basis.T) @ basis
        squares, rotation = np.linalg.eigh(to_host(block @ block.T))
        n_lost = int((squares <= _DEPENDENT * squares[-1]).sum())
        squares[:n_lost] = np.inf
        block = backend.contiguous((rotation / np.sqrt(squares)).T) @ block
        if n_lost:
            drawn = random.standard_normal((n_lost, block.shape[1])) / block.shape[1] ** 0.5
            block[:n_lost] = backend.asarray(drawn)
            block -= (block @ basis.T) @ basis
            return _orthonormal(backend, block, basis, random)
    return block
