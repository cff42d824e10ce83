"""The time that a card spends in each kernel, on the problems of `gpuml check`."""

import argparse
import sys
import traceback
from collections import defaultdict
from unittest import mock

from gpuml.kernels._cuda.launcher import Kernel
from gpuml.models import known_answers
from gpuml.runtime.backend import resolve


def launch_times(backend, work):
    """The milliseconds of each launch in `work()`, by kernel. A CUDA graph's are left out."""
    cuda, launch, events = backend.xp.cuda, Kernel.launch, defaultdict(list)

    def timed(kernel, *arguments, **named):
        stream = cuda.get_current_stream()
        if stream.is_capturing():
            return launch(kernel, *arguments, **named)
        start = stream.record(cuda.Event())
        launch(kernel, *arguments, **named)
        return events[kernel.name].append((start, stream.record(cuda.Event())))

    with mock.patch.object(Kernel, "launch", timed):
        work()
    cuda.Device().synchronize()
    return {name: [cuda.get_elapsed_time(*pair) for pair in own] for name, own in events.items()}


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.kernels", description=__doc__)
    parser.add_argument("--rows", type=int, default=200_000)
    parser.add_argument("--no-pool", action="store_true", help="so that a sanitizer sees bounds")
    arguments = parser.parse_args()
    backend, has_failed = resolve("cuda"), False
    if arguments.no_pool:
        backend.xp.cuda.set_allocator(None)
    print("| Family | Kernel | Launches | Total, ms | Longest, ms |\n" + "| --- " * 5 + "|")
    for family in known_answers.FAMILIES:

        def solve(family=family):
            known_answers.answers(family, backend.name, "float32", arguments.rows)

        try:
            solve()  # It may compile.
            times = launch_times(backend, solve)
        except Exception:
            traceback.print_exc()
            has_failed = True
            continue
        for name, own in sorted(times.items(), key=lambda item: -sum(item[1])):
            print(f"| {family} | {name} | {len(own)} | {sum(own):.3f} | {max(own):.3f} |")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
