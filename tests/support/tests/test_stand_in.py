"""The stand-in is as strict as CuPy, and offers nothing that CuPy lacks."""

import inspect

import numpy as np
import pytest

from tests.support import nvrtc, stand_in
from tests.support.requirements import require
from tests.support.stand_in import counters, cupy, functions


@pytest.mark.parametrize(
    "mistake",
    [
        np.asarray,
        np.exp,
        lambda x: x + np.ones(3),
        lambda x: np.ones(3) + x,
        lambda x: x * [1, 2, 3],
        lambda x: x[[0, 1]],
        lambda x: x.__setitem__(slice(None), np.ones(3)),
        lambda x: cupy.exp(np.ones(3)),
        lambda x: cupy.concatenate([x, np.ones(3)]),
        lambda x: x.sum(initial=0),
        lambda x: cupy.bincount(x.astype(int), weights=x),
        lambda x: cupy.asarray(["text"]),
        lambda x: range(x.astype(int).sum()),
        lambda x: {x.sum(): 1},
    ],
)
def test_refuses_what_a_gpu_would(mistake):
    with pytest.raises(TypeError):
        mistake(cupy.asarray([1.0, 2.0, 3.0]))


def test_counts_synchronisations_and_transfers():
    counters.reset()
    x = cupy.asarray(np.arange(4.0))
    total = (x * 2).sum()
    assert (counters.launches, counters.synchronisations, counters.bytes_to_device) == (2, 0, 32)
    assert (float(total), bool(total > 1), len(x[x > 1]), len(cupy.unique(x))) == (12, True, 2, 4)
    assert counters.synchronisations == 4


def test_every_name_and_keyword_is_in_cupy():
    require(nvrtc.missing_tool())
    import cupy as real

    for fake, genuine in (
        (stand_in.cupy, real),
        (stand_in.cupy.linalg, real.linalg),
        (stand_in.cupy.cuda, real.cuda),
        (stand_in.cupy.cuda.runtime, real.cuda.runtime),
        (stand_in.ndarray, real.ndarray),
        (stand_in.Event, real.cuda.Event),
    ):
        assert [n for n in vars(fake) if not n.startswith("_") and not hasattr(genuine, n)] == []
    for name, (_, keywords, _) in functions.ARRAY_FUNCTIONS.items():
        if keywords:
            assert keywords <= inspect.signature(getattr(real, name)).parameters.keys(), name
