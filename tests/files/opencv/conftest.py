from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from importlib.util import find_spec
from multiprocessing import get_context

import pytest

from tests.support.requirements import require


@pytest.fixture(scope="session")
def in_cv2():
    """Calls a function of oracle.py in another process. A crash there fails only its own test."""
    require(None if find_spec("cv2") else "opencv-python-headless is not installed")
    pools = []

    def call(function, *arguments, **keywords):
        pools[:] = pools or [ProcessPoolExecutor(1, get_context("spawn"))]
        try:
            return pools[0].submit(function, *arguments, **keywords).result()
        except BrokenProcessPool:
            pools.clear()
            raise

    yield call
    for pool in pools:
        pool.shutdown()
