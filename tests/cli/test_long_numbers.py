"""Whole numbers that float64 would round stay exact as labels and categories."""

import json
from pathlib import Path

import pandas as pd
import pytest

ODD = 2**53 + 1


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
@pytest.mark.parametrize("first", [ODD, 2**62 + 1, 2**63 + 1])
def test_labels(gpuml, suffix, first):
    labels = [first + 1001 * step for step in range(8)]
    table = pd.DataFrame({"x": [*range(8)] * 4 + [0, 0]})
    table["y"] = pd.array([*labels * 4, None, 0], "UInt64")
    getattr(table, f"to_{suffix}")(f"ids.{suffix}", index=False)
    Path("test.csv").write_text(f"x,y\n0,{first}\n0,{first - 1}\n")
    done = gpuml(f"train ids.{suffix} --model tree --missing 0.0e0 --test test.csv --json -o m")
    assert json.loads(done.out)["test_error"] == 0.5
    assert gpuml(f"predict m ids.{suffix}").out.split()[1:9] == list(map(str, labels))


def test_a_missing_mark_leaves_its_neighbours(gpuml):
    Path("ids.csv").write_text("id,y\n" + f"{ODD},a\n{ODD - 1},b\n{ODD + 1},c\n" * 5)
    gpuml(f"train ids.csv --model tree --categorical id --missing {ODD - 1} -o m")
    assert gpuml("predict m ids.csv").out.split()[1:4] == ["a", "b", "c"]
