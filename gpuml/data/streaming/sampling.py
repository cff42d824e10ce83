"""Choices of rows that depend on their indices alone, and so not on where chunks are cut."""

import numpy as np

from gpuml.data.streaming.chunks import Chunk
from gpuml.data.streaming.rows import ChunkedRows
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

_FEWEST_WITH_WEIGHT = 1 / 8  # of a sample; with fewer, the rows that have weight are sought out


def uniform_draws(backend: Backend, key: int, start: int, count: int) -> Array:
    """float32 in (0, 1]: draws from `start` on, of a counter-based generator with a 32-bit key."""
    bits = backend.xp.arange(count, dtype=np.uint32)
    bits += np.uint32(start % 2**32)
    bits *= np.uint32(0x9E3779B1)
    bits ^= np.uint32(key)
    for shift, factor in ((16, 0x7FEB352D), (15, 0x846CA68B)):
        bits ^= bits >> np.uint32(shift)
        bits *= np.uint32(factor)
    return (bits.astype(np.float32) + np.float32(1)) * np.float32(2**-32)


def sample_rows(rows: ChunkedRows, count: int) -> HostArray:
    """Up to `count` encoded rows from all over the table, leaving out those without weight."""
    chunk = rows.take(np.arange(0, len(rows), -(-len(rows) // count)))
    if chunk.weights is None:
        return to_host(chunk.X)
    has_weight = to_host(chunk.weights) > 0
    if has_weight.mean() >= _FEWEST_WITH_WEIGHT:
        some: HostArray = to_host(chunk.X)[has_weight]
        return some
    indices = np.concatenate(list(rows.map_responses(_indices_with_weight, count)))
    return to_host(rows.take(_scattered(indices, count)).X)


def _indices_with_weight(backend: Backend, chunk: Chunk, count: int) -> HostArray:
    return _scattered(chunk.start + np.flatnonzero(to_host(chunk.weights)), count)


def _scattered(indices: HostArray, count: int) -> HostArray:
    """Fibonacci hashing spaces them evenly, and ranks any two indices alike in every chunk."""
    ranks = indices.astype(np.uint32) * np.uint32(0x9E3779B1)
    return np.sort(indices[np.argsort(ranks)[:count]])
