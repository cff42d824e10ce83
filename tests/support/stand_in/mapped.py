"""Pinned host memory that a device array can lie in."""

import numpy as np

HOST_ALLOC_MAPPED = 2


class PinnedMemory:
    def __init__(self, size, flags=0):
        assert flags & HOST_ALLOC_MAPPED, "the card could not reach it"
        self._bytes = np.full(size, 0xF7, np.uint8)
        self.ptr = self._bytes.ctypes.data


class UnownedMemory:
    def __init__(self, ptr, size, owner, device_id):
        assert (ptr, size) == (owner.ptr, len(owner._bytes)), "the owner must keep it alive"
        self._bytes = owner._bytes


class MemoryPointer:
    def __init__(self, mem, offset):
        self._bytes = mem._bytes[offset:]

    def _view(self, shape, dtype):
        return self._bytes.view(dtype).reshape(shape)
