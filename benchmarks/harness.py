"""What a benchmark is, and how its contenders are timed."""

import sys
import time
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import Any

from gpuml.runtime.backend import Backend, to_host

_SECONDS_PER_CONTENDER = 4.0
FAR_BEHIND = 3  # A peer this many times slower than another cannot be the fastest.
_SETTLE_SECONDS = 0.12  # Peers' threads keep spinning after a call: OpenBLAS's for up to 0.1 s.
_WITHOUT_CPU_MODE = ("cuml", "flashlib")


class Unavailable(Exception):
    """A benchmark's data is not on this machine."""


@dataclass(frozen=True)
class Goal:
    """One row of the results. `target` is the ratio to the fastest peer that it must reach;
    `limit` is the most that it may measure, in `unit`. With neither, it is only reported."""

    method: str
    target: float | None = None
    limit: float | None = None
    unit: str = "s"
    cell: tuple[str, str, str] | None = None
    """The title, row and column of a grid of ratios that shows it, in place of the table."""
    is_variant: bool = False
    """Whether it varies another row's workload, and so stays out of the headline."""


@dataclass(frozen=True)
class Benchmark:
    """`run(context)` yields a (name, result) pair for each of `goals`, from `race` or `figure`."""

    device: str
    goals: dict[str, Goal]
    run: Callable[["Context"], Iterable[tuple[str, dict]]]
    section: str = ""


@dataclass
class Contender:
    """`call` is timed. `quality` scores what it returned, and higher is better."""

    name: str
    call: Callable[[], Any]
    quality: Callable[[Any], float] | None = None
    output: Any = None
    times: list[float] = field(default_factory=list)


@dataclass
class Context:
    backend: Backend
    scale: float = 1.0
    """Below 1 in a quick run, whose figures are not kept."""
    absent: set[str] = field(default_factory=set)
    rounds: int = 7
    peer_device: str = "cuda"
    """Where the peers of a GPU workload run: "cpu" if there is only a mock of a card."""
    is_brief: bool = False
    """Whether GPU workloads leave out their CPU peers, which take minutes."""
    left_out: set[str] = field(default_factory=set)
    """Peers that are known to be far behind."""

    def size(self, count, least=1):
        return max(int(count * self.scale), least)

    def has(self, module):
        """Whether a peer is installed. Those that are not are listed after the run."""
        can_run = self.peer_device == "cuda" or module not in _WITHOUT_CPU_MODE
        found = can_run and find_spec(module) is not None
        if not found:
            self.absent.add(module)
        return found

    def has_gpu_xgboost(self):
        """A build without CUDA would run on the CPU, with only a warning."""
        if not self.has("xgboost"):
            return False
        import xgboost

        found = self.peer_device == "cpu" or xgboost.build_info()["USE_CUDA"]
        if not found:
            self.absent.add("xgboost (built without CUDA)")
        return found

    def origins(self):
        """The two places from which a GPU workload starts, and how to put an array there."""
        return ("device", self.backend.asarray), ("host", to_host)

    def given(self, name, *arrays):
        """The arrays as the contender `name` can read them."""
        return arrays if name == "gpuml" or self.peer_device == "cuda" else [*map(to_host, arrays)]

    def time(self, call):
        """A call's seconds, with the device drained before and after, and its result."""
        self._synchronise()
        started = time.perf_counter()
        output = call()
        self._synchronise()
        return time.perf_counter() - started, output

    def race(self, ours, peers, tolerance=0.0):
        """Time all in turn, round after round, and compare the best time of each.

        The peer that counts is the fastest whose quality is within `tolerance` of ours or above.
        """
        ours.output = ours.call()  # Compilation has rows of its own.
        peers = [peer for peer in peers if peer.name not in self.left_out and self.runs(peer)]
        qualities = {c.name: c.quality and float(c.quality(c.output)) for c in (ours, *peers)}
        own = qualities[ours.name]
        equals = [p for p in peers if own is None or qualities[p.name] >= own - tolerance]
        for _ in range(self.rounds if self.scale == 1 else 1):
            pace = min((min(peer.times) for peer in equals), default=float("inf"))
            for contender in (ours, *peers):
                # A peer's first call may have compiled, so on a GPU it always gets a second.
                is_owed = len(contender.times) < 1 + (self.backend.name != "cpu")
                is_close = contender is ours or min(contender.times) < FAR_BEHIND * pace
                has_time = len(contender.times) < 2 or sum(contender.times) < _SECONDS_PER_CONTENDER
                if is_owed or (is_close and has_time):
                    self._time_once(contender)
        best = min(equals or peers, key=lambda peer: min(peer.times), default=None)
        result = {"seconds": min(ours.times), "quality": own}
        if best:
            result |= {
                "peer": best.name,
                "peer_seconds": min(best.times),
                "ratio": min(best.times) / min(ours.times),
                "peer_quality": qualities[best.name],
                "all_peers": {p.name: [min(p.times), qualities[p.name]] for p in peers},
            }
        return result

    def runs(self, peer):
        """Time a contender once, and say whether it worked."""
        try:
            with warnings.catch_warnings(action="ignore"):
                self._time_once(peer)
        except Exception as error:  # One broken peer must not cost the whole run.
            print(f"  {peer.name} failed: {error!r:.200}", file=sys.stderr)
            self.absent.add(f"{peer.name} (failed)")
            return False
        return True

    def _time_once(self, contender):
        time.sleep(_SETTLE_SECONDS * self.scale)
        contender.output = None
        with warnings.catch_warnings(action="ignore"):
            seconds, contender.output = self.time(contender.call)
        contender.times.append(seconds)

    def _synchronise(self):
        if self.backend.name != "cpu":
            self.backend.xp.cuda.Device().synchronize()  # Peers have streams of their own.


def figure(value, **others):
    """The result for a goal whose limit is not a time."""
    return {"value": value, **others}
