"""`gpuml compile`. Numba compiles one function at a time, so each core gets a process."""

import argparse
import logging
import signal
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, as_completed
from typing import Any

from gpuml.cli.terminal import say
from gpuml.runtime import disk_cache
from gpuml.runtime.cores import thread_count

_DTYPES = "float32", "float64"
_MOST_PROCESSES = 16  # Each takes some 400 MB.


def register(commands: Any) -> None:
    parser = commands.add_parser("compile", help="compile the CPU kernels ahead of time")
    add = parser.add_argument
    add("families", nargs="*", metavar="FAMILY", help="default: all")
    add("--dtype", choices=_DTYPES, help="of the tables (default: both)")
    add(
        "--cpu",
        action="append",
        choices=("native", "avx2", "avx512", "arm64", "all"),
        help="this processor (default), any with these instructions, or all such baselines of this "
        "architecture; may be repeated",
    )
    add("--jobs", type=int, metavar="N", help="processes (default: one for each core)")
    parser.set_defaults(run=run)


def run(arguments: argparse.Namespace) -> None:
    from gpuml.models.known_answers.problems import FAMILIES

    if unknown := [name for name in arguments.families if name not in FAMILIES]:
        raise ValueError(f"There is no family {unknown[0]!r}. Choose from {', '.join(FAMILIES)}.")
    if arguments.jobs is not None and arguments.jobs < 1:
        raise ValueError("--jobs must be at least 1.")
    families = dict.fromkeys(arguments.families or FAMILIES)
    dtypes = [arguments.dtype] if arguments.dtype else _DTYPES
    tasks = [(family, dtype) for dtype in dtypes for family in families]
    n_processes = min(arguments.jobs or min(thread_count(None), _MOST_PROCESSES), len(tasks))
    started, total = time.perf_counter(), 0
    for cpu in _processors(arguments.cpu or ["native"]):
        for (family, dtype), writes in _compiled(cpu, tasks, n_processes):
            if writes[False]:
                raise ValueError(
                    "The kernels cannot be stored. Set NUMBA_CACHE_DIR to a folder that can be "
                    "written and has room, here and wherever gpuml runs."
                )
            total += writes[True]
            say(f"{cpu:8}{family:19}{dtype:9}{writes[True]:3} new")
            sys.stdout.flush()
    say(f"Compiled {total} kernels in {time.perf_counter() - started:.0f} s.")


def _processors(names: list[str]) -> list[str]:
    from gpuml.kernels._cpu.processors import BASELINES

    known = ["native", *BASELINES]
    chosen = [
        each for name in names for each in ([*BASELINES] or known if name == "all" else [name])
    ]
    if foreign := [name for name in chosen if name not in known]:
        raise ValueError(
            f"Kernels for {foreign[0]} must be compiled on that architecture. Here, choose from "
            f"{', '.join(known)}."
        )
    return [*dict.fromkeys(chosen)]


def _compiled(
    cpu: str, tasks: list[tuple[str, str]], n_processes: int
) -> Iterator[tuple[tuple[str, str], Counter[bool]]]:
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(n_processes, initializer=_prepare, initargs=(cpu,))
    try:
        started = {pool.submit(_compile, *task): task for task in tasks}
        for done in as_completed(started):
            yield started[done], done.result()
    except BrokenExecutor as error:
        raise ValueError("A process died, perhaps for lack of memory. Try --jobs 1.") from error
    finally:
        pool.shutdown(kill_workers=True)


def _prepare(cpu: str) -> None:
    from gpuml.kernels._cpu import processors

    processors.set_target(cpu)
    logging.getLogger("gpuml").setLevel(logging.ERROR)
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent reports it, and ends this process.


def _compile(family: str, dtype: str) -> Counter[bool]:
    from gpuml.cli.warm_up import warm_up

    disk_cache.writes.clear()
    warm_up(family, dtype)
    return disk_cache.writes
