from pathlib import Path

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.dense.lbfgs_step import Penalty
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("lbfgs_step.cu")
VARIANTS: list[dict[str, int]] = [{}]
_THREADS, _MOST_BLOCKS = 256, 128


def iterate_at(
    backend: Backend,
    point: Array,
    loss: Array,
    sums: Array,
    count: int,
    penalty: Penalty,
    earlier: Array,
    vectors: Array,
) -> Array:
    partials = backend.xp.empty((min(blocks_for(len(point), _THREADS), _MOST_BLOCKS), 4))
    Kernel(SOURCE, "iterate_at").launch(
        backend,
        len(partials),
        _THREADS,
        point=point,
        size=len(point),
        loss=loss,
        sums=sums,
        stride=sums.shape[1],
        row_share=1 / count,
        n_inputs=len(penalty.ridge),
        **penalty._asdict(),
        earlier=earlier,
        has_earlier=int(len(earlier) > 0),
        vectors=vectors,
        partials=partials,
    )
    return partials
