"""Many numbers between text and arrays, exactly, in a tenth of the time that Python takes.

A template is ASCII text with a control character in the place of each number.
"""

from itertools import pairwise

import numpy as np

from gpuml.backend import HostArray, resolve
from gpuml.files.opencv.storage.numerals import loops
from gpuml.kernels.threads import run_tasks

PLACE = chr(loops.PLACE)
"""Of a number that was read."""
WHOLE, SINGLE, DOUBLE = map(chr, (loops.WHOLE, loops.SINGLE, loops.DOUBLE))
"""Of a number to be written: an integer, or with the digits that float32 or float64 needs."""

_LONGEST, _PIECE, _BETWEEN = 25, 2**18, ", \t\n"


def taken_out(text: str, start: int = 0, stop: int | None = None) -> tuple[str, HostArray] | None:
    """The template and the numbers, or None if one of them runs into other signs. Commas and
    white space between two numbers are left out."""
    cuts, stop = [start], len(text) if stop is None else stop
    while (cut := text.find("\n", cuts[-1] + _PIECE, stop)) >= 0:
        cuts.append(cut)
    if len(cuts) == 1:
        return _scanned(text[start:stop])
    spans, n_threads = [*pairwise([*cuts, stop])], resolve("cpu").n_threads
    pieces = [*filter(None, run_tasks(lambda at: _scanned(text[slice(*at)]), spans, n_threads))]
    if len(pieces) < len(spans):
        return None
    templates = [template for template, _ in pieces]
    for at in range(1, len(templates)):
        before, after = templates[at - 1].rstrip(_BETWEEN), templates[at].lstrip(_BETWEEN)
        if before.endswith(PLACE) and after.startswith(PLACE):
            templates[at - 1 : at + 1] = before, after
    return "".join(templates), np.concatenate([values for _, values in pieces])


def _scanned(text: str) -> tuple[str, HostArray] | None:
    content = text.encode("ascii", "replace") + b"\n"
    codes, values = np.frombuffer(content, np.uint8), np.empty(len(content) // 2)
    template, at, n_kept, count = np.empty(len(content), np.uint8), 0, 0, 0
    powers = loops.powers()
    while True:
        at, n_kept, count, hard = loops.scan(codes, powers, template, values, at, n_kept, count)
        if hard < 0:
            break
        values[count - 1] = float(content[hard:at])
    return None if at < len(text) else (str(template[:n_kept].data, "ascii"), values[:count].copy())


def filled_in(template: str, values: HostArray) -> str:
    """With one of the flat `values` in each place."""
    codes = np.frombuffer(template.encode("ascii"), np.uint8)
    text = np.empty(len(codes) + _LONGEST * len(values), np.uint8)
    size = loops.fill(codes, loops.powers(), np.array(values, np.float64), text)
    if size < 0:
        raise ValueError(f"The template does not have {len(values)} places.")
    return str(text[:size].data, "ascii")
