from itertools import pairwise

import numpy as np
import pytest

from gpuml.kernels.trees.medians import NO_CUT, Responses, cheapest_cuts
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize("sizes", [[], [1], [31, 1, 33, 2, 64]])
def test_the_cheapest_cut_is_that_of_trying_every_centre(backend, sizes):
    random, bounds = np.random.default_rng(0), np.cumsum([0, *sizes])
    node = np.arange(len(sizes)).repeat(sizes)
    weights, values = random.integers(1, 9, len(node)), random.integers(0, 20, len(node)) << 47
    values = values[np.lexsort((values, node))]
    order = np.lexsort((random.random(len(node)), node))
    is_allowed = (random.random(len(node)) < 0.7) & (np.diff(node, append=-1) == 0)

    def cost(rows):
        return min(weights[rows] @ np.abs(values[rows] - centre) for centre in values[rows])

    wanted = [
        min(
            (
                (cost(order[a : at + 1]) + cost(order[at + 1 : b]), at)
                for at in range(a, b)
                if is_allowed[at]
            ),
            default=(NO_CUT, NO_CUT),
        )
        for a, b in pairwise(bounds)
    ]
    responses = Responses(*map(backend.asarray, (bounds, node, weights, values)))
    found = cheapest_cuts(backend, responses, backend.asarray(order), backend.asarray(is_allowed))
    assert list(zip(*(to_host(part).tolist() for part in found), strict=True)) == wanted
