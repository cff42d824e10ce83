"""The table of a kernel cache, against a dictionary."""

import numpy as np
import pytest

from gpuml.kernels.svm.cache_table import Table, admit, request, take_held
from gpuml.runtime.backend import to_host


@pytest.mark.parametrize("n_rows", [1, 31, 33, 2100])
def test_requests_find_what_was_admitted_and_not_evicted(backend, n_rows):
    random, pairs, held = np.random.default_rng(0), np.array([[0, 1], [0, 2], [1, 2]]), {}
    table, favourites = Table.empty(backend, 3, n_rows, 20), random.integers(0, n_rows, 50)
    for time in (1, 2, 3):
        rows = random.choice(favourites, (3, 32)).astype(np.int32)
        changes = random.integers(-1, 2, rows.shape).astype(float)
        found = request(backend, table, *map(backend.asarray, (pairs, rows, changes)), time)
        keys = np.where(changes[:, None], pairs[:, :, None] * n_rows + rows[:, None], 3 * n_rows)
        slots = [held.get(key, -1) for key in keys.ravel()]
        assert to_host(take_held(backend, table, found.keys)).ravel().tolist() == slots
        left = np.where(np.reshape(slots, keys.shape) < 0, keys, 3 * n_rows)
        np.testing.assert_array_equal(to_host(found.keys), left)
        for group, (start, stop) in enumerate(zip(found.starts, found.stops, strict=True)):
            missing = np.unique(left[left // n_rows == group])
            np.testing.assert_array_equal(to_host(found.missing)[start:stop], missing)
            given = random.permutation(20)[: len(missing)]
            places = backend.xp.arange(start, start + len(given))
            admitted = admit(backend, table, found.missing, places, backend.asarray(given))
            np.testing.assert_array_equal(to_host(admitted), missing[:20] % n_rows)
            held = {
                key: at for key, at in held.items() if key // n_rows != group or at not in given
            }
            held |= dict(zip(missing, given, strict=False))
