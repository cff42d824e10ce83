"""The CUDA body: a round is one graph, and the trees stay on the card until they are asked for."""

import math
from pathlib import Path
from typing import Any

import numpy as np

from gpuml.kernels._cuda.graphs import Replay
from gpuml.kernels._cuda.launcher import Kernel, blocks_for, multiprocessor_count
from gpuml.kernels.trees.boost import MULTINOMIAL, PINBALL, AllReduce, Objective, Rows
from gpuml.kernels.trees.boost import cuda_growth as at
from gpuml.kernels.trees.grow.best_first import NODE, Features, NewtonLimits
from gpuml.runtime.backend import Array, Backend, HostArray, to_host

SOURCE = Path(__file__).with_name("boost.cu")
VARIANTS: list[dict[str, Any]] = [{}]

_THREADS, _SEARCH_WARPS, _RADIX, _N_DIGITS = 256, 4, 256, 4  # as in the kernels
_BLOCKS_PER_MULTIPROCESSOR = 8
_MOST_BLOCKS = 65_535


class Rounds:
    def __init__(
        self,
        backend: Backend,
        rows: Rows,
        features: Features,
        limits: NewtonLimits,
        objective: Objective,
        all_reduce: AllReduce | None,
    ) -> None:
        xp, (n_outputs, n_rows) = backend.xp, rows.scores.shape
        self.backend, self.objective, self.all_reduce = backend, objective, all_reduce
        self.rows = {
            **{name: getattr(rows, name) for name in Rows._fields[1:-1]},
            **{name: getattr(objective, name) for name in Objective._fields[:-1]},
            "n_rows": n_rows,
            "softmax": xp.empty((n_rows * (objective.loss == MULTINOMIAL), 2)),
            "pairs": xp.empty((n_outputs, n_rows, 2), np.float32),
            "has_weights": len(rows.weights) > 0,
            "holds_out": len(rows.is_held_out) > 0,
        }
        self.growth, self.tiling = at.growth_fields(
            backend, rows, features, limits, all_reduce is not None
        )
        self.n_outputs, self.n_trees = n_outputs, self.growth["batch_size"]
        self.n_steps = limits.max_leaves if all_reduce else _usual_steps(limits)
        self.selection = {}
        if objective.loss == PINBALL:
            self.selection = {
                "counts": xp.zeros((2 * limits.max_leaves, _RADIX), np.uint64),
                "selected": xp.zeros((2 * limits.max_leaves, 2), np.uint64),
                "leaves": xp.empty(n_rows, np.int32),
            }
        self.n_blocks = _BLOCKS_PER_MULTIPROCESSOR * multiprocessor_count(backend)
        self.replay = Replay(backend)
        self.most_kept = len(self.growth["tree_sizes"]) // n_outputs
        self.first_kept = self.n_finished = self.last_round = 0
        """The numbers of the first round whose trees are on the card, of the first that is not
        known to be finished, and of the first that was not asked for."""
        self.n_batches = blocks_for(n_outputs, self.n_trees)
        self.replays_per_round: float = self.n_batches
        self.fetched: list[tuple[HostArray, HostArray]] = []

        self.kept_losses = xp.zeros((self.most_kept, 2, 2), np.uint64)
        self._sum_losses(is_first=True)
        self.fetched_losses = self._fetch_losses(1)

    def add(self, first: int, count: int) -> None:
        if first != self.last_round:
            self._fetch()
            self.first_kept = self.n_finished = self.last_round = first
            self.growth["controls"][: at.FIRST_OUTPUT].fill(first)
        while own := min(first + count, self.first_kept + self.most_kept) - self.last_round:
            self.last_round += own
            self.growth["controls"][at.LAST_ROUND].fill(self.last_round)
            self._replay(own)
            if self.last_round == self.first_kept + self.most_kept:
                self._fetch()
        self.replay.end_batch()

    def scores(self) -> Array:
        self._finish()
        return self.rows["scores"]

    def losses(self) -> HostArray:
        self._finish()
        return np.concatenate(
            [self.fetched_losses, to_host(self.kept_losses[: self.last_round - self.first_kept])]
        ).view(np.int64)

    def nodes(self) -> tuple[HostArray, HostArray]:
        self._fetch()
        nothing = np.empty(0, NODE), np.empty(0, np.int64)
        records, sizes = map(np.concatenate, zip(nothing, *self.fetched, strict=True))
        return records, sizes

    def _replay(self, n_rounds: int) -> None:
        for _ in range(math.ceil(n_rounds * self.replays_per_round)):
            if self.all_reduce:
                self._launch_all()
            else:
                self.replay.run(self._launch_all)

    def _finish(self) -> None:
        """Replay until the card has caught up, if some trees needed more than the usual steps."""
        while self.n_finished < self.last_round:
            before, self.n_finished = self.n_finished, self.growth["controls"][at.ROUND].item()
            if n_behind := self.last_round - self.n_finished:
                self.replays_per_round *= 1 + n_behind / (self.last_round - before)
                self._replay(n_behind)
            else:  # A spare replay does nothing, but its launches take time.
                self.replays_per_round = max(0.9 * self.replays_per_round, self.n_batches)

    def _fetch(self) -> None:
        """Make room for more rounds."""
        self._finish()
        if not (n_rounds := self.last_round - self.first_kept):
            return
        sizes = to_host(self.growth["tree_sizes"][: n_rounds * self.n_outputs]).astype(np.int64)
        words = self.backend.xp.ascontiguousarray(
            self.growth["records"][: len(sizes), : sizes.max()]
        )
        is_used = np.arange(sizes.max()) < sizes[:, None]
        records = self.backend.to_host(words)[is_used].view(NODE).ravel()
        records["value"] *= self.objective.learning_rate
        self.fetched.append((records, sizes))
        self.fetched_losses = np.concatenate([self.fetched_losses, self._fetch_losses(n_rounds)])
        self.first_kept = self.last_round
        self.growth["controls"][at.FIRST_KEPT_ROUND].fill(self.first_kept)

    def _fetch_losses(self, count: int) -> HostArray:
        if not self.objective.tracks_loss:
            return np.empty((0, 2, 2), np.uint64)
        losses = to_host(self.kept_losses[:count])
        self.kept_losses.fill(0)
        return losses

    def _launch(self, name: str, grid: tuple[int, ...], threads: int, **others: Any) -> None:
        Kernel(SOURCE, name).launch(self.backend, grid, threads, growth=self.growth, **others)

    def _blocks(self, n_items: int, per_block: int, n_sharers: int = 1) -> int:
        """For a kernel whose blocks take items in turn."""
        most = blocks_for(self.n_blocks, n_sharers)
        return max(min(blocks_for(n_items, per_block), most, _MOST_BLOCKS), 1)

    def _launch_on_rows(self, name: str, threads: int, *others: int, **arguments: Any) -> None:
        grid = self._blocks(self.rows["n_rows"], threads, math.prod(others)), *others
        self._launch(name, grid, threads, rows=self.rows, **arguments)

    def _launch_all(self) -> None:
        growth, tiling, n_trees = self.growth, self.tiling, self.n_trees
        self._launch_on_rows("find_gradients", _THREADS, self.n_outputs)
        if self.all_reduce and not growth["controls"][at.FIRST_OUTPUT].item():
            self._share(growth["bounds"], "max")
        self._launch_on_rows("start_trees", tiling.threads, 1, n_trees)
        n_searches = 2 * growth["max_jobs"] * growth["n_columns"]
        searching = self._blocks(n_searches, _SEARCH_WARPS, n_trees), 1, n_trees
        summing, routing = (
            (width, self._blocks(growth["max_tiles"], 1, width * n_trees), n_trees)
            for width in (tiling.n_groups, tiling.n_parts)
        )
        for step in range(self.n_steps):
            self._launch("sum_histograms", summing, tiling.threads)
            if self.all_reduce and not self._share_histograms(is_root=step == 0):
                break
            self._launch("search_columns", searching, 32 * _SEARCH_WARPS)
            self._launch("plan_step", (1, 1, n_trees), _THREADS)
            self._launch("route_rows", routing, tiling.threads)
        if self.selection:
            self._select_quantiles()
        self._launch_on_rows("update_scores", _THREADS, 1, n_trees)
        self._sum_losses(is_first=False)
        self._launch("advance", (1,), _THREADS)

    def _sum_losses(self, *, is_first: bool) -> None:
        tracks_loss = self.objective.tracks_loss
        if tracks_loss or self.objective.loss == MULTINOMIAL:
            given = {"is_first": is_first, "tracks_loss": tracks_loss, "losses": self.kept_losses}
            self._launch_on_rows("sum_losses", _THREADS, **given)

    def _select_quantiles(self) -> None:
        counts = self.selection["counts"]
        for digit in range(_N_DIGITS):
            selection = self.selection | {"digit": digit}
            self._launch_on_rows("count_digits", _THREADS, selection=selection)
            if self.all_reduce:
                tree = self.growth["controls"][at.ROUND].item() - self.first_kept
                self._share(counts[: self.growth["tree_sizes"][tree].item()].view(np.int64), "sum")
            grid = (self._blocks(len(counts), 1),)
            self._launch("choose_digits", grid, _RADIX, rows=self.rows, selection=selection)

    def _share(self, array: Array, how: str) -> None:
        assert self.all_reduce is not None
        array.set(np.ascontiguousarray(self.all_reduce(to_host(array), how)))

    def _share_histograms(self, *, is_root: bool) -> bool:
        """Sum the new histograms over all machines, and say whether there were any."""
        assert self.all_reduce is not None
        tree = to_host(self.growth["trees"]).view(at.TREE)[0, 0]
        job = to_host(self.growth["jobs"]).view(at.JOB)[0, 0, 0]
        for side in (job["smaller"], 1 - job["smaller"]) if tree["n_jobs"] else ():
            if not job["filled"] >> side & 1:
                continue
            slot = self.growth["histograms"][0, job["slots"][side]].view(np.int64)
            cells = to_host(slot).transpose(0, 2, 1)
            total = self.all_reduce(np.append(cells, tree["squares"] * is_root), "sum")
            slot.set(np.ascontiguousarray(total[:-1].reshape(cells.shape).transpose(0, 2, 1)))
            if is_root:
                self.growth["trees"][0, 0].fill(total[-1])
        return bool(tree["n_jobs"])


def _usual_steps(limits: NewtonLimits) -> int:
    """A step goes one level down. Best-first trees are seldom over twice as deep as even ones."""
    even_depth = (limits.max_leaves - 1).bit_length()
    return max(min(limits.max_leaves - 1, limits.max_depth, 2 * even_depth + 4), 1)
