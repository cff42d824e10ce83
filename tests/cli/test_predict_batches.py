"""`gpuml predict` gives the same output and messages however its file is cut into batches."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest

from gpuml import DecisionTreeRegressor, KNeighborsRegressor, save
from gpuml.cli import predict
from gpuml.data.tables import text
from gpuml.runtime.backend import resolve


@pytest.fixture
def in_batches(gpuml, monkeypatch):
    """Runs a command whole and then about `n_cells` at a time, and requires the same outcome."""

    def run(command, n_cells=4):
        whole = gpuml(command)
        with monkeypatch.context() as patch:
            patch.setattr(predict, "_BYTES_PER_CELL", resolve().memory_budget() // n_cells)
            patch.setattr(text, "_BLOCK_CHARACTERS", 4 * n_cells)
            assert gpuml(command) == whole
        return whole

    return run


def echo(values):
    """A model that answers with the place of its one column's value among `values`."""
    table = pd.DataFrame({"x": values})
    save(DecisionTreeRegressor().fit(table, np.arange(len(table))), "m")


def write(cells):
    Path("new.csv").write_text("id;x\n" + "".join(f"{i};{c}\n" for i, c in enumerate(cells)))


def test_batches_change_nothing(gpuml, in_batches, monkeypatch):
    gpuml("train shop.csv --set n_estimators=3 -o m")
    table = gpuml.table.assign(town=[*gpuml.table["town"][:-2], "Wien", "Aue"])
    table.loc[3, "town"] = "Rom"
    table.to_csv("new.csv", index=False, header=False)
    sizes, results = [], predict._results
    monkeypatch.setattr(predict, "_results", lambda *a: sizes.append(len(a[1])) or results(*a))
    done = in_batches("predict m new.csv --proba", 200)
    assert sizes == [300, *[30] * 10]
    assert done.out.count("\n") == 301
    assert "never saw, which count as missing: 'Aue', 'Rom', 'Wien'." in done.err


DAYS = pd.to_datetime(["2024-01-02", "2024-02-01", "2024-01-30"])


@pytest.mark.parametrize(
    ("values", "cells", "expected"),
    [
        ([1.5, 1500], ["1.500", "1.500", "1,5", "1.500", "1.500"], [1, 1, 0, 1, 1]),
        ([1.5, 1500], ["1,500", "1,500", "1,500", "1,500", "1,500.0"], [1] * 5),
        ([0, 1], ["true", "false", "true", "FALSE"], [1, 0, 1, 0]),
        (DAYS, ["01/02/2024", "02/01/2024", "01/02/2024", "30/01/2024"], [1, 0, 1, 2]),
        (DAYS, ["01/02/2024", "02/01/2024", "01/30/2024", "01/02/2024"], [0, 1, 2, 0]),
    ],
)
def test_one_cell_settles_the_whole_column(in_batches, values, cells, expected):
    echo(values)
    write(cells)
    assert list(map(float, in_batches("predict m new.csv").out.split()[1:])) == expected


def test_batches_without_a_date(in_batches):
    echo([*DAYS, pd.NaT])
    write(["?", "NA", "2024-02-01", "?", "?", "?"])
    assert in_batches("predict m new.csv").out.split()[1:] == ["3.0", "3.0", "1.0", *["3.0"] * 3]


@pytest.mark.parametrize(
    ("values", "cells", "message"),
    [
        ([0, 1], ["1", "2", "3", "4", "big"], "data row 5 has 'big'"),
        ([0, 1], ["1", "2", "1,500", "4", "5"], "'1,500' could have decimals or thousands"),
        ([0, 1], ["true", "false", "2", "2", "2"], "data row 1 has 'true'"),
        (DAYS, ["01/01/2024", "02/02/2024", "03/04/2024"], "'03/04/2024' could have the day"),
        (DAYS, ["30/01/2024", "29/01/2024", "soon"], "data row 3 has 'soon'"),
    ],
)
def test_a_late_mistake_leaves_no_output(in_batches, values, cells, message):
    echo(values)
    write(cells)
    done = in_batches("predict m new.csv")
    assert (done.code, done.out) == (1, "")
    assert message in done.err


@pytest.mark.parametrize("last", [np.nan, "big"])
@pytest.mark.parametrize("output", ["", "-o out.csv --force"])
def test_parquet_in_batches(in_batches, last, output):
    save(KNeighborsRegressor(1).fit(pd.DataFrame({"x": [0.0, 1.0]}), [5, 7]), "m")
    table = pd.DataFrame({"x": np.arange(5000) % 2}).astype(str)
    table.to_parquet("new.parquet")
    assert in_batches("predict m new.parquet").out == "prediction\n" + "5.0\n7.0\n" * 2500
    table.loc[4999, "x"] = last
    table.to_parquet("new.parquet")
    Path("out.csv").write_text("prediction\n")
    done = in_batches(f"predict m new.parquet {output}")
    assert (done.code, done.out, Path("out.csv").read_text()) == (1, "", "prediction\n")
    assert "row 4999" in done.err


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the process's maps.")
def test_numbers_that_wait_in_a_file_do_not_gather_in_memory(gpuml, monkeypatch):
    echo([0, 1])
    write(np.arange(300_000) % 2)
    resident, results = [], predict._results

    def watched(*arguments):
        maps = psutil.Process().memory_maps()
        resident.append(sum(m.rss for m in maps if m.path.startswith(str(Path.cwd()))))
        return results(*arguments)

    monkeypatch.setattr(tempfile, "tempdir", str(Path.cwd()))
    monkeypatch.setattr(predict, "_results", watched)
    monkeypatch.setattr(predict, "_BYTES_PER_CELL", resolve().memory_budget() // 60_000)
    assert gpuml("predict m new.csv -o out.csv").code == 0
    assert len(resident) == 10
    assert max(resident) < 300_000 * 8 / 2


@pytest.mark.skipif(sys.platform == "win32", reason="Its kill gives no chance to clean up.")
def test_a_terminated_command_leaves_no_files(gpuml):
    echo([0, 1])
    write([0, 1])
    before = set(Path().iterdir())
    code = (
        "import signal; from gpuml.cli import predict, run\n"
        "predict._results = lambda *_: signal.raise_signal(signal.SIGTERM)\nrun()"
    )
    command = [sys.executable, "-c", code, "predict", "m", "new.csv", "-o", "out.csv"]
    done = subprocess.run(command, env=os.environ | {"TMPDIR": str(Path.cwd())}, check=False)
    assert (done.returncode, set(Path().iterdir())) == (130, before)
