"""The settings and counts that Python shares with the mock driver. See driver/driver.h."""

import ctypes
import gc
import sys
from contextlib import contextmanager

MODELS = {
    "sm_70": {"capability": 70, "multiprocessors": 80, "shared_bytes": 96 * 1024},  # V100
    "sm_75": {"capability": 75, "multiprocessors": 40, "shared_bytes": 64 * 1024},  # T4
    "sm_90": {"capability": 90, "multiprocessors": 132, "shared_bytes": 227 * 1024},  # H100
}
MOST_CARDS = 4


def _integers(*names):
    return [(name, ctypes.c_int64) for name in names]


class Card(ctypes.Structure):
    """What each of `count` cards is like. With a count of 0 the machine has no driver.

    Allocations fail past `memory_bytes`. `free_bytes` only caps what a card reports as free.
    `largest_computed_bytes` is 0 but in a `dry_run`.
    """

    _SETTINGS = (
        "count",
        "capability",
        "multiprocessors",
        "shared_bytes",
        "memory_bytes",
        "free_bytes",
        "largest_computed_bytes",
    )
    _fields_ = (*_integers(*_SETTINGS), ("used_bytes", ctypes.c_int64 * MOST_CARDS))
    missing = ()
    """The libraries that do not load, of "cublas" and "cusolver"."""

    def __setattr__(self, name, value):
        if name == "free_bytes" and self.count and (cupy := sys.modules.get("cupy")):
            if value < self.memory_bytes:
                gc.collect()  # Arrays in cycles would join the pool at some later moment.
            cupy.get_default_memory_pool().free_all_blocks()  # Or they would count as free too.
        super().__setattr__(name, value)

    def settings(self):
        return {name: getattr(self, name) for name in (*self._SETTINGS, "missing")}

    def update(self, settings):
        for name, value in settings.items():
            setattr(self, name, value)


class Counters(ctypes.Structure):
    """What the process has asked of the driver since `reset`.

    A launch is a kernel, a graph, a library call, or a fill or copy within the cards.
    `pinned_bytes` is what is held now, and outlasts a reset.
    """

    _SINCE_RESET = (
        "launches",
        "synchronisations",
        "bytes_to_host",
        "bytes_to_device",
        "allocated_bytes",
        "peak_used_bytes",
        "peak_pinned_bytes",
        "largest_pinned_block",
    )
    _fields_ = _integers(*_SINCE_RESET, "pinned_bytes")

    def reset(self):
        for name in self._SINCE_RESET:
            setattr(self, name, 0)
        self.peak_pinned_bytes = self.pinned_bytes
        self.peak_used_bytes = max(card.used_bytes)

    @contextmanager
    def paused(self):
        before = {name: getattr(self, name) for name in self._SINCE_RESET}
        yield
        for name, value in before.items():
            setattr(self, name, value)


card, counters = Card(), Counters()
unordered_sums = []
"""The names of kernels that were loaded with an atomic sum of floats in them."""
