"""Trees are handed out to workers that come and go, one share to a worker at a time."""

import os
import sys
import time
from itertools import pairwise

import distributed
import pytest

from gpuml.distributed import cluster, shards, shares
from tests.support.dask_cluster import local_client, losing_a_worker


def _grow(seconds, numbers, shard):
    start = time.time()
    time.sleep(seconds * len(numbers))
    return os.getpid(), start, time.time(), numbers, shard


def _failing(*_):
    raise ValueError("no such tree")


@pytest.fixture(scope="module")
def client():
    with local_client(threads_per_worker=2) as client:
        yield client


def test_an_error_leaves_nothing_on_the_cluster(client):
    with pytest.raises(ValueError, match="no such tree"):
        shares.grow_in_shares(client, _failing, 0, range(50), [[]], verbose=0)
    for _ in range(100):
        if not (left := client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.tasks])):
            break
        time.sleep(0.1)
    assert left == []


def test_the_survivor_takes_a_dead_workers_share_only_after_its_own(client):
    with losing_a_worker(client, "_grow"):
        grown = shares.grow_in_shares(client, _grow, 0.3, range(3, 9), [[0], [1]], verbose=0)
    by_tree = [(tree, *shard) for *_, numbers, shard in grown for tree in numbers]
    assert by_tree == [(3, 0), (4, 0), (5, 0), (6, 1), (7, 1), (8, 1)]
    for one, later in pairwise(sorted(share[:3] for share in grown)):
        assert one[0] != later[0] or one[2] <= later[1]


def test_a_share_that_kills_one_worker_after_another_ends_the_fit():
    schedule = shares._Schedule(range(5, 6), 1)
    for worker in "abc":
        schedule.lose(*schedule.assign({worker: 1}, []))
    with pytest.raises(RuntimeError, match="4 workers died while growing tree 5, the last at d"):
        schedule.lose(*schedule.assign({"d": 1}, []))


def test_an_adaptive_cluster_grows_and_its_new_worker_gets_trees(monkeypatch):
    def grow(*_):
        time.sleep(0.5 * (len(distributed.get_client().nthreads()) == 1))
        return distributed.get_worker().address

    monkeypatch.setattr(shares._Schedule, "finish", lambda *_: None)  # However slowly it starts.
    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(
        n_workers=1, threads_per_worker=1, processes=False, **options
    ) as client:
        client.cluster.adapt(minimum=1, maximum=2, interval="100ms", wait_count=1000)
        workers = shares.grow_in_shares(client, grow, 0, range(40), [[]], verbose=0)
    assert len(set(workers)) == 2


@pytest.mark.parametrize(
    ("seconds", "sizes"), [(0.1, [2, 2, 49, 47]), (60, [2, 2, 8, 8, 32, 32, 16])]
)
def test_quick_trees_take_few_shares_and_slow_ones_leave_trees_for_later(seconds, sizes):
    schedule, running, given = shares._Schedule(range(100), 1), [], []
    while schedule.waiting:
        new = list(schedule.assign({"a": 2, "b": 2}, running))
        first, *running = running + new
        schedule.finish(first._replace(started=time.monotonic() - seconds))
        given += [len(share.numbers) for share in new]
    assert given == sizes


def test_workers_on_one_card_share_its_memory(monkeypatch):
    def count(*cards):
        workers = [shards._Capacity(10**12, 1, 10**10, card) for card in cards]
        monkeypatch.setattr(shards, "on_each_worker", lambda *_: workers)
        return shards.count_shards(None, None, 10, 5 * 10**7, lambda _: (100, 100))

    assert (count(b"one", b"two"), count(b"one", b"one")) == (1, 2)


def test_a_dask_cuda_worker_keeps_to_its_own_card(monkeypatch):
    placement = cluster.Placement("cuda:1", None, None, object)
    assert placement.own_device() == "cuda:1"
    monkeypatch.setitem(sys.modules, "dask_cuda", object())
    assert placement.own_device() == "cuda:0"
    assert placement._replace(device="cpu").own_device() == "cpu"
