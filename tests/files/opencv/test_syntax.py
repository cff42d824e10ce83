"""Files as people keep them, damaged files, and files too large to be models."""

import gzip
import json
import re
from contextlib import suppress

import numpy as np
import pytest
import yaml

import gpuml
from gpuml.files import opencv
from gpuml.files.opencv.storage import read_tree, scanning, writing
from gpuml.files.opencv.storage.items import Items
from gpuml.runtime import limits
from tests.files.opencv import oracle
from tests.files.opencv.test_reading import CASES, MIXED, with_nan
from tests.support.requirements import data_file

SUFFIXES = ("xml", "yml", "json")
ROWS = with_nan(oracle.table(seed=1, **MIXED)[0])
COMMENTS = {"xml": "<!-- a <nodes> note -->", "yml": "# nodes: [ 1, 2", "json": '// a "note'}


@pytest.fixture(scope="module")
def folder(in_cv2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    for case in ("mixed forest", "sigmoid mlp", "svc", "sgd"):
        kind, task, settings, options = CASES[case]
        paths = [folder / f"{case}.{suffix}" for suffix in SUFFIXES]
        in_cv2(oracle.train, kind, task, settings, paths, **options)
    return folder


def answers(path, node_name=None):
    model = gpuml.load(path, node_name)
    return model.predict(ROWS if hasattr(model, "forest_") else np.nan_to_num(ROWS))


def commented(text, suffix):
    """After every few lines, where that is between entries."""
    lines = text.split("\n")
    return "\n".join(
        f"{line}\n{COMMENTS[suffix]}" if at % 7 == 3 else line for at, line in enumerate(lines)
    )


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("case", ["mixed forest", "sigmoid mlp", "svc"])
def test_files_as_people_keep_them(folder, case, suffix, tmp_path):
    text, expected = (folder / f"{case}.{suffix}").read_text(), answers(folder / f"{case}.{suffix}")
    variants = {
        "BOM and CRLF": text.replace("\n", "\r\n").encode("utf-8-sig"),
        "UTF-16": text.encode("utf-16"),
        "comments": commented(text, suffix).encode(),
        "Latin-1 comment": f"{text}{COMMENTS[suffix].replace('o', 'ö')}\n".encode("latin-1"),
        "blank lines and spaces": ("\n" + text.replace("\n", "  \n\n")).encode(),
        "no first line": text.partition("\n")[2].encode() if suffix != "json" else text.encode(),
        "gzip under its plain name": gzip.compress(text.encode()),
    }
    if (case, suffix) != ("sigmoid mlp", "yml"):
        variants["no last line break"] = text.rstrip().encode()
    for variant, content in variants.items():
        (path := tmp_path / f"model.{suffix}").write_bytes(content)
        assert np.array_equal(answers(path), expected), variant
    for encoding in ("utf-8", "utf-16"):
        (path := tmp_path / "model.dat").write_text(text, encoding)
        assert np.array_equal(answers(path), expected)


def test_files_that_other_tools_laid_out_anew(folder, tmp_path):
    source, path = folder / "mixed forest.json", tmp_path / "model.yml"
    tree = json.loads(source.read_text())
    for text in (json.dumps(tree), json.dumps(tree, indent=1, sort_keys=True), yaml.dump(tree)):
        path.write_text(text)
        assert np.array_equal(answers(path), answers(source))


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_programs_own_keys_beside_the_model(in_cv2, folder, suffix, tmp_path):
    (path := tmp_path / f"model.{suffix}").write_bytes((folder / f"svc.{suffix}").read_bytes())
    in_cv2(oracle.append_notes, path)
    assert "pixels" in path.read_text()
    assert np.array_equal(answers(path), answers(folder / f"svc.{suffix}"))


def test_several_models_in_one_file(folder, tmp_path):
    first, second = ((folder / f"{case}.yml").read_text() for case in ("svc", "sgd"))
    (path := tmp_path / "both.yml").write_text(first + "...\n" + second.partition("\n")[2])
    assert isinstance(gpuml.load(path), gpuml.SVC)
    assert np.array_equal(answers(path, "opencv_ml_svmsgd"), answers(folder / "sgd.yml"))
    with pytest.raises(ValueError, match="no node 'other', only opencv_ml_svm, opencv_ml_svmsgd"):
        gpuml.load(path, "other")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("case", ["mixed forest", "svc"])
def test_long_lists_are_lifted_wherever_the_pieces_end(folder, case, suffix, tmp_path, monkeypatch):
    expected = answers(theirs := folder / f"{case}.{suffix}")
    monkeypatch.setattr(scanning, "_PIECE", 50)
    monkeypatch.setattr(writing, "_PER_PIECE", 16)
    opencv.write(ours := tmp_path / f"model.{suffix}", opencv.read(theirs))
    for path in (theirs, ours):
        (node,) = read_tree(path).values()
        keys = ("support_vectors", "decision_functions")
        lists = (
            [tree["nodes"] for tree in node["trees"]] if "trees" in node else map(node.get, keys)
        )
        assert {type(items) for items in lists} == {Items}
        assert np.array_equal(answers(path), expected)


def test_a_model_without_a_name_or_inside_a_map(folder, tmp_path):
    node, path = json.loads((folder / "svc.json").read_text())["opencv_ml_svm"], tmp_path / "m.json"
    for tree in (node, {"size": 3, "detector": {"version": 2, "model": node}}):
        path.write_text(json.dumps(tree))
        assert np.array_equal(answers(path), answers(folder / "svc.json"))


def test_a_last_number_that_may_be_cut_is_not_trusted(folder, tmp_path):
    for case in ("sgd", "sigmoid mlp"):
        (path := tmp_path / "model.yml").write_text((folder / f"{case}.yml").read_text()[:-9])
        with pytest.raises(ValueError, match="may be cut short; if it is whole, add the line"):
            gpuml.load(path)


@pytest.mark.parametrize("case", ["mixed tree", "regression forest", "boost 0", "OpenCV 2"])
def test_a_cut_tree_loads_only_if_cv2_could_have_written_those_bytes(in_cv2, case, tmp_path):
    path, last_key = tmp_path / "model.yml", "value" if "regression" in case else "norm_class_idx"
    if case in CASES:
        in_cv2(oracle.train, *CASES[case][:3], [path], **CASES[case][3])
        text = path.read_text()
    else:
        text = (data_file("opencv-models") / "rtrees_cv2_spencer.yml").read_text()
        text, last_key = text[: text.index("splits:") + 40], "tree_error"
    n_loaded = 0
    for stop in range(len(text) - 600, len(text) + 1):
        path.write_text(text[:stop])
        with suppress(ValueError):
            gpuml.load(path)
            assert re.search(rf"{last_key}: \S+\n?\Z", text[stop - 60 : stop])
            n_loaded += 1
    assert n_loaded


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize(
    ("case", "old", "new", "message"),
    [
        ("mixed forest", r"(var\W+)\d", r"\g<1>5", "splits on a column that does not exist"),
        ("mixed forest", r"(\bin\W+)\d", r"\g<1>99", "splits on a category that does not exist"),
        ("mixed forest", r"(norm_class_idx\W+)1", r"\g<1>2", "class that does not exist"),
        ("mixed forest", r"(norm_class_idx\W+)1", r"\g<1>0", "not the label of its class"),
        ("mixed forest", r"(ntrees\W+)10", r"\g<1>11", "trees has 10 entries where 11 belong"),
        ("mixed forest", r"\ble\b", "gt", "lacks its `le`"),
        ("mixed forest", r"\bsplits\b", "other", "nodes do not match its splits"),
        ("svc", r"(var_count\W+)5", r"\g<1>2000000000", "has 5 numbers where 2,000,000,000"),
        ("svc", r"(index\W+)\d+", r"\g<1>9999", "index holds other than whole numbers from 0"),
        ("svc", r"(rho\W+?)-?\d[-+.\de]*", r"\g<1>.Nan", "rho holds a number that is not finite"),
        ("svc", r"(rows\W+)\d+", r"\g<1>99999", "data has 4 numbers where"),
        ("svc", "RBF", "CUSTOM", "kernel.type is 'CUSTOM', not one of"),
        ("sigmoid mlp", r"(layer_sizes\W+)\d+", r"\g<1>999999999", "Too many weights"),
    ],
)
def test_inconsistent_files(folder, suffix, case, old, new, message, tmp_path):
    text = (folder / f"{case}.{suffix}").read_text()
    (path := tmp_path / f"model.{suffix}").write_text(re.sub(old, new, text))
    with pytest.raises(ValueError, match=f"model.{suffix} cannot be loaded: .*{message}"):
        gpuml.load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("size,colour\n1,red\n", "not an OpenCV model file"),
        ("%YAML:1.0\n---\nwidth: 640\n", "no trained model"),
        ("<html><body/></html>", "not an OpenCV model file"),
        ("a: &a [ 1, 1 ]\nb: [ *a, *a ]\n", "YAML alias"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><opencv_storage>&b;</opencv_storage>', "entities"),
        ("a: " + "[" * 100_000, "nesting"),
        ("<opencv_storage>" + "<_>" * 100_000, "nesting"),
        ('{"a":' * 100_000, "nesting"),
        ("a: [\n" + "1.5, 2.5,\n" * 20 + "]\nb: }\n", "not valid YAML.*line 23"),
        ("a:\n" + " nodes:\n" * 20_000 + " " * 10**6 + "x\n", "not valid YAML|no trained model"),
    ],
    ids=range(11),
)
def test_files_that_hold_no_model(content, message, tmp_path):
    (path := tmp_path / "model.yml").write_text(content)
    with pytest.raises(ValueError, match=message):
        gpuml.load(path)


