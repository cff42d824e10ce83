"""Runs a program, which is a function of the module `ml`, on gpuml and on cv2."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from importlib.util import find_spec

import pytest

import gpuml.opencv
from tests.opencv.support import on_cv2
from tests.support.requirements import require


@pytest.fixture(autouse=True)
def _same_random_numbers():
    gpuml.opencv.setRNGSeed(0)


@pytest.fixture(scope="session")
def oracle():
    """cv2 has a process of its own, since some of its faults end the interpreter."""
    require(None if find_spec("cv2") else "opencv-python-headless is not installed")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        yield lambda program, *arguments: pool.submit(on_cv2, program, *arguments).result(120)


@pytest.fixture
def both(oracle):
    def run(program, *arguments):
        return program(gpuml.opencv, *arguments), oracle(program, *arguments)

    return run
