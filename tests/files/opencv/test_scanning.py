"""Numbers from text, beside Python's own conversions."""

from decimal import Decimal, localcontext
from itertools import product
from unittest import mock

import numpy as np
import pytest

from gpuml.files.opencv.storage import scanning
from gpuml.files.opencv.storage.scanning import PLACEHOLDER


def split_numbers(text, has_commas=True):
    return scanning.split_numbers(text, slice(None), has_commas=has_commas)


def samples(dtype):
    """Any bits, everyday sizes, and the neighbours of each power of two and of ten."""
    random, info = np.random.default_rng(0), np.finfo(dtype)
    anything = np.frombuffer(random.bytes(400_000), dtype)
    usual = random.normal(size=50_000) * 10.0 ** random.integers(-8, 20, 50_000)
    powers = [float(f"1e{power}") for power in range(-323, 309)]
    with np.errstate(over="ignore", under="ignore"):
        edges = np.array([0, info.max, *powers, *2.0 ** np.arange(-1074, 1024)], dtype)
        near = [np.nextafter(edges, dtype(side)) for side in (-np.inf, np.inf)]
    values = np.concatenate([anything, usual.astype(dtype), edges, -edges, *near])
    return values[np.isfinite(values)]


@pytest.mark.parametrize("spelling", ["%r", "%.8e", "%.16e", "%.17E", "%+.25g", "%.3f"])
def test_numbers_are_read_as_python_reads_them(spelling):
    words = [spelling % value for value in samples(np.float64).tolist()]
    words += ["9007199254740993", "9007199254740995.0", "0e999", "5.", "-.5"]
    words += [str(2**64), f"{2**64}00", "0" * 30 + "1", "2.2250738585072011e-308", "1e23"]
    template, values = split_numbers(",\n ".join(words))
    assert template == PLACEHOLDER * len(words)
    assert values.tobytes() == np.array([*map(float, words)]).tobytes()


def test_what_is_no_number_stays_in_the_template():
    template, values = split_numbers("- { x1:2, b_3: [ 4, 5 ] }\n- .Inf -")
    assert template.replace(PLACEHOLDER, "#") == "- { x1:#, b_3: [ ## ] }\n- .Inf -"
    assert values.tolist() == [2, 4, 5]
    for text in ("1.2.3", "1-2", "1e", "1e+", "0x10", "1_000", "1 \0"):
        assert split_numbers(text) is None


def test_halfway_cases_with_all_their_digits():
    lows = np.abs(samples(np.float64)[::100])
    lows = lows[lows < 1e308]
    with localcontext(prec=1200):
        halves = [(Decimal(low) + Decimal(np.nextafter(low, np.inf))) / 2 for low in lows]
        words = [str(near) for at in halves for near in (at, at.next_minus(), at.next_plus())]
    words = [word for word in words if float(word)]
    assert split_numbers(",".join(words))[1].tolist() == [*map(float, words)]


@pytest.mark.parametrize("piece", [1, 1000])
@pytest.mark.parametrize("gap", [",\n", "\n,", "\n", ",\n,", "\n\1", ",\né"])
@pytest.mark.parametrize("has_commas", [False, True])
def test_only_a_proper_separator_is_left_out(gap, has_commas, piece, monkeypatch):
    monkeypatch.setattr(scanning, "_PIECE", piece)
    template, values = split_numbers(f"10{gap}20{gap}30", has_commas)
    is_proper = gap.strip() == "," * has_commas
    assert template == ("" if is_proper else gap.replace("é", "?")).join(PLACEHOLDER * 3)
    assert values.tolist() == [10, 20, 30]


def test_every_short_text_is_scanned_within_its_bounds():
    """As Python, the loop has NumPy's checks on each index."""
    for size in range(5):
        for signs in product("1.-e, ", repeat=size):
            codes = np.frombuffer(f"{''.join(signs)}\n".encode(), np.uint8)
            room = *np.empty((2, size), np.uint8), np.empty(len(codes) // 2 + 1, np.int64)
            with mock.patch.object(scanning, "pointer", np.asarray):
                assert scanning._scan.py_func(codes, 1, *room) == scanning._scan(codes, 1, *room)
    assert split_numbers("")[0] == ""
