"""What the command does to spare time in a process of its own."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from gpuml.cli.csv_lines import csv_lines

DEFERRED = """
import inspect, sys
from concurrent.futures import ThreadPoolExecutor
from gpuml.cli.deferring import defer
defer("slow")
import slow
inspect.stack()
assert "slow.part" not in sys.modules
{}
from slow import answer
assert slow.answer == answer == 42 and not hasattr(slow, "absent")
"""
USES = {
    "a name": "",
    "a part": "from slow.part import answer",
    "threads": "assert set(ThreadPoolExecutor(4).map(lambda _: slow.answer, range(4))) == {42}",
    "after a failure": "sys.fails = True\ntry: slow.answer\nexcept OSError: del sys.fails",
}


@pytest.mark.parametrize("use", USES)
def test_a_deferred_module_runs_when_it_is_used(tmp_path, use):
    (package := tmp_path / "slow").mkdir()
    (package / "__init__.py").write_text("from .part import *")
    (package / "other.py").write_text("")
    (package / "part.py").write_text(
        "import sys, time\nfrom . import other\ntime.sleep(0.1)\n"
        "if hasattr(sys, 'fails'): raise OSError\nanswer = 42"
    )
    subprocess.run([sys.executable, "-c", DEFERRED.format(USES[use])], check=True, cwd=tmp_path)


def test_scipy_works_when_deferred_and_main_defers_nothing():
    program = """
import gc, sys
from gpuml.cli import defer, main
before = gc.get_threshold()
main(["info"])
assert gc.get_threshold() == before
assert "scipy.stats" not in sys.modules or sys.modules["scipy.stats"].__file__
defer("scipy.stats")
import sklearn.base, scipy.stats
assert "scipy.stats._stats_py" not in sys.modules
from scipy.stats.mstats import mquantiles
assert mquantiles([1, 2, 3], 0.5) == 2 and scipy.stats.norm.cdf(0) == 0.5
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_results_are_written_as_pandas_writes_them():
    table = pd.DataFrame(
        {
            'p("a,b")': ["x", 'q"r', "l\nm", "u,v", "x", None],
            "narrow": np.array([0.1, 1e-9, 1 / 3, 5, 0.1, np.nan], np.float32),
            "wide": [0.1, 1e22, 1 / 3, 5, 1e-5, -2.5],
            "whole": 2**62 + np.arange(6),
            "truth": [True, False] * 3,
            "day": pd.to_datetime(["2024-01-02", "2024-02-01"] * 3),
        }
    )
    assert csv_lines(table, with_header=True) == table.to_csv(index=False, lineterminator="\n")
    alone = csv_lines(pd.DataFrame({"label": ["", "a\rb"]}), with_header=False)
    assert pd.read_csv(io.StringIO(alone), header=None, na_filter=False)[0].tolist() == ["", "a\rb"]
