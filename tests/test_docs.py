"""The manual's code runs, its links lead somewhere, and its limits are the real ones."""

import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.datasets import load_sample_image, load_wine

from gpuml.cli import main
from gpuml.runtime import limits
from tests.support.requirements import data_file

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def code_in(page):
    return re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def run_commands_in(name):
    text = (ROOT / name).read_text(encoding="utf-8").replace("\\\n", "")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    commands = re.findall(r"^gpuml (.*)", blocks, re.MULTILINE)
    assert {main(shlex.split(command, comments=True)) for command in commands} == {0}


@pytest.mark.parametrize("page", [page for page in PAGES if code_in(page)], ids=lambda p: p.name)
def test_code_runs(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(compile("\n".join(code_in(page)), page.name, "exec"), {})


def test_the_readmes_commands_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table = load_wine(as_frame=True).frame
    table.to_csv("table.csv", index=False)
    table.drop(columns="target").to_csv("new.csv", index=False)
    run_commands_in("README.md")
    assert (pd.read_csv("predictions.csv").prediction == table.target).mean() > 0.95


@pytest.mark.filterwarnings("ignore:Every tree drew")
def test_the_commands_for_tables_run(tmp_path, monkeypatch):
    train, test = data_file("adult.data"), data_file("adult.test")
    for source, name in ((train, "adult.data"), (test, "adult.test"), (test, "new.csv")):
        shutil.copy(source, tmp_path / name)
    monkeypatch.chdir(tmp_path)
    run_commands_in("docs/command-line.md")
    assert len(pd.read_csv("predictions.csv")) == 16_281


def test_the_commands_for_images_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo = load_sample_image("flower.jpg")[100:200, 200:320]
    lost = np.random.default_rng(0).random(photo.shape[:2]) < 0.1
    for name, pixels in {
        "photo": photo,
        "scan": photo * ~lost[..., None],
        "scratches": lost,
    }.items():
        Image.fromarray(pixels).save(f"{name}.png")
    run_commands_in("docs/images.md")
    for name in ("restored.png", "repaired.png"):
        with Image.open(name) as image:
            assert np.abs(np.asarray(image, float) - photo).mean() < 6


def test_the_example_saves_its_picture(tmp_path):
    subprocess.run(
        [sys.executable, ROOT / "examples" / "body_parts.py", "4"], cwd=tmp_path, check=True
    )
    assert (tmp_path / "body_parts.png").stat().st_size > 10_000


def test_links_lead_to_files_and_the_readme_lists_every_page():
    linked = {
        page: {
            (page.parent / target).resolve()
            for target in re.findall(r"\]\(([\w./-]+)[#)]", page.read_text(encoding="utf-8"))
        }
        for page in PAGES
    }
    assert [path for paths in linked.values() for path in paths if not path.exists()] == []
    assert set(PAGES[1:]) <= linked[PAGES[0]]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_to_sections_lead_to_headings(page):
    for name, section in re.findall(r"\]\(([\w./-]*)#(.*?)\)", page.read_text(encoding="utf-8")):
        text = (page.parent / (name or page.name)).read_text(encoding="utf-8").lower()
        headings = re.findall(r"^#+ (.*)", text, re.MULTILINE)
        assert section in [re.sub(r"[^\w -]", "", line).replace(" ", "-") for line in headings]


def test_the_table_of_limits_is_complete():
    stated = re.findall(r"\| ([\d,e+]+) \|\n", (ROOT / "docs" / "limits.md").read_text())
    actual = [value for name, value in vars(limits).items() if name.startswith("MAX_")]
    assert sorted(float(text.replace(",", "")) for text in stated) == sorted(actual)
