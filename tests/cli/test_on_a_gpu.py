"""Whole processes on the rig give the CPU's forest, node for node."""

import re
import subprocess
import sys

import numpy as np
import pytest
from sklearn.datasets import load_wine

from gpuml import load
from tests.support.requirements import data_file
from tests.support.trees import assert_same_forest


@pytest.fixture
def on_both(rig, tmp_path):
    """Runs Python with some arguments in a folder for each device. It gives what each printed."""

    def run(*arguments, model="sm_75"):
        printed = {}
        for device in ("cpu", "cuda"):
            (folder := tmp_path / device).mkdir(exist_ok=True)
            done = subprocess.run(
                [sys.executable, *(str(part).replace("DEVICE", device) for part in arguments)],
                cwd=folder,
                env=rig.environment(model=model) | {"GPUML_DEVICE": device},
                capture_output=True,
                text=True,
            )
            assert done.returncode == 0, done.stderr
            printed[device] = done.stdout + done.stderr
        return printed

    return run


def assert_same_models(folder, name):
    cpu, gpu = (load(folder / device / name) for device in ("cpu", "cuda"))
    assert_same_forest(gpu.forest_, cpu.forest_)


def train_and_predict(on_both, folder, training, new, *options, model="sm_75"):
    command = ("-m", "gpuml")
    options = (*options, "--device", "DEVICE", "-o", "model.gpuml")
    printed = on_both(*command, "train", training, *options, model=model)
    assert f"cuda:0 (Mock {model})" in printed["cuda"]
    assert_same_models(folder, "model.gpuml")
    on_both(
        *command, "predict", "model.gpuml", new, "--device", "DEVICE", "-o", "out.csv", model=model
    )
    assert (folder / "cuda/out.csv").read_text() == (folder / "cpu/out.csv").read_text()
    return len((folder / "cuda/out.csv").read_text().splitlines()) - 1


def test_adult(on_both, tmp_path):
    training, new = data_file("adult.data"), data_file("adult.test")
    assert train_and_predict(on_both, tmp_path, training, new, "--set", "n_estimators=4") == 16_281


def test_a_table_with_text_and_gaps_on_an_sm_90_card(on_both, tmp_path):
    table = load_wine(as_frame=True).frame
    table["hue"] = (table["hue"] * 8).astype(int).map(dict(enumerate("abcdefghijklmnop")))
    table.loc[np.arange(len(table)) % 7 == 0, ["hue", "proline"]] = None
    table.to_csv(path := tmp_path / "wine.csv", index=False)
    assert train_and_predict(
        on_both, tmp_path, path, path, "--set", "n_estimators=8", model="sm_90"
    ) == len(table)


def test_the_readmes_example(on_both, tmp_path, request):
    readme = (request.config.rootpath / "README.md").read_text(encoding="utf-8")
    example = re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1]
    counted = "from tests.support import rig; print('launches:', rig.counters.launches > 100)"
    printed = on_both("-c", example + counted)
    assert_same_models(tmp_path, "wine.gpuml")
    cpu, gpu = (printed[device].partition("launches: ") for device in ("cpu", "cuda"))
    assert (gpu[0], gpu[2].split()[0], cpu[2].split()[0]) == (cpu[0], "True", "False")