@pytest.mark.parametrize("kind", ["KNearest", "EM", "LogisticRegression", "NormalBayesClassifier"])
def test_a_model_saved_before_training(in_cv2, kind, tmp_path):
    in_cv2(oracle.save_untrained, kind, path := tmp_path / "model.yml")
    with pytest.raises(ValueError, match="so it was not trained"):
        gpuml.load(path)


def test_decimal_commas_do_not_shorten_thresholds(folder, tmp_path):
    text = (folder / "mixed forest.yml").read_text()
    (path := tmp_path / "model.yml").write_text(re.sub(r"(le: ?-?\d+)\.(?=\d)", r"\1,", text))
    with pytest.raises(ValueError, match="holds something else where a number belongs"):
        gpuml.load(path)


def test_a_gzipped_native_file_is_named_as_such(folder, tmp_path):
    gpuml.save(gpuml.load(folder / "sgd.yml"), path := tmp_path / "model.gpuml.gz")
    path.write_bytes(gzip.compress(path.read_bytes()))
    with pytest.raises(ValueError, match="gunzip it"):
        gpuml.load(path)


def test_oversized_files(folder, tmp_path, monkeypatch):
    with (path := tmp_path / "model.yml").open("wb") as stream:
        stream.truncate(limits.MAX_OPENCV_BYTES + 1)
    with pytest.raises(ValueError, match="Too many bytes"):
        gpuml.load(path)
    path.write_bytes(gzip.compress(b" " * 2**24) * 8)
    with pytest.raises(ValueError, match="expands past 67,108,864 bytes"):
        gpuml.load(path)
    path.write_bytes(gzip.compress((folder / "svc.yml").read_bytes())[:-20])
    with pytest.raises(ValueError, match="compression is damaged or cut short"):
        gpuml.load(path)
    stored = opencv.read(folder / "svc.yml")
    monkeypatch.setattr(limits, "MAX_OPENCV_ENTRIES", 5)
    for suffix in SUFFIXES:
        with pytest.raises(ValueError, match="Too many entries"):
            gpuml.load(folder / f"svc.{suffix}")
    monkeypatch.setattr(limits, "MAX_OPENCV_BYTES", 1000)
    with pytest.raises(ValueError, match="Too many bytes"):
        opencv.write(tmp_path / "large.yml", stored)
    assert list(tmp_path.iterdir()) == [path]


def test_a_file_that_is_not_there(tmp_path):
    for load in (gpuml.load, opencv.read):
        with pytest.raises(FileNotFoundError):
            load(tmp_path / "model.yml")
