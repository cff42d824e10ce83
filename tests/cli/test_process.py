"""What the command does to spare time in a process of its own."""

import io
import subprocess
import sys

import numpy as np
import pandas as pd

from gpuml.cli.csv_lines import csv_lines


def test_a_deferred_module_runs_when_it_is_used():
    program = """
import sys
from gpuml.cli.deferring import defer
defer("scipy.stats")
import sklearn.base, scipy.stats
assert "scipy.stats._stats_py" not in sys.modules
from scipy.stats import rankdata
assert rankdata([5, 1]).tolist() == [2, 1] and scipy.stats.norm.cdf(0) == 0.5
assert not hasattr(scipy.stats, "absent")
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
