import sys
from itertools import repeat
from types import SimpleNamespace

import numpy as np
import pytest

import gpuml
from gpuml.runtime.backend import resolve
from gpuml.runtime.memory import shared_among
from gpuml.runtime.spill import spill


@pytest.fixture(autouse=True)
def _empty_pool(emulated, monkeypatch):
    """Earlier tests may have left arrays in CuPy's own."""
    monkeypatch.setattr(emulated.cupy, "get_default_memory_pool", emulated.cupy.cuda.MemoryPool)


def test_tasks_divide_the_budget_and_the_free_memory(emulated):
    alone = resolve("cuda").memory_budget()
    with shared_among(4):
        assert resolve("cuda").memory_budget() == resolve("cuda").spare_bytes() == alone // 4
        with gpuml.use_memory_budget(4000):
            assert resolve("cpu").memory_budget() == resolve("cuda").memory_budget() == 1000
    assert resolve("cuda").memory_budget() == alone


class Pool(SimpleNamespace):
    def pool_size(self):
        return 8000


class Tracking(SimpleNamespace):
    def get_allocated_bytes(self):
        return 1000


class Statistics(SimpleNamespace):
    allocation_counts = SimpleNamespace(current_bytes=3000)


@pytest.mark.parametrize(
    ("resource", "free"),
    [
        (Tracking(upstream_mr=Pool()), 7000),
        (Statistics(upstream_mr=Pool()), 5000),
        (Pool(), 4000),
        (Tracking(upstream_mr=object()), 0),
    ],
)
def test_an_rmm_pool_counts_if_cupy_draws_on_it(emulated, monkeypatch, resource, free):
    """RMM needs a card, so these classes pose as its memory resources."""
    mr = SimpleNamespace(
        get_current_device_resource=lambda: resource,
        PoolMemoryResource=Pool,
        TrackingResourceAdaptor=Tracking,
        StatisticsResourceAdaptor=Statistics,
    )
    monkeypatch.setitem(sys.modules, "rmm", SimpleNamespace(mr=mr))
    backend, emulated.card.free_bytes = resolve("cuda"), 100
    assert backend.free_bytes() == 100
    allocator = SimpleNamespace(__module__="rmm.allocators.cupy")
    monkeypatch.setattr(emulated.cupy.cuda, "get_allocator", lambda: allocator)
    assert backend.free_bytes() == 100 + free


def test_a_spill_that_the_disk_cannot_hold_is_refused_at_once():
    chunks = repeat(np.zeros((1, 2**17)), 3)
    with pytest.raises(MemoryError, match=f"{2**50:,} bytes are needed"):
        spill(resolve("cpu"), chunks, 2**30, None)
