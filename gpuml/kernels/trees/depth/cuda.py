from pathlib import Path
from typing import Any

from gpuml.kernels._cuda.launcher import Kernel, blocks_for
from gpuml.kernels.trees.depth import PixelTrees
from gpuml.runtime.backend import Array, Backend

SOURCE = Path(__file__).with_name("depth.cu")
VARIANTS: list[dict[str, Any]] = [{}]


def label_pixels(
    backend: Backend, trees: PixelTrees, images: Array, labels: Array, shares: Array
) -> None:
    threads = 128 if trees.n_parts <= 64 else 32
    Kernel(SOURCE, "label_pixels").launch(
        backend,
        blocks_for(images.size, threads),
        threads,
        4 * threads * trees.n_parts,
        nodes=trees.nodes,
        roots=trees.roots,
        n_trees=len(trees.roots),
        vote_values=trees.votes.values,
        starts=trees.votes.starts,
        columns=trees.votes.columns,
        n_parts=trees.n_parts,
        images=images,
        n_pixels=images.size,
        height=images.shape[1],
        width=images.shape[2],
        wants_shares=len(shares) > 0,
        labels=labels,
        shares=shares,
    )
