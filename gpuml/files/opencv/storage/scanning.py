"""From text to a template and numbers. A loop finds the numerals, and Arrow converts them.

A template is the text with a placeholder for each number. Text lies on the host, so there is no
CUDA body.
"""

from itertools import pairwise

import numpy as np
import pyarrow as pa

from gpuml.kernels._cpu.intrinsics import pointer
from gpuml.kernels._cpu.jit import kernel
from gpuml.runtime.backend import HostArray, resolve
from gpuml.runtime.threads import run_tasks

PLACEHOLDER = "\0"

_PIECE, _BETWEEN = 2**18, ", \t\n"
_PLACEHOLDER, _POINT, _COMMA, _SPACE = f"{PLACEHOLDER}., ".encode()
_DIGIT, _SIGN, _IN_WORD, _GAP = 1, 2, 4, 8
_KINDS = np.array(
    [
        _DIGIT * sign.isdigit()
        | _SIGN * (sign in "+-")
        | _IN_WORD * (sign.isalnum() or sign in "._")
        | _GAP * (sign in _BETWEEN)
        for sign in map(chr, range(128))
    ],
    np.uint8,
)


def split_numbers(text: str, span: slice, *, has_commas: bool) -> tuple[str, HostArray] | None:
    """The template and the numbers of a span, or None if one of them runs into other signs.
    White space between two numbers is left out if it holds one comma, or none without
    `has_commas`."""
    start, stop, _ = span.indices(len(text))
    cuts = [start]
    while (cut := text.find("\n", cuts[-1] + _PIECE, stop)) >= 0:
        cuts.append(cut)
    if len(cuts) == 1:
        return _scanned(text[span], has_commas)
    spans, n_threads = [*pairwise([*cuts, stop])], resolve("cpu").n_threads
    found = run_tasks(lambda at: _scanned(text[slice(*at)], has_commas), spans, n_threads)
    if len(pieces := [*filter(None, found)]) < len(spans):
        return None
    templates = [template for template, _ in pieces]
    for at in range(len(templates) - 1):
        before, after = templates[at : at + 2]
        head, tail = before.rstrip(_BETWEEN), after.lstrip(_BETWEEN)
        gap = before[len(head) :] + after[: len(after) - len(tail)]
        if (
            head.endswith(PLACEHOLDER)
            and tail.startswith(PLACEHOLDER)
            and gap.count(",") == has_commas
        ):
            templates[at : at + 2] = head, tail
    return "".join(templates), np.concatenate([values for _, values in pieces])


def _scanned(text: str, has_commas: bool) -> tuple[str, HostArray] | None:
    if PLACEHOLDER in text:
        return None
    codes = np.frombuffer(text.encode("ascii", "replace") + b"\n", np.uint8)
    template, numerals = np.empty((2, len(codes)), np.uint8)
    bounds = np.empty(len(codes) // 2 + 1, np.int64)
    n_kept, count = _scan(codes, int(has_commas), template, numerals, bounds)
    words = pa.LargeStringArray.from_buffers(count, pa.py_buffer(bounds), pa.py_buffer(numerals))
    try:
        values = words.cast(pa.float64()).to_numpy().copy()
    except pa.ArrowInvalid:
        return None
    return str(template[:n_kept].data, "ascii"), values


@kernel
def _scan(
    codes: HostArray, n_commas: int, template: HostArray, numerals: HostArray, bounds: HostArray
) -> tuple[int, int]:
    """Returns the template's length and the count of numerals. The text ends in a line break,
    which stops every inner loop."""
    text, kept, copied = pointer(codes), pointer(template), pointer(numerals)
    at = n_kept = n_copied = count = n_seen = bounds[0] = 0
    run_end = -1
    while at < len(codes) - 1:
        code = text[at]
        if _KINDS[code] & _GAP:
            kept[n_kept], n_kept, at, n_seen = code, n_kept + 1, at + 1, n_seen + (code == _COMMA)
            while text[at] == _SPACE:
                kept[n_kept], n_kept, at = _SPACE, n_kept + 1, at + 1
            continue
        first = at + (_KINDS[code] == _SIGN)
        if _KINDS[text[first + (text[first] == _POINT)]] & _DIGIT:
            while _KINDS[text[at]] & (_IN_WORD | _SIGN):
                copied[n_copied], n_copied, at = text[at], n_copied + 1, at + 1
            if run_end >= 0 and n_seen == n_commas:
                n_kept = run_end
            kept[n_kept], bounds[count + 1] = _PLACEHOLDER, n_copied
            n_kept, run_end, count, n_seen = n_kept + 1, n_kept + 1, count + 1, 0
        else:
            kept[n_kept], n_kept, at, run_end = code, n_kept + 1, at + 1, -1
            while _KINDS[code] & _KINDS[text[at]] & _IN_WORD:
                kept[n_kept], n_kept, at = text[at], n_kept + 1, at + 1
    return n_kept, count
