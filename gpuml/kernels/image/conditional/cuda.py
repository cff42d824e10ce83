from pathlib import Path
from typing import Any

from gpuml.kernels._cuda.launcher import Kernel
from gpuml.kernels.image.conditional import (
    MOST_PLANES,
    N_COMPONENTS,
    SIZE,
    Expectations,
    PatchPrior,
)
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("conditional.cu")
_WARPS = 4
VARIANTS: list[dict[str, Any]] = [
    {"SIZE": SIZE, "N_COMPONENTS": N_COMPONENTS, "MOST_PLANES": MOST_PLANES, "N_WARPS": _WARPS}
]


def expectations(backend: Backend, known: Array, prior: PatchPrior, out: Expectations) -> None:
    Kernel(SOURCE, "expectations", **VARIANTS[0]).launch(
        backend,
        len(known),
        32 * _WARPS,
        known=known,
        precisions=prior.precisions,
        offsets=prior.offsets,
        least_spread=prior.floor,
        n_planes=out.patches.shape[1],
        patches=out.patches,
        responsibilities=out.responsibilities,
        spreads=out.spreads,
    )
