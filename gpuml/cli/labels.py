"""Making a test file's labels comparable with the training file's."""

import shlex
from typing import Any

import numpy as np

from gpuml.data.encoding.cells import parse_scalar
from gpuml.data.tables.matching import listing, loose_value
from gpuml.data.train_data import TrainData


def rename_labels(rules: list[str], parts: list[TrainData]) -> None:
    """Apply each OLD=NEW. Labels may hold "=" themselves, so OLD is the one that some file has."""
    labels = [np.asarray(part.y).astype(object) for part in parts]
    by_text = {str(label): label for values in labels[::-1] for label in set(values.tolist())}
    renamed: dict[str, Any] = {}
    for rule in rules:
        olds = [rule[:at] for at, mark in enumerate(rule) if mark == "=" and rule[:at] in by_text]
        if not olds or rule == f"{olds[-1]}=":
            raise ValueError(
                f"--label-map {rule!r} must be OLD=NEW, with OLD among {listing(sorted(by_text))}."
            )
        renamed[olds[-1]] = rule[len(olds[-1]) + 1 :]
    texts = [[renamed.get(str(label), str(label)) for label in values] for values in labels]
    for part, values in zip(parts, texts, strict=True):
        part.y = np.array(values, dtype=object)
    # Labels stay integers if training still has only such.
    if all(type(by_text.get(text)) is int for text in set(texts[0])):
        parts[0].y = np.array([by_text[text] for text in texts[0]])


def align_test_labels(train: TrainData, test: TrainData, *, from_file: bool) -> list[str]:
    """Give the test labels the training labels' type, and report those that training lacks."""
    known = {str(label): label for label in set(np.asarray(train.y).tolist())}
    by_value = {parse_scalar(label): label for label in known.values()}
    given = np.asarray(test.y).tolist()
    matches = {x: known.get(str(x), by_value.get(parse_scalar(x), x)) for x in set(given)}
    labels = [matches[label] for label in given]
    test.y = np.array(labels, dtype=object)
    present = set(map(str, labels))
    unseen = sorted(present - known.keys())
    if from_file and len(unseen) == len(present):
        by_key = {loose_value(text): text for text in known}
        rules = [f"{old}={new}" for old in unseen if (new := by_key.get(loose_value(old)))]
        fix = " ".join(f"--label-map {shlex.quote(rule)}" for rule in rules[:8])
        raise ValueError(
            f"No test label matches a training label, so there is no error rate. The test file has "
            f"{listing(unseen)}; training has {listing(sorted(known))}. "
            f"Give {fix or '--label-map OLD=NEW'}"
        )
    if not unseen:
        return []
    return [f"Test labels that training never saw count as errors: {listing(unseen)}."]
