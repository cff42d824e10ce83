import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from gpuml.cli import main


@pytest.fixture
def gpuml(capsys, tmp_path, tmp_path_factory, monkeypatch):
    """Runs the command in a folder that holds shop.csv, where the town and size decide `bought`."""
    random = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "noise": random.normal(size=300).round(3),
            "town": random.choice(["Oslo", "Bern", "Graz"], 300),
            "size": random.integers(0, 10, 300),
        }
    )
    table["bought"] = np.where((table["town"] == "Bern") | (table["size"] > 7), "yes", "no")
    table.to_csv(tmp_path / "shop.csv", index=False)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.getbasetemp() / "cache"))

    def run(*arguments):
        words = arguments[0].split() + [str(argument) for argument in arguments[1:]]
        try:
            with warnings.catch_warnings(action="default"):
                code = main(words)
        except SystemExit as stop:
            code = stop.code
        out, err = capsys.readouterr()
        return SimpleNamespace(code=code, out=out, err=err)

    run.table = table
    return run
