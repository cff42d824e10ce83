"""A column that a reader took for numbers in some chunks and for text in others."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuml.data.encoding.cells import meaning_of
from gpuml.runtime.backend import HostArray


def spelled_alike(parts: Sequence[HostArray]) -> list[HostArray]:
    """The distinct values of each chunk. If any chunk has text, numbers of those that have none
    become the text that they were read from: 7 in one chunk and "7" in the next are one value."""
    texts = [[value for value in part.tolist() if isinstance(value, str)] for part in parts]
    if all(texts) or not any(texts):
        return list(parts)
    # Of several spellings the shortest wins, as it does when a number is looked up.
    longest_first = sorted({text for own in texts for text in own}, key=lambda t: (-len(t), t))
    text_of = {meaning_of(text): text for text in longest_first}
    return [
        part if own else np.array([text_of.get(v) or _text(v) for v in part.tolist()], object)
        for part, own in zip(parts, texts, strict=True)
    ]


def joined_as_text(columns: Sequence[Any]) -> HostArray:
    """pandas Series end to end, `spelled_alike`, with NaN for missing cells."""
    codes, values = zip(*(column.factorize() for column in columns), strict=True)
    spelled = spelled_alike([np.asarray(own, object) for own in values])
    return np.concatenate([np.append(s, np.nan)[c] for s, c in zip(spelled, codes, strict=True)])


def _text(value: Any) -> str:
    """Integers become floats in a chunk with gaps."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)
