"""The fast way through long lists, beside the syntaxes' own parsers and cv2."""

import pickle
import re

import numpy as np
import pytest

import gpuml
from gpuml.files import opencv
from gpuml.files.opencv.storage import items, read_tree, reading, write_tree, yaml_text
from tests.files.opencv import oracle
from tests.files.opencv.test_reading import CASES
from tests.files.opencv.test_scanning import samples

SUFFIXES = ("xml", "yml", "json")
INSERTIONS = [
    b"",
    *(bytes([code]) for code in b' \n,-.e7"[]{}<:#\0\1\xff'),
    b".Nan",
    "\u2212".encode(),
]
LOOSE_NUMERAL = re.compile(rb"[ -]\.\d|\d\.\D|[ ]-?0\d")
"""Such as .5, which has a plain meaning although standard JSON lacks it."""


@pytest.fixture(scope="module")
def folder(in_cv2, tmp_path_factory):
    folder = tmp_path_factory.mktemp("written")
    for case in ("mixed tree", "svc", "bayes"):
        kind, task, settings, options = CASES[case]
        paths = [folder / f"{case}.{suffix}" for suffix in SUFFIXES]
        in_cv2(oracle.train, kind, task, settings, paths, **options)
    return folder


def content_of(path):
    """Everything that the model would save, or None if the file is refused."""
    try:
        return pickle.dumps(opencv.to_node(opencv.read(path)))
    except ValueError:
        return None


def damaged(content, count):
    random = np.random.default_rng(0)
    signs = [found.start() for found in re.finditer(rb"\S| (?=\S)", content)]
    for at in random.choice(signs, count).tolist():
        insertion = INSERTIONS[random.integers(len(INSERTIONS))]
        yield content[:at] + insertion + content[at + random.integers(2) :]


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("case", ["mixed tree", "svc", "bayes"])
def test_damage_is_refused_harmless_or_read_as_the_parser_reads_it(folder, case, suffix, tmp_path):
    source, path, n_loaded = folder / f"{case}.{suffix}", tmp_path / f"model.{suffix}", 0
    sound = content_of(source)
    for content in damaged(source.read_bytes(), 300):
        if suffix == "json" and LOOSE_NUMERAL.search(content):
            continue
        path.write_bytes(content)
        if (found := content_of(path)) not in (None, sound):
            with pytest.MonkeyPatch.context() as patch:
                for module in (items, reading, yaml_text):
                    patch.setattr(module, "split_numbers", lambda *_, **__: None)
                assert content_of(path) == found
            n_loaded += 1
    assert n_loaded


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_a_category_that_was_lost_between_commas(folder, suffix, tmp_path):
    text = (folder / f"mixed tree.{suffix}").read_text()
    lost = re.sub(r"(in\W+\d,? )\d(,? \d)", r"\1,\2", text, count=1)
    assert lost != text
    (path := tmp_path / f"model.{suffix}").write_text(lost)
    with pytest.raises(ValueError, match="cannot be loaded"):
        gpuml.load(path)


def test_a_quoted_word_is_not_taken_for_a_position(folder, tmp_path):
    text = (folder / "mixed tree.json").read_text()
    first, rest = re.split(r'(?<="le": )[-+.\de]+', text, maxsplit=1)
    for name, word in (("quoted.json", '"Infinity"'), ("bare.json", ".Inf")):
        (tmp_path / name).write_text(first + word + rest)
    assert content_of(tmp_path / "quoted.json") == content_of(tmp_path / "bare.json")


@pytest.mark.parametrize("suffix", SUFFIXES)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_every_bit_passes_both_ways(in_cv2, dtype, suffix, tmp_path):
    ours, theirs = (tmp_path / f"{name}.{suffix}" for name in ("ours", "theirs"))
    finite = samples(dtype)[-20_000:] + 0  # Only the sign of a zero may be lost.
    edges = [np.inf, -np.inf, np.nan, 0, 2**31, -(2**31), 3e9, 7.038531e-26]
    for values in (finite[None], np.array([edges * 5], dtype)):
        write_tree(ours, {"matrix": values})
        copied = in_cv2(oracle.copy_matrix, ours, theirs)
        assert np.where(np.isnan(copied), np.nan, copied).tobytes() == values.tobytes()
        assert np.array(read_tree(ours)["matrix"]["data"], dtype).tobytes() == values.tobytes()
        np.testing.assert_array_equal(dtype(read_tree(theirs)["matrix"]["data"]), values[0])


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_numbers_past_the_range_of_float64(suffix, tmp_path):
    write_tree(path := tmp_path / f"model.{suffix}", {"list": np.full(30, 0.5)})
    for word in ("1e999", "-1e-999", "2e-324", "3e-324", "1e99999999999999999999"):
        (edited := tmp_path / "edited").write_text(path.read_text().replace("0.5", word))
        assert np.array(read_tree(edited)["list"]).tobytes() == np.full(30, float(word)).tobytes()
