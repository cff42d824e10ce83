"""Real Dask workers, in processes of their own, that listen only on this machine."""

import os
from contextlib import ExitStack, contextmanager

from distributed import Client, LocalCluster, WorkerPlugin

from tests.support import rig

# Before Dask imports CuPy.
_INSTALL_RIG = "from tests.support import rig; rig.install()"
_installed = ExitStack()


@contextmanager
def local_client(n_workers=2, **options):
    settings = {"threads_per_worker": 1, "memory_limit": "2GB", "silence_logs": 50} | options
    # Even without a dashboard the scheduler serves HTTP, by default on a port that may be taken.
    scheduler = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(
            n_workers=n_workers,
            host="127.0.0.1",
            dashboard_address=None,
            scheduler_kwargs=scheduler,
            env={"GPUML_DEVICE": "cpu"},
            preload=[] if rig.missing_tool() else [_INSTALL_RIG],
            **settings,
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


class _Dying(WorkerPlugin):
    def __init__(self, name, n_survived):
        self.task_name, self.n_survived = name, n_survived

    def transition(self, key, start, finish, **details):
        if finish == "executing" and str(key).startswith(self.task_name):
            self.n_survived -= 1
            if self.n_survived < 0:
                os._exit(1)


@contextmanager
def losing_a_worker(client, task_name, n_survived=0):
    """One worker's process ends without a word as it starts such a task. Its nanny replaces it."""

    def arm(dask_worker):
        dask_worker.plugins["dying"] = _Dying(task_name, n_survived)

    before = client.run(os.getpid)
    victim = min(before)
    client.run(arm, workers=[victim])
    yield
    client.wait_for_workers(len(before), timeout=60)
    assert before[victim] not in client.run(os.getpid).values(), "the worker did not die"


def _emulate(is_on):
    if is_on:
        _installed.enter_context(rig.running(emulate=True, multiprocessors=2))
    else:
        _installed.close()
    return rig.counters.launches


def bytes_to_device():
    return rig.counters.bytes_to_device


@contextmanager
def emulated_cards(client):
    """Each worker has a GPU, this process has none, and every card must get work."""
    client.run(_emulate, True)
    try:
        yield
    finally:
        launches = client.run(_emulate, False)
    assert min(launches.values()) > 10
