"""The stored answers of the known-answer tests. `make answers` writes them anew from the CPU."""

import json

import numpy as np
import pytest

from gpuml.models import known_answers


@pytest.fixture(autouse=True)
def trusted(monkeypatch):
    """Other tests count launches, and should see a wrong kernel for themselves."""
    monkeypatch.setattr(known_answers, "_FAMILY_OF", {})


def regenerate():
    def line(family):
        found = known_answers.answers(family, "cpu", np.float64)
        rounded = [[float(f"{value:.7g}") for value in answer] for answer in found]
        return f"{json.dumps(family)}: {json.dumps(rounded)}"

    lines = ",\n".join(map(line, known_answers.FAMILIES))
    known_answers.EXPECTED.write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    regenerate()
