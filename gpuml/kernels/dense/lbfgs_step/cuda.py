from pathlib import Path

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.dense.lbfgs_step import Terms
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("lbfgs_step.cu")
VARIANTS: list[dict[str, int]] = [{}]
_THREADS, _MOST_BLOCKS = 256, 128


def assess(
    backend: Backend,
    point: Array,
    loss: Array,
    sums: Array,
    count: int,
    terms: Terms,
    earlier: Array,
    vectors: Array,
) -> Array:
    parts = backend.xp.empty((min(blocks_for(len(point), _THREADS), _MOST_BLOCKS), 4))
    Kernel(SOURCE, "assess_point").launch(
        backend,
        len(parts),
        _THREADS,
        point=point,
        size=len(point),
        loss=loss,
        sums=sums,
        stride=sums.shape[1],
        share=1 / count,
        n_inputs=len(terms.ridge),
        **terms._asdict(),
        earlier=earlier,
        has_earlier=int(len(earlier) > 0),
        vectors=vectors,
        parts=parts,
    )
    return parts
