from pathlib import Path
from typing import Any

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("votes.cu")
VARIANTS: list[dict[str, Any]] = [{}]
_THREADS = 256


def count_votes(backend: Backend, decisions: Array, wins: Array, margins: Array) -> None:
    Kernel(SOURCE, "count_votes").launch(
        backend,
        blocks_for(wins.size, _THREADS),
        _THREADS,
        decisions=decisions,
        n_classes=len(wins),
        n_queries=wins.shape[1],
        wins=wins,
        margins=margins,
    )
